"""Quality codes and lab statuses, in whole exports and in days that are all bad."""

import numpy as np
import pandas as pd
import pytest

import mts_torch as mts
from mts_torch.records.channel import Channel
from mts_torch.records.options import Notes, Options
from mts_torch.records.values.sentinels import blank_sentinels
from tests.records.checks import noted, settled, values

FORMS = {
    "long": ("tag,time,value,{flag}", "FI1,{time},{value},{code}"),
    "wide": ("time,FI1,FI1.{flag},TI2", "{time},{value},{code},5"),
    "one tag": ("time,value,{flag}", "{time},{value},{code}"),
}


def export(codes, form="long", flag="Quality", day=13):
    """The value in each row is its number, from 1."""
    header, row = FORMS[form]
    rows = [row.format(time=f"2024-03-{day} {j:02}:00", value=j, code=code) for j, code in enumerate(codes, 1)]
    return "\n".join([header.format(flag=flag), *rows])


def kept(record):
    return record[next(iter(record))].tolist()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ([192, 194, 216, 0x4C0], [0, 24, 64, 84]),
        (["0xC0", "0x00D8"], ["0x00", "0x18", "0x40"]),
        (["C0", "80"], ["4C", "0", "18"]),
        ([0, 1024, 0x00960000], [0x80000000, 0x40900000, -(2**31)]),
        (["0x00000000", "0x00000400"], ["0x80310000", "0x408F0000"]),
        ([0], [80310000]),
        ([192, 200], [500, 410, 900, -2147483136, 0]),
        ([0, 133], [1, 16]),
        ([0], [2, -246]),
        ([100], [0]),
        (["192 (Good)", "OPC_QUALITY_GOOD"], ["Bad (0x18)", "StatusCode(BadNoData)"]),
        (["Good", "Good_LocalOverride"], ["Bad_CommFailure", "UncertainLastUsableValue"]),
    ],
)
def test_codes_mean_the_same_however_often_they_occur(read, form, good, bad):
    for codes in (good * 3 + bad, good + bad * 3):
        record = read(export(codes, form))
        assert kept(record) == [j for j, code in enumerate(codes, 1) if code in good]
        assert len(record) == 1 + (form == "wide")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("usual", "day"),
    [([192, 24], [24]), ([192, 0], [0]), ([192], [0, 24]), ([0, 1], [1]), ([100, 0], [0]), (["Good"], ["Sensor open"])],
)
def test_a_day_that_is_all_bad(read, write, form, usual, day):
    whole, bad_day = export(usual * 4, form), export(day * 4, form, day=14)
    assert kept(read(bad_day, **settled(read(whole)))) == []
    if usual != ["Good"]:
        assert kept(mts.read(write(bad_day, "1.csv"), write(whole, "2.csv"))) == kept(read(whole))


def test_a_bare_flag_after_each_tag(read):
    record = read("time,a,Status,b,Status\n2024-03-13,1,0,7,2\n2024-03-14,2,2,8,0\n")
    assert values(record) == {"a": [1], "b": [8]}


def test_a_tag_that_is_bad_throughout_beside_good_ones(read):
    record = read("time,a,a_quality,b,b_quality\n2024-03-13,1,192,7,0\n2024-03-14,2,192,8,0\n")
    assert values(record) == {"a": [1, 2], "b": []}


@pytest.mark.parametrize("flag", ["OPCQuality", "dataintegrity", "Validity", "IsGood", "Confidence"])
def test_names_under_which_zero_is_bad(read, flag):
    assert kept(read(export([0, 0], flag=flag))) == []


@pytest.mark.parametrize(
    ("codes", "quality", "rows"),
    [
        ([1, 2, 1], "one-good", [1, 3]),
        ([3, 7, 2], "good=3,2", [1, 3]),
        ([0, 24, 0], "opc-da", []),
        ([0, 24, 0], "zero-good", [1, 3]),
        (["Hyvä", "Huono"], "good=hyvä", [1]),
        (["Hyvä", "Huono"], "good=*", [1, 2]),
    ],
)
def test_an_unknown_convention_is_asked_for(read, codes, quality, rows):
    with pytest.raises(mts.InputError, match=r"'Quality'.*--quality"):
        read(export(codes))
    record = read(export(codes), quality=quality)
    assert kept(record) == kept(read(export(codes), **settled(record))) == rows


def test_codes_that_contradict_the_fit(read):
    with pytest.raises(mts.InputError, match="do not fit opc-da"):
        read(export([0, 1]), **settled(read(export([192]))))
    assert kept(read(export([0, 192]), **settled(read(export([0]))))) == [2]


def test_kept_tags_ignore_their_flags(read):
    assert kept(read(export([192, 24]), keep=["FI*"])) == kept(read(export([192, 24], "wide"), keep=["fi1"])) == [1, 2]


@pytest.mark.parametrize(
    ("header", "good", "bad"),
    [
        ("time,FI1,FI1::status", 4, 2),
        ("time,FI1 [t/h],FI1_Quality", 0, 1),
        ("time,FI1.Value,FI1.StatusCode", 0, 2**31),
        ("time,FI1,FI1 questionable", "False", "True"),
        ("time,FI101,FI101_status", 0, 2),
        ("time,FI1,DataQuality", 0, 1),
        ("time,FI1,Laatu", "Good", "Bad"),
        ("time,FI1,Status", 192, 8),
    ],
)
def test_flags_of_wide_tables(read, header, good, bad):
    record = read(f"{header}\n2024-03-13,1,{good}\n2024-03-14,2,{bad}\n2024-03-15,3,{good}\n")
    assert list(values(record).values()) == [[1, 3]]


@pytest.mark.parametrize("flag", ["IP_TREND_QLEVEL", "Laatu"])
def test_good_and_bad_are_a_quality_under_any_name(read, flag):
    assert kept(read(export(["Good", "Bad", "Suspect"], flag=flag))) == [1]
    assert kept(read(export(["Bad"], flag=flag))) == []


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("P1,P1.Status", ["0,0", "48,1", "51,1"]),
        ("reactor,reactor status", ["80,0", "81,2", "82,1"]),
        ("flow,Q", ["9,0", "10,200", "11,0"]),
        ("speed,rejected", ["9,0", "10,2", "11,1"]),
        ("alcohol,quality", ["9,0", "10,1", "11,1"]),
        ("flow,quality", ["9,192.5", "10,24", "11,0"]),
        ("flow,dead", ["9,Bad", "10,Bad", "11,Bad"]),
    ],
)
def test_measurements_that_resemble_flags(read, header, rows):
    record = read(f"time,{header}\n" + "".join(f"2024-03-1{j},{row}\n" for j, row in enumerate(rows)))
    assert (list(record), len(kept(record))) == (header.split(","), 3)


def test_a_measured_quality_stays_one_in_a_short_export(read):
    fit = read("time,flow,quality\n2024-03-13,1,190.5\n2024-03-14,2,193.1\n")
    assert values(read("time,flow,quality\n2024-03-15,3,192\n", **settled(fit)))["quality"] == [192]


def test_factorytalk_letters(read):
    assert kept(read(export(["", "U", "E", ""], flag="Status"))) == [1, 4]


def lab(*rows, status="Status"):
    return f"Sampled,Analysis,Result,{status}\n" + "".join(f"2024-03-{row}\n" for row in rows)


def day(number):
    return pd.Timestamp(2024, 3, number).value


@pytest.mark.parametrize(
    ("status", "standing", "gone"),
    [
        ("Status", "Published", "Retracted"),
        ("Result Status", "Fail", "Cancelled by lab"),
        ("STATUS", "E", "X"),
        ("TEST_STATUS", "A", "R"),
        ("review_state", "to_be_verified", "invalid"),
        ("Status", "Freigegeben", "Storniert"),
        ("Workflow", "Approved", "Voided"),
        ("Deleted", "F", "T"),
    ],
)
def test_withdrawn_results_are_set_apart(read, status, standing, gone):
    record = read(lab(f"13,S,1.5,{standing}", f"14,S,<9,{gone}", f"15,S,,{gone}", status=status))
    assert values(record) == {"S": [1.5]}
    np.testing.assert_equal(record.channels["S"].withdrawn, ((day(14), 9), (day(15), np.nan)))
    assert noted(record, "withdrawn", gone)


def test_a_wide_lab_table_withdraws_the_whole_sample(read):
    record = read("Sampled,S,N,Status\n2024-03-13,1,2,Approved\n2024-03-14,3,4,Cancelled\n")
    assert [(channel.sampled().values.tolist(), channel.withdrawn) for channel in record.channels.values()] == [
        ([1], ((day(14), 3),)),
        ([2], ((day(14), 4),)),
    ]


def test_a_result_as_typed_overrules_the_zero_beside_it(read):
    rows = ["13,S,41.5,41.53", "14,S,<40,0", "15,S,,0", "16,S,n/a,0", "17,S,0,0"]
    text = "SAMPLED_DATE,COMPONENT_NAME,RESULT_TEXT,RESULT_VALUE\n" + "".join(f"2024-03-{row}\n" for row in rows)
    assert values(read(text)) == {"S": [41.5, 40, 0]}


def test_a_rejected_batch_keeps_its_result(read):
    assert values(read(lab("13,S,1,Released", "14,S,9,Rejected", status="Batch Status"))) == {"S": [1, 9]}


def test_a_withdrawal_reaches_earlier_rows_and_files_but_not_a_retest(write):
    older = lab("13,S,9,Approved", "14,S,8,Approved", "15,S,2,Approved")
    newer = lab("13,S,9,Retracted", "14,S,,Cancelled", "15,S,2,Retracted", "15,S,2,Approved")
    log = lab("16,S,7,Entered", "16,S,7,Rejected", "16,S,3,Approved")
    record = mts.read(*(write(text, f"{j}.csv") for j, text in enumerate([older, newer, log])))
    assert values(record) == {"S": [2, 3]}
    assert [time for time, _ in record.channels["S"].withdrawn] == [day(13), day(14), day(16)]


def test_an_unknown_status_beside_known_ones_is_reported(read):
    record = read(lab("13,S,1,Approved", "14,S,2,Faxed"))
    assert (values(record), noted(record, "not known", "'faxed'")) == ({"S": [1, 2]}, True)


@pytest.mark.parametrize("code", [7999, -7999, -6999, -888.88])
def test_loggers_over_range_codes(read, code):
    assert values(read(f"time,a\n2024-03-13,20.5\n2024-03-14,{code}\n")) == {"a": [20.5]}


def test_sentinels_are_reported_for_the_tags_that_never_come_near_them():

    ramp = np.arange(40.0)
    columns = {"a": np.where(ramp % 10, ramp, -200), "b": ramp, "c": ramp * 0.7 - 210}
    channels = [Channel(name, np.arange(40), numbers.copy()) for name, numbers in columns.items()]
    assert blank_sentinels(channels, Options(), Notes()) == {"a": [-200], "b": [-200]}


@pytest.mark.parametrize("quality", ["zero-good", "one-good", "good=3"])
def test_another_files_convention_does_not_turn_opc_codes_round(read, quality):
    with pytest.raises(mts.InputError, match="would take 192 in 'Quality'"):
        read(export([192, 0, 192]), quality=quality)
    assert kept(read(export([192, 0, 192]), quality="good=1,192")) == [1, 3]
    assert kept(read(export([192, 0, 192]), quality="good=0")) == [2]
