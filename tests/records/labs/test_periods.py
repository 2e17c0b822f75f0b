import pandas as pd
import pytest

import mts_torch as mts

HOUR = pd.Timedelta("1h").value


def periods(*files, **options):
    channel = mts.read(*files, **options).results("bod")
    stated = channel.stated_periods()
    return {
        value: (pd.Timestamp(end).hour, stated.get((end, value), -HOUR) // HOUR)
        for end, value in zip(channel.times.tolist(), channel.values.tolist(), strict=True)
    }


def written(path, header, rows):
    path.write_text("\n".join([header, *rows]).replace("T", "2024-03-13 ").replace("h,", ":00,"))
    return path


@pytest.mark.parametrize(
    "names",
    [
        "start,end",
        "Sample start,Sample end",
        "blend_start_time,blend_end_time",
        "From,to",
        "start,time",
        "composite start,sampled",
    ],
)
def test_a_start_and_an_end_give_the_period(tmp_path, names):
    file = written(tmp_path / "lab.csv", f"{names},bod", ["T00h,T08h,1.5", "T08h,T12h,2.5", "T12h,T20h,3.5"])
    assert periods(file) == {1.5: (8, 8), 2.5: (12, 4), 3.5: (20, 8)}


@pytest.mark.parametrize("names", ["batch start,sampled", "analysis start,sample end"])
def test_the_start_of_something_else_gives_none(tmp_path, names):
    file = written(tmp_path / "lab.csv", f"{names},bod", ["T00h,T08h,1.5", "T08h,T12h,2.5"])
    assert periods(file) == {1.5: (8, -1), 2.5: (12, -1)}


def test_each_result_keeps_its_own_period_in_long_tables_in_sequence(tmp_path):
    header = "start,end,tag,value"
    first = ["T04h,T08h,bod,2.5", "T00h,T08h,bod,1.5", "T00h,T08h,cod,9", "T08h,T09h,cod,8"]
    second = ["T10h,,bod,3.5", ",T12h,bod,4.5", "T15h,T14h,bod,5.5", "T14h,T20h,bod,6.5", "T14h,T20h,cod,7"]
    files = written(tmp_path / "a.csv", header, first), written(tmp_path / "b.csv", header, second)
    expected = {1.5: (8, 8), 2.5: (8, 4), 3.5: (10, 0), 4.5: (12, -1), 5.5: (14, -1), 6.5: (20, 6)}
    assert periods(*files) == expected
