"""What Polars makes of a file is what the csv module makes of it, also where trouble starts below the first rows."""

import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import mts_torch as mts
from mts_torch.records.formats import delimited
from tests.records.batches import in_batches
from tests.records.checks import values

CLOCK = pd.date_range("2024-03-13", periods=200, freq="min")
NOISE = np.random.default_rng(0).integers(0, 90, 200)


def export(late_row, mark="."):
    rows = [f"{time};{j}{mark}25;{NOISE[j]};" for j, time in enumerate(CLOCK)]
    rows[180] = f"{CLOCK[180]};{late_row}"
    return "\n".join(["time;a;b;comment", *rows, ""])


@pytest.mark.parametrize(
    ("late_row", "mark", "a", "by_polars"),
    [
        ("7.5;1;", ".", 7.5, True),
        (" 7.5 ;1;", ".", 7.5, True),
        ('"7.5";1;"two\nlines; one cell"', ".", 7.5, True),
        ("<7.5;1;", ".", 7.5, True),
        ("7,5;1;", ".", 7.5, True),
        ("7.5", ".", 7.5, True),
        ("7,5;1;", ",", 7.5, True),
        ("1.234;1;", ",", 1234, True),
        ("1.234,5;1;", ",", 1234.5, True),
        ("7,5;Bad;", ",", 7.5, True),
        ('7.5;1;5" pipe', ".", 7.5, False),
        ("7.5;1;open; then shut", ".", 7.5, False),
    ],
)
def test_both_parsers_agree(read, monkeypatch, late_row, mark, a, by_polars):
    small = values(read(export(late_row, mark)))
    in_batches(monkeypatch)
    monkeypatch.setattr(delimited, "by_csv", Mock(wraps=delimited.by_csv))
    assert values(read(export(late_row, mark))) == small
    assert (small["a"][180], len(small["a"])) == (a, 200)
    assert delimited.by_csv.called != by_polars


def test_a_late_row_with_numbers_beyond_the_names_is_refused(read, monkeypatch):
    in_batches(monkeypatch)
    with pytest.raises(mts.InputError, match="4 columns, but 5 cells"):
        read(export("7;5;1;5"))


def test_a_late_byte_of_another_encoding_loses_no_number(write, monkeypatch):
    in_batches(monkeypatch)
    monkeypatch.setattr("mts_torch.records.formats.dialect.HEAD_BYTES", 4000)
    record = mts.read(write(export("7.5;Störung;"), "[1] export.csv", "cp1252"))
    assert (len(record["a"]), len(record["b"])) == (200, 199)


def test_rows_that_grow_shorter_outnumber_the_estimate(read, monkeypatch):
    monkeypatch.setattr("mts_torch.records.formats.dialect.HEAD_ROWS", 10)
    in_batches(monkeypatch)
    rows = [f"{time},{NOISE[j]}.5,{'checked ' * 50 * (j < 10)}\n" for j, time in enumerate(CLOCK)]
    assert values(read("time,a,comment\n" + "".join(rows))) == {"a": (NOISE + 0.5).tolist()}


def test_a_small_file_is_read_without_importing_polars(write):
    code = "import sys, mts_torch as mts; mts.read(sys.argv[1]); sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, write(export("7.5;1;"))]).returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and a limit on the address space")
def test_polars_is_left_out_where_it_would_abort_or_hang(write):
    script = """
import os, resource, signal, sys
import mts_torch as mts
from mts_torch.records.formats import delimited

delimited.SMALL_BYTES = 0
signal.alarm(120)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
limits = resource.getrlimit(resource.RLIMIT_AS)
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, limits[1]))
print(mts.read(sys.argv[1])["a"].iloc[180], "polars" in sys.modules)
resource.setrlimit(resource.RLIMIT_AS, limits)
print(mts.read(sys.argv[1])["a"].iloc[180], "polars" in sys.modules, flush=True)
if os.fork():
    os.wait()
else:
    signal.alarm(20)
    print(mts.read(sys.argv[1])["a"].iloc[180], flush=True)
    os._exit(0)
"""
    run = subprocess.run([sys.executable, "-c", script, write(export("7.5;1;"))], capture_output=True, check=True)
    assert run.stdout.split() == [b"7.5", b"False", b"7.5", b"True", b"7.5"]


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    ("ending", "rows"),
    [(":00,1", 199), (":00,100.5,", 200), (":00,100.5,25", 199), (":00,100.5,250.2", 200), ("", 199)],
)
def test_a_last_row_that_is_cut_off_is_left_out(read, monkeypatch, ending, rows, is_large):
    if is_large:
        in_batches(monkeypatch)
    lines = [f"{time},{100 + NOISE[j]}.5,{200 + NOISE[j]}.25\n" for j, time in enumerate(CLOCK[:-1])]
    record = read("time,a,b\n" + "".join(lines) + f"{CLOCK[-1]:%Y-%m-%d %H:%M}{ending}")
    assert (len(record["a"]), record["a"].min() > 100, record["b"].min() > 200) == (rows, True, True)
    assert any("cut off" in note for note in record.notes) == (rows == 199)


@pytest.mark.parametrize("is_large", [False, True])
def test_names_below_a_start_in_ascii_are_read_in_their_own_encoding(write, monkeypatch, is_large):
    if is_large:
        in_batches(monkeypatch)
    monkeypatch.setattr("mts_torch.records.formats.dialect.HEAD_BYTES", 2000)
    tags = ["Feed", "Kühler", "Köhler"]
    rows = [f"{time};{tag};{NOISE[j]}.5\n" for tag in tags for j, time in enumerate(CLOCK)]
    assert list(mts.read(write("time;tag;value\n" + "".join(rows), "export.csv", "cp1252"))) == tags
