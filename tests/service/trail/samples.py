"""Entries for the tests of the trail. Run as a program, it prints their database, for a new file schema_N.sql."""

import math
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from mts_torch.service.links import LabRow, Output, Readings
from mts_torch.service.trail.entries import Entries, Event, ResultEntry, Step, Version
from mts_torch.service.trail.settings import TrailSettings
from mts_torch.service.trail.store import Trail

START, MINUTE = 1_700_000_000_000_000_001, 60 * 10**9  # no float holds this time


def at(minute):
    return START + minute * MINUTE


def cycle(number, *results, targets=("a",)):
    """A row at this minute, and its estimates."""
    readings = Readings(("x", "y °C"), np.array([at(number)]), np.array([[number / 3, math.nan]]))
    output = Output(np.int64(at(number)), number / 7, -1.0, 9.0, "good", "", math.nan)
    return Entries([Step(number, readings, False, list(results))], [(own, output, at(number) + 5) for own in targets])


def result(minute, value, known, fate="learnt", text=""):
    return ResultEntry(LabRow("a", at(minute), value, text=text), fate.startswith("withdrawn"), at(known), fate, 0.5)


def version(trail, kind, step, target="a", **fields):
    file = trail.write_model(target, f"{kind} {step}".encode())
    return Entries(versions=[Version(target, at(step), kind, file, step, "origin", START, **fields)])


def a_few_minutes(trail):
    corrected = [result(1, 2.5, 3, "withdrawn: corrected to 2.6"), result(1, 2.6, 3)]
    start = Entries(events=[Event(START, "", "start", "Of the site")])
    return [version(trail, "deployed", 0), start, cycle(1), cycle(2, result(1, 2.5, 2)), cycle(3, *corrected)]


def dump():
    with tempfile.TemporaryDirectory() as folder:
        with closing(Trail(Path(folder), TrailSettings(), "UTC")) as trail:
            trail.open()
            trail.record(a_few_minutes(trail))
        with closing(sqlite3.connect(Path(folder, "trail.db"))) as connection:
            return "\n".join(line.rstrip() for line in "\n".join(connection.iterdump()).splitlines())


if __name__ == "__main__":
    print(dump())
