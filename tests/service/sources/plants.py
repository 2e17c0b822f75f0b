"""A small model that reads two tags, a column of states and a lab's result, and ways to look at what a source gives."""

import os
import sqlite3
import time
from contextlib import closing
from functools import cache

import numpy as np
import pandas as pd

import mts_torch as mts
from mts_torch.service.links import Needs

MINUTE = 60 * 10**9
PLAIN = Needs({"feed": "purity", "heat": "purity"}, ["grade=a"], {"grade=a": "grade"}, ["purity"])


def utc(text):
    return pd.Timestamp(text if "-" in text[:5] else f"2024-03-01 {text}", tz="UTC").value


@cache
def fitted_needs(held=False):
    """`feed` is in t/h. Dates were day first, and times had no zone. A held result showed 30 minutes after sampling."""
    random, times = np.random.default_rng(0), pd.date_range("2024-02-12", periods=1500, freq="min", name="time")
    tags = pd.DataFrame(random.normal(size=(len(times), 2)).cumsum(axis=0), times, ["feed [t/h]", "heat"])
    lab = (tags.sum(axis=1) + random.normal(size=len(times)))[10::20].rename("purity").to_frame()
    tags = tags.assign(purity=lab["purity"].reindex(times).ffill()) if held else tags
    tables = [own.set_axis(own.index.strftime("%d/%m/%Y %H:%M").rename("time")) for own in [tags, lab][: 2 - held]]
    record = mts.read(*tables, **({"held_delay": "30min"} if held else {}))
    config = mts.SoftSensor("purity", "30min", model="lssvm").fit(record).fitted_state().config
    return Needs(dict.fromkeys(["feed [t/h]", "heat"], "purity"), [], {}, ["purity"], [config])


def given(readings):
    """The values by their time of day in UTC and their tag's first word."""
    return {
        (f"{pd.Timestamp(time):%H:%M}", tag.split()[0]): value
        for time, row in zip(readings.times.tolist(), readings.values.tolist(), strict=True)
        for tag, value in zip(readings.tags, row, strict=True)
        if not np.isnan(value)
    }


def listed(listing):
    return [(f"{pd.Timestamp(row.sampled):%H:%M}", row.text or row.value) for row in listing.rows]


def execute(file, script):
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript(script)


def export(path, text, age=60, encoding="utf-8"):
    """Write a file that was last changed so many seconds ago. An age below 0 keeps it new however slow the test is."""
    path.write_bytes(text.encode(encoding))
    os.utime(path, ns=(time.time_ns() - int(age * 10**9),) * 2)
