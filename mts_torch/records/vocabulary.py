"""The words that exports use for columns, units and states.

Column patterns are matched whole against `key(name)`, and value patterns against `fold(text)`.
"""

import re
import unicodedata
from functools import lru_cache


def fold(text: str) -> str:
    """Text without differences of letter case, character width and spacing."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@lru_cache(maxsize=4096)
def key(name: str) -> str:
    """A column's name as bare letters and digits."""
    return re.sub(r"[\W_]+", "", fold(name))


def named(pattern: re.Pattern[str], name: str) -> bool:
    return pattern.fullmatch(key(name)) is not None


def _any(words: str, before: str = "", after: str = "") -> re.Pattern[str]:
    return re.compile(f"{before}(?:{'|'.join(words.split())}){after}")


TIME = _any(
    ".*time.* .*date.* .*stamp .*epoch.* .*zeit.* .*datum fecha.* hora.* heure data tempo tijd t ts dt utc unix.*"
    " .*时间 .*日期 時刻 日時 .*時間 日付 время.* дата.* sampled.* collected.*"
)
TIME_OF_DAY = _any(
    "(sampl.*|collect.*|local)?time(ofday|sampled|collected|taken)? (uhr)?zeit heure hora tijd 时间 время",
    after="(hhmm(ss)?|utc|local)?",
)
# Columns of numbers that these name are measurements, even at the size of an Excel serial.
NOT_A_MOMENT = _any("t ts dt data .*(run|up|down|cycle|residence|retention|operating|dwell|life)(ning)?time.*")
SAMPLED = _any("sampl collect taken drawn probe entnahme prélèv muestr 采样 取样", ".*", ".*")
REPORTED = _any(
    "report result approv authori[sz] releas complet enter entry availab known validat verif publish review"
    " freigabe freigegeben gemeldet 报告 审核",
    ".*",
    ".*",
)
CLERICAL = _any("receiv analy[sz] tested login logged due modif creat updat print export insert eingang", ".*", ".*")
INTERVAL_END = _any("end.* .*end to until stop.* bis")
CALENDAR = [
    _any(words) for words in ("year yyyy yr jahr 年", "month mo monat 月", "day dd tag 日", "hour hh hr stunde 时")
] + [_any("minute min"), _any("second sec ss")]
MILLISECONDS = _any("millitm msec milliseconds? millis")
ROW_NUMBER = _any("(unnamed)?0? index idx level0 no nr num n row(no|number|id)? line id record(no|id)? sno 序号")
REMARK = _any(
    "(sample|lims|lab|batch|lot|order)(id|no|nr|number|code) comments? remarks? notes? description descriptor operator"
    " analyst technician user(name)? .*edby bemerkung kommentar 备注"
)
TAG = _any("tag(name|id|path|index|no)? varname variable(name)? pipoint pointname itemid nodeid 位号 点名 测点(名称)?")
WEAK_TAG = _any(
    "name item(name)? point parameter(name)? param analy(sis|te)(name)? component(name)? test(name)? sensor(name|id)?"
    " signal(name)? path channel metric measurement property attribute determinand field key characteristic(name)?"
    " merkmal 项目"
)
PLACE = _any("sampl(e|ing)(point|location) location stream site station device(id)? machine(id)? asset messstelle")
NUMBERED = _any(".*id (unit|line|train|cell|tank|reactor|turbine|engine|pump|well)(no|nr|number)?")
TURN = _any("shift(name|no|id)? crew team schicht turno 班次? rep(licate|eat)?(no|id)? dup(licate)? run(no|id)? trial")
VALUE = _any(
    "(var|v|tag|float|int|real|double|string|bool|numeric|num|raw|iptrend|ipinput|result|reported|measured)?val(ue)?y?"
    " results? (formatted)?entry reading pv avg average (mess)?wert valor valeur valore ergebnis 数?值 结果 значение"
)
BARE_VALUE = re.compile(f"{VALUE.pattern}|measurement|data")
UNIT = _any("(eng(ineering)?|result)?units? uom eu unitofmeasure einheit unité unidad 单位")
QUALIFIER = _any("qualifier operator prefix sign")
QUALITY_WORDS = (
    "(opc|data|iptrendq|ipinput)?(quality|qual|status)(code|detail|flag)? validity (is)?valid (is)?good flag q"
    " questionable dataintegrity confidence qualität 质量戳?"
)
QUALITY = _any(QUALITY_WORDS, "(?:result|sample)?")
NAME_ROW = _any("tags?(names?)? names? pipoint variable 位号")
DESCRIPTION_ROW = _any("desc.* comment beschreibung 描述")

GOOD_FLAG = _any(r"good.* ok valid approved authori[sz]ed released gut 0x0+ 0xc0")
BAD_FLAG = _any(
    r"bad.* uncertain.* invalid rejected cancell?ed void(ed)? suspect questionable doubtful error.* stale ungültig"
    r" schlecht .*time.?out .*comm.*fail.* no.data not.connected out.of.serv.* 0x[48][0-9a-f]{7}"
)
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

_UNIT = _any(
    r".*[%‰°$€£¥].* [\wμ.·^ ]{1,8}(/[\wμ.·^ ]{1,7}){1,2} deg.?[cfk]? [cfk] [mk]?bar.?[ag]? [hkm]?pa[ag]? psi[agd]? atm"
    r" (mm|in).?(hg|h2o|wc) pp[mb][vw]? [km]?[wva]h? hz rpm [cmkμ]?m[23]? [mkμ]?g t m?l s min h ph ntu cp cst gpm"
    r" bpd m?m?scf[dhm] [kt]p[hd] lbs? ft brix pct percent [-1]".replace("^ ]", r"^\s]")
)


def as_unit(text: str) -> str | None:
    """The unit that `text` spells, without its brackets."""
    bare = text.strip("[]() ")
    return bare if _UNIT.fullmatch(fold(bare)) and not re.search(r"\d{3}", bare.replace("100", "")) else None


def split_unit(name: str) -> tuple[str, str]:
    """A name such as "feed [kg/h]" as ("feed", "kg/h"). "CO(GT)" has no unit."""
    match = re.fullmatch(r"(.+?)\s*(\[[^\[\]]+\]|\([^()]+\))", name)
    unit = match and as_unit(match[2])
    return (match[1], unit) if match and unit else (name, "")


def with_unit(name: str, unit: str) -> str:
    """The name with its unit in brackets, unless it has none or says it already."""
    return f"{name} ({unit})" if unit and unit not in name else name
