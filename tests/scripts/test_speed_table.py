import subprocess
import sys

import pytest

from benchmarks.speed.racing import SHARE, Outcome, missed_terms, verdict

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")

# In a process of its own, since the harness forks and a test process has threads.
RACES = """
import os, pathlib, sys, time
from benchmarks.speed.racing import *

def prepare(rows, bench):
    if rows == 1:
        raise ValueError("no | data")
    if rows == 20:
        os._exit(1)
    if rows == 4:
        time.sleep(60)
    sleeper = Program([sys.executable, "-c", "import time; time.sleep(60)"])
    peer = {10: lambda: time.sleep(60), 2: sleeper, 3: lambda: 1, 30: Program(["false"])}[rows]
    return Race(lambda: len(b"x" * 50_000_000) and 2, peer, float)

for rows in 1, 10, 2, 20, 3, 30, 4:
    print(run(Job("job", rows, "peer", "size", prepare), Bench(pathlib.Path(), limit=1)))
"""


def test_a_failure_a_crash_or_a_slow_peer_loses_no_other_row(pytestconfig):
    printed = subprocess.check_output([sys.executable, "-c", RACES], cwd=pytestconfig.rootpath / "scripts", text=True)
    rows = {int(cells[1]): cells for cells in (line[2:-2].split(" | ") for line in printed.splitlines())}
    assert {len(cells) for cells in rows.values()} == {12}
    assert rows[1][-1] == "**failed**: ValueError: no / data"
    assert rows[10][4] == rows[2][4] == "over 1"
    assert rows[20][-1] == rows[4][-1] == "**failed**: the process died or hung"
    assert rows[3][-1] == "**lost**: slower, less accurate (misses the terms: too short)"
    assert float(rows[3][9]) == pytest.approx(50, abs=5)
    assert rows[30][-1].startswith("**failed**: RuntimeError: false failed")


@pytest.mark.parametrize(
    ("ours", "peer", "expected"),
    [
        (Outcome(1, 0.5, 0), Outcome(2, 0.5, 0), "won"),
        (Outcome(1, 0.1, 0), Outcome(1.9, 0.5, 0), "**lost**: under 2x"),
        (Outcome(1, 0.51, 0), Outcome(9, 0.5, 0), "**lost**: less accurate"),
        (Outcome(1, float("nan"), 0), Outcome(9, 0.5, 0), "**lost**: less accurate"),
        (Outcome(1, 0.5, 0), Outcome(25), "won on time; peer stopped"),
        (Outcome(25), Outcome(25), "**lost**: stopped"),
    ],
)
def test_a_row_is_won_at_twice_the_speed_and_no_more_error(ours, peer, expected):
    assert verdict(ours, peer) == expected


@pytest.mark.parametrize(
    ("ours", "peer", "expected"),
    [
        (Outcome(0.01, 0.2, 0), Outcome(0.5, 0.29, 0), []),
        (Outcome(0.5, 0.9, 0), Outcome(0.01, 0.2, 0), []),
        (Outcome(0.49, 0.2, 0), Outcome(0.49, 0.2, 0), ["too short"]),
        (Outcome(9, 0.2, 0), Outcome(1, 0.31, 0), ["peer far less accurate"]),
        (Outcome(1, 0, 0), Outcome(1, 0.003, 0), []),
        (Outcome(1, 0.2, 0), Outcome(25), []),
    ],
)
def test_a_fair_race_lasts_half_a_second_against_a_peer_of_like_accuracy(ours, peer, expected):
    assert missed_terms(ours, peer, SHARE) == expected
