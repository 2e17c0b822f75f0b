import numpy as np
import pandas as pd
import pytest

import mts_torch as mts
from tests.records.batches import in_batches
from tests.records.checks import noted, values

NOISE = np.random.default_rng(0).normal(size=200)


@pytest.fixture
def column(read):
    """Read the cells as the one column of a file."""

    def column(cells, separator=";", **options):
        hours = pd.date_range("2024-03-09", periods=len(cells), freq="h")
        rows = [f'{hour}{separator}"{cell}"' for hour, cell in zip(hours, cells, strict=True)]
        return read("\n".join([f"time{separator}x", *rows]), **options)

    return column


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "-4,34E-04", ",5"], [1.5, -4.34e-4, 0.5]),
        (["1.234,5", "1.234", "987"], [1234.5, 1234, 987]),
        (["1,234.5", "1,234", "12,34,567.5"], [1234.5, 1234, 1234567.5]),
        (["1\xa0234,5", "1 234", "1'234,5"], [1234.5, 1234, 1234.5]),
        (["1,234", "2,345"], [1.234, 2.345]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["1.25", "1,3", "1.5", "1.75"], [1.25, 1.3, 1.5, 1.75]),
        (["1.25", "1,234", "1.5"], [1.25, 1.234, 1.5]),
        (["\uff11\uff12.5", "\u22123", "4-", "'5", "+6"], [12.5, -3, -4, 5, 6]),
        (["97.5 %", "98%", "99"], [97.5, 98, 99]),
        (["5 mg/l", "6 mg/l", "7 g/l"], [5, 6, 7000]),
        (["$5.5", "$6"], [5.5, 6]),
        (["12.5", "Off", "3"], [12.5, 3]),
        (["ON", "off", "Bad", "1"], [1, 0, 1]),
    ],
)
def test_spellings(column, cells, expected):
    assert values(column(cells)) == {"x": expected}


@pytest.mark.parametrize(
    ("cell", "value", "decision"),
    [
        ("-", None, "missing"),
        ("!", None, "missing"),
        ("<LOQ", None, "missing"),
        ("I/O Timeout", None, "missing"),
        ("Störung", None, "missing"),
        ("#DIV/0!", None, "missing"),
        ("1.2.3", None, "missing"),
        (">8", 8, "limit"),
        ("< 0.5", 0.5, "limit"),
        ("0.5-0.8", 0.65, "middle"),
        ("ca. 3", 3, "Approximate"),
    ],
)
def test_each_odd_cell_is_reported(column, cell, value, decision):
    record = column(["1.5", cell, "2.5"])
    assert record["x"].tolist() == [1.5, *([value] if value else []), 2.5]
    assert noted(record, decision, repr(cell))


def test_a_column_that_is_all_bad(column):
    record = column(["Bad"] * 5)
    assert values(record) == {"x": []}
    assert noted(record, "5 of x", "'Bad'")


@pytest.mark.parametrize(("cells", "separator"), [(["1,234", "2,345"], ","), (["987", "1.234"], ";")])
def test_a_mark_that_could_be_either_is_refused(column, cells, separator):
    with pytest.raises(mts.InputError, match="--decimal"):
        column(cells, separator)
    readings = {column(cells, separator, decimal=mark)["x"].iloc[1] for mark in ("point", "comma")}
    assert max(readings) == pytest.approx(1000 * min(readings))


@pytest.mark.parametrize("option", ["day_first", "skip_empty", "number_rows"])
def test_a_yes_or_no_option_refuses_text(column, option):
    with pytest.raises(mts.InputError, match=f"{option} is 'false'"):
        column(["1", "2", "3"], **{option: "false"})


@pytest.mark.parametrize("sentinel", [-9999, -999.25, 99999, 32767, -200, -99, 3.4028235e38, np.inf])
def test_sentinels(column, sentinel):
    cells = np.where(np.arange(200) % 20 == 0, sentinel, 50 + NOISE)
    record = column(cells)
    assert record["x"].tolist() == [cell for cell in cells if cell != sentinel]
    assert noted(record, "10 of x")


@pytest.mark.parametrize(
    "cells",
    [
        np.append(9999, np.rint(10_000 + 50 * NOISE)),
        np.append(999, np.rint(900 + 20 * NOISE)),
        np.clip(100 * NOISE, -100, 100),
        np.where(NOISE > 0, 200, -200),
        1e19 * (5 + NOISE),
    ],
)
def test_real_values_that_resemble_sentinels(column, cells):
    assert column(cells)["x"].tolist() == cells.tolist()


def test_a_quarter_of_a_column_overflows(column):
    cells = 50 + NOISE
    cells[::4] = np.geomspace(1e19, 6e31, 50)
    record = column(cells)
    assert (len(record["x"]), noted(record, "50 of x")) == (150, True)


def test_the_user_has_the_last_word(column):
    assert column([1, -9999, -1], missing=[-1])["x"].tolist() == [1]
    assert column([1, -9999, -1], keep=["X"])["x"].tolist() == [1, -9999, -1]


def test_states_mean_the_same_in_every_export(column):
    first, second = column(["PP-5", "HD", "", "pp-5 ", "Bad", "100"]), column(["LD", "PP-5"])
    assert values(first) == {"x=100": [0, 0, 0, 1], "x=hd": [0, 1, 0, 0], "x=pp-5": [1, 0, 1, 0]}
    assert [second[name].tolist() for name in first] == [[0, 0], [0, 0], [0, 1]]
    assert first.states("X") == list(first)
    with pytest.raises(mts.InputError, match="x=hd"):
        first.find("x")


def test_states_across_files(write):
    paths = [write(f"time,a,b,grade\n2024-03-0{n},1,2,{grade}\n", f"{n}.csv") for n, grade in ((1, "5A"), (2, "B"))]
    record = mts.read(*paths)
    assert (record["grade=5a"].tolist(), record["grade=b"].tolist()) == ([1, 0], [0, 1])


def test_free_text_is_left_out(read):
    record = read("time,a,log\n" + "".join(f"2024-03-{n:02},{n},checked valve {n}\n" for n in range(1, 30)))
    assert list(record) == ["a"]
    assert noted(record, "free text", "log")


def test_finding_names(read):
    record = read("time,Top  Temperature,T,t,ＦＩ101\n2024-03-09,1,2,3,4\n")  # noqa: RUF001
    assert [record[name].iloc[0] for name in (" top_temperature ", "T", "t", "fi101")] == [1, 2, 3, 4]
    with pytest.raises(mts.InputError, match="nearest names are 'Top Temperature'"):
        record.find("top temprature")
    with pytest.raises(mts.InputError, match="could be 'T' or 't'"):
        record.find("t ")


def test_fortran_exponents(read):
    record = read("time,a\n" + "".join(f"2024-03-13 22:{j:02},1.{j:02}D+02\n" for j in range(30)))
    assert record["a"].tolist() == pytest.approx([100 + j for j in range(30)])


def test_a_historians_confidence_is_a_quality(read):
    record = read("tag,time,value,confidence\na,2024-03-13,1,100\na,2024-03-14,0,0\na,2024-03-15,3,100\n")
    assert values(record) == {"a": [1, 3]}


def test_status_words_that_come_and_go_between_batches(read, monkeypatch):
    in_batches(monkeypatch)
    cells = [["Bad" if row % period == 99 else f"{row}.5" for period in (150, 400)] for row in range(1000)]
    record = read("time,a,b\n" + "".join(f"{1710367200 + row},{a},{b}\n" for row, (a, b) in enumerate(cells)))
    assert values(record) == {n: [float(row[j]) for row in cells if row[j] != "Bad"] for j, n in enumerate("ab")}


@pytest.mark.parametrize("positive", [[], [0.5], [0.5] * 60])
def test_numbers_in_brackets_are_missing_with_a_note_however_many_there_are(column, positive):
    record = column([*positive, *(f"({j}.25)" for j in range(29)), "(1,234.5)"])
    assert values(record) == {"x": positive}
    assert noted(record, "Numbers in brackets are missing", "minus sign", "30 of x")
