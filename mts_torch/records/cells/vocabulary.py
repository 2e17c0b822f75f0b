"""The words that exports use for columns, units and states.

Column patterns are matched whole against `key(name)`, and value patterns against `fold(text)`.
"""

import re


def _any(words: str, before: str = "", after: str = "") -> re.Pattern[str]:
    return re.compile(f"{before}(?:{'|'.join(words.split())}){after}")


TIME = _any(
    ".*time.* .*date.* .*stamp .*epoch.* .*zeit.* .*datum fecha.* hora.* heure data tempo tijd t ts dt utc unix.*"
    " .*时间 .*日期 時刻 日時 .*時間 日付 время.* дата.* sampled.* collected.*"
)
TIME_OF_DAY = _any(
    "(sampl.*|collect.*|local)?time(ofday|sampled|collected|taken)? activity(start|end)time(time)? hhmm(ss)? hourminute"
    " (uhr)?zeit heure hora tijd 时间 время",
    after="(hhmm(ss)?|utc|local)?",
)
# Columns of numbers that these name are measurements, even at the size of an Excel serial.
NOT_A_MOMENT = _any("t ts dt data .*(run|up|down|cycle|residence|retention|operating|dwell|life)(ning)?time.*")
SAMPLED = _any("sampl collect source taken drawn probe entnahme prélèv muestr 采样 取样", ".*", ".*")
REPORTED = _any(
    "report result approv authori[sz] releas complet enter entry availab known validat verif publish review"
    " freigabe freigegeben gemeldet 报告 审核",
    ".*",
    ".*",
)
CLERICAL = _any(
    "receiv recd analy[sz] tested login logged due modif chang creat updat print export insert server eingang",
    ".*",
    ".*",
)
INTERVAL_END = _any("end.* .*end to until stop.* bis")
# Parts of the names of a period's two times. What is left of a name without them says what the period is of.
STARTS = _any("start(ed|ing)? begin(ning|n)? anfang ^from from$ ^von von$ 开始")
ENDS = _any("end(ed$|ing|e$)? stop(ped)? finish(ed)? until ^to to$ ^bis bis$ 结束")
WHEN = _any("time(stamp)? date datum zeit utc local at$ 时间")
SAMPLING = _any("(sampl(e|ed|ing)|collect(ed|ion)|composite|period|probe(nahme)?|采样|取样)*")
CALENDAR = [
    _any(words) for words in ("year yyyy yr jahr 年", "month mo monat 月", "day dd tag 日", "hour hh hr stunde 时")
] + [_any("minute min"), _any("second sec ss")]
# These are also millimetres and much else, so they count only in a run: Y, M, D, H or YY, MM, DD, hh, mm.
CALENDAR_LETTERS = [_any(words) for words in ("yy? jj(jj)?", "mm? mon", "d dy tt", "h hh24", "mm? mi mn", "s")]
DAY_OF_YEAR = _any("doy dayofyear jday julianday yday")
ZONE_COLUMN = _any(".*timezone(code|name|id|offset)? tz(cd|code|name|offset)? zone zeitzone (utc|gmt)?offset.*")
UTC_OFFSET = _any("(utc|gmt)offset.* offset(from|to)(utc|gmt).* tz timezone")
MILLISECONDS = _any("millitm msec milliseconds? millis")
ROW_NUMBER = _any("(unnamed)?0? index idx level0 no nr num n row(no|number|id)? line id record(no|id)? sno 序号")
REMARK = _any(
    "(sample|lims|lab|batch|lot|order)(id|no|nr|number|code) comments? remarks? notes? description descriptor operator"
    " analyst technician user(name)? .*edby bemerkung kommentar 备注"
)
TAG = _any(
    "tag(name|id|path|index|no)? varname variable(name)? pipoint pointname itemid nodeid value(id|name)"
    " 位号 点名 测点(名称)?"
)
ANALYSIS = _any(
    "param(eter)? analy(sis|te|t) component determinand characteristic property attribute metric merkmal 项目",
    after="(name|code|id)?",
)
WEAK_TAG = _any(
    f"name item(name)? point test(name|code)? sensor(name|id)? signal(name)? path channel measurement series field key"
    f" {ANALYSIS.pattern}"
)
_LABEL = "(id|identifier|no|nr|number|code|name|desc|description)?"
PLACE = _any(
    "(sampl(e|ing)|monitoring|collection)(point|pt|location|loc|site|station|source|stream) location loc stream site"
    " station device machine asset messstelle (probenahme|proben|entnahme)stelle pointdeprélèvement puntodemuestreo"
    " 采样点 取样点",
    after=_LABEL,
)
PLANT_PART = _any(
    "plant area (process|plant)unit line train tank reactor vessel well outfall (result)?(sample)?fraction(text)?",
    after=_LABEL,
)
IDENTIFIER = _any(".+(id|identifier|no|nr|number|code)")
NUMBERED = _any(".*id (unit|line|train|cell|tank|reactor|turbine|engine|pump|well)(no|nr|number)?")
TURN = _any("shift(name|no|id)? crew team schicht turno 班次? rep(licate|eat)?(no|id)? dup(licate)? run(no|id)? trial")
VALUE = _any(
    "(var|v|tag|float|int|real|double|string|bool|numeric|num|raw|iptrend|ipinput|result|reported|measured)?val(ue)?y?"
    " (numeric|combination|final|formatted|reported|text|test)?results? result(text|numeric|measurevalue)"
    " (formatted|numeric)?entry reading pv avg average (mess)?wert valor valeur valore ergebnis 数?值 结果 значение"
)
TYPED_RESULT = _any("resulttext textresult (formatted)?entry (formatted|combination|reported)result")
BARE_VALUE = re.compile(f"{VALUE.pattern}|measurement|data")
UNIT = _any(
    "(eng(ineering)?|result|analysis|reported)?units? uom eu unitofmeasure resultmeasure(measure)?unit(code)?"
    " einheit unité unidad 单位"
)
QUALIFIER = _any("qualifier operator prefix sign")
SAYS_BAD = _any("questionable invalid bad rejected cancell?ed deleted voided", "(?:is)?")
YES_OR_NO = _any(f"validity (is)?(valid|good) {SAYS_BAD.pattern}")
QUALITY = _any(
    "(opc|opcua|data|iptrend|ipinput|ipvalue)?(q?(quality|qual|status)(code|detail|flag|identifier)?|qlevel)"
    f" flag q dataintegrity confidence percentgood qualität 质量戳? {YES_OR_NO.pattern}",
    "(?:result|sample|test)?",
)
DATA_QUALITY = _any("opc.* data(quality.*|integrity) iptrend.* .*qlevel quality(detail|flag)")  # never a product's
ANY_STATUS = _any(".*(status|state|statut|estado|stato|zustand|approval|validation|quality|状态).*")
# These judge the product or the process, not the number.
OTHER_STATUS = _any("(batch|lot|order|product|(in)?spec(ification)?|limit|alarm).* .*(disposition|verdict|grade)")
BESIDE_OPC_DA = _any(".*numericid valueid")  # Kepware's and WinCC's
LAB_COLUMN = _any(
    "sampled.* sampl(e|ing)(date|time|id|no|number|point|name|status).* collect(ion|ed).* analy(sis|te).* lims.*"
    " component(name)? determinand characteristic.* test(name|code|status) result.* (numeric|final)result"
    " (formatted)?entry proben.* ergebnis"
)
NAME_ROW = _any("tags?(names?)? names? pipoint variable 位号")
DESCRIPTION_ROW = _any("desc.* comment beschreibung 描述")

PLAIN_GOOD = _any(r"good([\W_].*)?")
PLAIN_BAD = _any(r"(bad|uncertain)([\W_].*)?")
ANNULLED = _any(r"(is)?(cancell?ed|retracted|withdrawn|void(ed)?|deleted)")
WITHDRAWN = _any(
    r"reject(ed)? cancel(l?ed)? retract(ed)? withdrawn void(ed)? deleted invalidated revoked recalled discarded"
    r" supersed?ed superceded replaced obsolete abandoned aborted disapproved entered.in.error do.not.use"
    r" storniert verworfen abgelehnt zurückgezogen gelöscht annulée? rejetée? refusée? anulad[oa] cancelad[oa]"
    r" rechazad[oa] rejeitad[oa] annullat[oa] geannuleerd 作废 已?取消",
    r"(?:(?:result|sample|test)[\W_])?",
    r"(?:[\W_].*)?",
)
GOOD_FLAG = _any(
    r"good.* ok valid(ated)? approved authori[sz]ed released published verified reviewed accepted final complete(d)?"
    r" reported entered modified corrected amended preliminary provisional historical unauthori[sz]ed unapproved"
    r" to.be.verified in.?progress pending received logged available gut gültig freigegeben validée? bon(ne)? buen[oa]"
    r" aprobad[oa] validad[oa] 好 良好"
)
BAD_FLAG = _any(
    r"bad.* uncertain.* invalid.* not.valid suspect.* questionable doubtful error.* stale ungültig schlecht unsicher"
    r" mauvais(e)? mal[oa] 坏 .*time.?out .*comm.*(fail|lost|loss).* no.data not.connected out.of.serv.*"
)
FAULT = _any(r".*(fail(ed|ure)?|fault) scan.off intf.shut shutdown off.?line disabled calibrat.* (over|under).?range")
HARMLESS_FLAG = _any(
    r"normal pass(ed)? fail(ed)? (in|on|off|out.of).?spec.* oo[st] high low (hi|lo){1,2} alarm warning auto manual"
    r" substituted interpolated calculated raw initial.*"
)
NO_FLAG = _any(r"-+ null none nan n/a")
# Good and bad. In LabWare and SampleManager X is cancelled and R rejected; in FactoryTalk E is an error.
LAB_LETTERS = ("acehimnpsuvw", "xr")
HISTORIAN_LETTERS = ("g", "bdesux*")
TRUTH = dict.fromkeys(["true", "t", "yes", "y", "wahr", "ja"], True)
TRUTH |= dict.fromkeys(["false", "f", "no", "n", "falsch", "nein"], False)
STATUS = _any(
    r"\W* #.* \[-?\d+\].* bad.* .*time.?out .*fail(ed|ure)? no.(good.)?(data|sample|result|value|lab).* n\W?[ad]\W?"
    r" nan nat null none nil missing error.* err invalid pt.created configure scan.off intf.shut shutdown arc.off.?line"
    r" not.connect.* out.of.serv.* (over|under).?range unit.down pending tag.not.found.* resize.to.show.* \(null\)"
    r" uncertain.* questionable [<>].* [+-]?inf(inity)?"
)
SWITCH = {
    **dict.fromkeys(["on", "true", "yes", "open", "opened", "running", "run", "started", "start", "active"], 1.0),
    **dict.fromkeys(["off", "false", "no", "closed", "close", "stopped", "stop", "inactive"], 0.0),
    **dict.fromkeys(["ein", "wahr", "ja", "vrai", "oui", "开", "运行"], 1.0),
    **dict.fromkeys(["aus", "falsch", "nein", "faux", "non", "关", "停止"], 0.0),
}
