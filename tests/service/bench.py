"""A service on a simulated plant, whose cycles a test runs one by one on the plant's own times."""

import time
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd

import mts_torch as mts
from mts_torch.service.clock import Tick
from mts_torch.service.cycle import Service
from mts_torch.service.deployment import load_models, resume
from mts_torch.service.links import LabRow, Listing, Outage, Readings
from mts_torch.service.plant import Plant
from mts_torch.service.site import Site
from mts_torch.service.trail.store import Trail
from tests.plants import NUMBERS, SPLIT, small_plant

PLANT = small_plant()
TARGET, PERIOD, DELAY = PLANT.target, pd.Timedelta("15min").value, pd.Timedelta(PLANT.lab_delay).value


@cache
def fitted():
    return mts.SoftSensor(TARGET, PLANT.lab_delay, spec=(None, 8)).fit(mts.read(PLANT.sensors, PLANT.lab), SPLIT)


class Tags:
    """The rows of a table. With `history`, or if it is not polled, it also gives those that were missed."""

    def __init__(self, table, polled=True):
        self.table, self.polled, self.history, self.down, self.bad = table, polled, True, False, []

    def read(self, since, now):
        if self.down:
            raise Outage("The server does not answer.")
        first = since + 1 if self.history else now
        rows = self.table[pd.Timestamp(min(first, now) if self.polled else first) : pd.Timestamp(now)]
        rows = rows.assign(**dict.fromkeys(self.bad, np.nan))
        return Readings(tuple(rows), rows.index.as_unit("ns").asi8, rows.to_numpy())

    def faults(self):
        return dict.fromkeys(self.bad, "BadSensorFailure")

    def close(self):
        pass


class Lims:
    """`rows` are by id. Each is listed from its reported time on."""

    def __init__(self, lab, clock):
        self.rows, self.clock, self.down = {}, clock, False
        for (sampled, name), value in lab.stack().dropna().items():
            self.add(sampled.value, value, name)

    def add(self, sampled, value, analysis=TARGET, **more):
        key = str(len(self.rows) + 1000)
        self.rows[key] = LabRow(analysis, sampled, value, sampled + DELAY, key)._replace(**more)
        return key

    def latest(self):
        """The last result that has been listed for a while."""
        return max((r for r in self.rows.values() if r.reported < self.clock() - 3 * PERIOD), key=lambda r: r.sampled)

    def change(self, row, **changes):
        self.rows[row.key] = row._replace(**changes)

    def read(self, since):
        if self.down:
            raise Outage("The database does not answer.")
        rows = [row for row in self.rows.values() if row.sampled >= since and row.reported <= self.clock()]
        return Listing(rows, lambda row: row.sampled >= since, of_table=True)

    def faults(self):
        return {}

    def close(self):
        pass


class Bench:
    """`written` has the outputs and the heartbeat of each write."""

    def __init__(self, folder, sensor=None, polled=True, table=PLANT.sensors, lab=PLANT.lab, lab_inputs=(), **keys):
        self.sensor, self.time, self.written, self.patient = sensor or fitted(), SPLIT.value, [], True
        self.lab_inputs = dict.fromkeys(lab_inputs, DELAY)
        mts.save(self.sensor, folder / "sensor.mts")
        keys = {"state": "state", "period": "15min", "sensors": ["sensor.mts"], "tags": {"folder": "."}} | keys
        self.site = Site.model_validate(keys | {"lab": {"folder": "."}}, context={"folder": folder})
        self.tags, self.lims = Tags(table, polled), Lims(lab, lambda: self.time)
        self.start()

    def start(self):
        """Without `stop` before it, this is as after a kill."""
        site, clock = self.site, SimpleNamespace(now=lambda: self.time, next_due=lambda: time.monotonic() + 60)
        self.trail = Trail(site.state, site.trail, site.timezone)
        self.trail.open()
        self.running = resume(site, self.trail, load_models(site, self.trail, self.time, None), self.time)
        publisher = SimpleNamespace(write=lambda *said: self.written.append(said), close=lambda: None)
        plant = Plant(self.tags, self.lims, publisher, self.lab_inputs)
        self.service = Service(site, plant, self.trail, self.running, clock)

    def run(self, cycles=1, doubt=""):
        """Returns the last output. If it is `patient`, the learner and the trail finish between two cycles."""
        for _ in range(cycles):
            self.time += PERIOD
            self.service.cycle(Tick(self.time, time.monotonic(), 0, doubt))
            while self.patient and any(own.learning and not own.lesson_is_ready for own in self.running):
                time.sleep(0.001)
        return self.written[-1][0][TARGET]

    def estimates(self):
        table = self.trail.estimates(TARGET)
        return table.set_axis(pd.to_datetime(table.pop("time")))

    def results(self):
        """Those that were new to the sensor."""
        results = self.trail.results(TARGET)
        return results[results["fate"] != "repeat"]

    def events(self):
        return self.trail.events()["kind"].tolist()

    def predicted(self):
        """What `predict` gives on the trail's rows, with its results known at the times that it records."""
        return predicted(self.sensor, self.trail)


def predicted(sensor, trail, zone=None):
    parts = [step.readings for step in trail.steps_after(0)]
    rows = pd.concat([pd.DataFrame(part.values, pd.to_datetime(part.times), part.tags) for part in parts])
    results = trail.results(sensor.target).query("fate != 'repeat'").sort_values(["known", "sampled"])
    times = {
        name: pd.to_datetime(results[own].astype("int64")) for name, own in [("time", "sampled"), ("reported", "known")]
    }
    lab = pd.DataFrame({**times, sensor.target: results["value"]})
    tables = [rows.rename_axis("time"), lab][: 1 + bool(len(lab))]
    estimates = sensor.predict(mts.read(*tables, **({"timezone": zone} if zone else {})))
    return estimates.set_axis(estimates.index.tz_localize(None).as_unit("ns"))


def assert_as_predicted(issued, expected, tolerance=1e-7):
    expected = expected.loc[issued.index]
    np.testing.assert_allclose(issued[NUMBERS], expected[NUMBERS], rtol=0, atol=tolerance)
    assert issued["status"].tolist() == expected["status"].tolist()
    assert issued["reason"].tolist() == expected["reason"].fillna("").tolist()
