"""A stand-in for the running service, on a real audit trail."""

import json
import math
import time
from dataclasses import replace
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np

from mts_torch.errors import InputError
from mts_torch.sensor.labs.held_back import OUTLIER_REASON, HeldBack
from mts_torch.sensor.model.health import Health
from mts_torch.service.links import LabRow, Output, Readings
from mts_torch.service.settings import SECOND
from mts_torch.service.trail.entries import Entries, Event, ResultEntry, Step
from mts_torch.service.trail.settings import TrailSettings
from mts_torch.service.trail.store import Trail
from mts_torch.service.view import LinkView, SensorView, SiteView

MARKUP = "<img src=x onerror=alert(1)>&amp;\"'#/" + "w" * 60
ROWS = 4000  # a second apart
BAD_AGO, GAP_AGO, UNCERTAIN_AGO = 100, range(600, 660), range(170, 200)  # seconds


def fetch(url, path="", method="GET", headers=(), **query):
    request = Request(f"{url}{path}?{urlencode(query)}", method=method, headers=dict(headers))
    with build_opener(ProxyHandler({})).open(request, timeout=60) as answer:
        body = answer.read()
        return json.loads(body) if answer.headers.get_content_type() == "application/json" else (answer.headers, body)


def level(ago):
    return 6 + math.sin(ago / 40) + 0.3 * math.sin(ago / 11)


class FakeMonitor:
    """Two sensors: "quality" has a past, and the other has markup for a name and no estimate yet."""

    def __init__(self, folder, settings=None):
        self.now = time.time_ns() // SECOND * SECOND
        self.trail = Trail(folder, settings or TrailSettings(), "Europe/Berlin")
        self.trail.open()
        self.trail.record([self._past()])
        self.reset()

    def reset(self):
        nothing = Output(self.now, math.nan, math.nan, math.nan, "bad", MARKUP, math.nan)
        sensors = [
            SensorView("quality", "%", self.output(0), (None, 7.5), Health(False, 0.12, 0.1, 0.6), 0),
            SensorView(MARKUP, MARKUP, nothing, None, Health(True, 30.0, 10.0, 40.0), 2),
        ]
        links = {name: LinkView("", self.ago(ROWS)) for name in ("tags", "lab", "publish", "trail")}
        by_target = {sensor.target: sensor for sensor in sensors}
        stale_at = time.monotonic() + 3600
        self.view = SiteView(SECOND, "Europe/Berlin", self.now, stale_at, ROWS, 3, 0.25, links, {}, by_target)

    def change(self, **fields):
        self.view = replace(self.view, **fields)

    def issue(self, **fields):
        sensor = self.view.sensors["quality"]
        self.change(sensors={**self.view.sensors, "quality": replace(sensor, output=sensor.output._replace(**fields))})

    def ago(self, seconds):
        return self.now - seconds * SECOND

    def output(self, ago):
        verdict = ("uncertain", "frozen: feed") if ago in UNCERTAIN_AGO else ("good", "")
        status, reason = ("bad", "no valid reading: feed") if ago == BAD_AGO else verdict
        return Output(self.ago(ago), level(ago), level(ago) - 0.25, level(ago) + 0.25, status, reason, 0.04)

    def held_back(self, target):
        return [HeldBack(self.ago(80), 60.0, level(80), "far from the estimate")] if target == "quality" else []

    def explain(self, target, start, change):
        if start < self.ago(1000):
            raise InputError("That is outside the rows that the sensor keeps.")
        small = {f"tag {number}": change / 100 for number in range(10)}
        return small | {"feed": 1.2 * change, MARKUP: -0.5 * change, "lab correction": 0.2 * change}

    def _past(self):
        def result(ago, value, fate="learnt", text=""):
            row = LabRow("quality", self.ago(ago), value, text=text)
            return ResultEntry(row, fate == "withdrawn", self.ago(ago - 10), fate, level(ago))

        results = [result(ago, round(level(ago) + 0.1, 2)) for ago in range(3900, 0, -30)]
        results += [result(80, 60.0), result(45, 5.0), result(45, 5.0, "withdrawn")]
        results += [result(20, math.nan, "refused: not a number", MARKUP)]
        results += [result(110, 7.5, f"held back: {OUTLIER_REASON}")]
        estimates = [("quality", self.output(ago), self.ago(ago)) for ago in range(ROWS) if ago not in GAP_AGO]
        events = [Event(self.ago(600), "", "start", MARKUP), Event(self.ago(90), "other", "re-tuned", "")]
        no_rows = Readings((), np.zeros(0, np.int64), np.zeros((0, 0)))
        return Entries([Step(1, no_rows, False, results)], estimates, events)
