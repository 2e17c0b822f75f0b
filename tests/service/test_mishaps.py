"""The service as a process, against a real OPC UA server and LIMS, while everything that can fail does."""

import asyncio
import json
import math
import multiprocessing
import os
import random
import sqlite3
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from types import SimpleNamespace
from urllib.request import ProxyHandler, build_opener

import pandas as pd
import pytest
import yaml
from asyncua.sync import Client

import mts_torch as mts
from mts_torch.cli.main import main
from mts_torch.service.demo.plant import LivePlant, node
from mts_torch.service.demo.playback import Playback
from mts_torch.service.recorder import Recorder
from mts_torch.service.site import read_site
from mts_torch.service.trail.store import Trail
from mts_torch.simulate.reactor import reactor
from tests.service.bench import assert_as_predicted, predicted
from tests.service.opcua_servers import free_port

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="the full disk needs Linux")

PERIOD, KILLS, PATIENCE, TARGET = 10**8, 20, 120, "unconverted"
OUTAGES = "no connection|the tags are late|catching up|overdue|clock is behind"


def serve(site, jump):
    """`mts serve`, on a wall clock that the test can set.

    A cycle publishes without its record if the disk is slower than the period. Here it waits, whatever the load.
    """
    right, record = time.time_ns, Recorder.record
    Recorder.record = lambda self, entries, deadline: record(self, entries, deadline and deadline + PATIENCE)
    time.time_ns = lambda: right() + jump.value
    os._exit(main(["serve", str(site)]))


class FailingPlant(LivePlant):
    async def _build(self, server):
        self.server, self.loop = server, asyncio.get_running_loop()
        return await super()._build(server)

    @contextmanager
    def down(self):
        """Its port and sessions are closed, and the plant goes on."""
        asyncio.run_coroutine_threadsafe(self.server.bserver.stop(), self.loop).result(PATIENCE)
        yield
        asyncio.run_coroutine_threadsafe(self.server.bserver.start(), self.loop).result(PATIENCE)


class Site:
    """`seen` has what the page and the output nodes showed, with the time at which each was asked."""

    def __init__(self, folder, held):
        self.folder, self.port, self.process, self.seen = folder, free_port(), None, []
        self.processes = multiprocessing.get_context("forkserver")  # so that twenty starts import torch once
        self.processes.set_forkserver_preload(["mts_torch.service.run", "mts_torch.cli.main"])
        self.jump = self.processes.RawValue("q", 0)
        self.playback = Playback(reactor(60, period="15min"), 400, PERIOD)
        self.sensor = mts.SoftSensor(TARGET, pd.Timedelta(self.playback.delay_rows * PERIOD), spec=(None, 10))
        mts.save(self.sensor.fit(self.playback.training_record()), folder / "sensor.mts")
        self.plant = held.enter_context(FailingPlant(self.playback, folder / "lims.db"))
        tree = {"state": "state", "sensors": ["sensor.mts"], **self.plant.sections(folder), "page": {"port": self.port}}
        tree["lab"]["sql"]["query"] = tree["lab"]["sql"]["query"].replace("from results", "from released")
        (folder / "site.yaml").write_text(yaml.dump(tree))
        self.lims("create view released as select * from results")
        site = read_site(folder / "site.yaml")
        self.trail = held.enter_context(closing(Trail(site.state, site.trail, site.timezone)))
        held.callback(self.kill)

    def start(self):
        self.process = self.processes.Process(target=serve, args=(self.folder / "site.yaml", self.jump))
        self.process.start()

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()

    def lims(self, statement):
        with closing(sqlite3.connect(self.folder / "lims.db", timeout=PATIENCE)) as connection, connection:
            return connection.execute(statement).fetchall()

    def get(self, path):
        return build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{self.port}{path}", timeout=PATIENCE).read()

    def until(self, wanted):
        """The first answer of the page that is `wanted`."""
        deadline, now = time.monotonic() + PATIENCE, None
        while time.monotonic() < deadline:
            assert self.process.is_alive()
            with suppress(OSError):
                asked, (sensor,) = time.time_ns(), json.loads(self.get("/api/sensors"))
                self.seen.append(now := SimpleNamespace(**sensor, asked=asked, metrics=self.get("/metrics").decode()))
                if wanted(now):
                    return now
            time.sleep(0.03)
        pytest.fail(f"The last answer was {now}")

    def until_well(self):
        return self.until(lambda now: now.status != "bad" and '"} 0.0' not in "".join(link_lines(now)))

    def run_for(self, seconds):
        end = time.time_ns() + seconds * 1e9
        self.until(lambda now: now.asked > end)

    def nodes(self):
        with Client(self.plant.url, timeout=PATIENCE) as client:
            names = ["heartbeat", f"{TARGET}.status", f"{TARGET}.estimate"]
            return client.read_values([client.get_node(node(name)) for name in names])

    def estimates(self):
        table = self.trail.estimates(TARGET)
        return table.set_axis(pd.to_datetime(table.pop("time")))


def link_lines(now):
    return [line for line in now.metrics.splitlines() if line.startswith("mts_link_up")]


def without_outages(issued):
    return issued[~issued["reason"].str.contains(OUTAGES)]


def is_down(link):
    return lambda now: f'mts_link_up{{link="{link}"}} 0.0' in link_lines(now)


@pytest.fixture(scope="module")
def ordeal(tmp_path_factory):
    """One run through all mishaps, and what was seen on the way."""
    with ExitStack() as held:
        site, chance = Site(tmp_path_factory.mktemp("site"), held), random.Random(0)
        saw = SimpleNamespace(site=site, trails=[], standing=[])
        for kill in range(KILLS):
            site.start()
            if kill % 5 != 4:  # the others are killed as they start
                site.until_well()
            time.sleep(chance.uniform(0, 0.4))
            site.kill()
            saw.trails.append(site.estimates())
            saw.standing.append(site.nodes())
        site.start()
        site.until_well()

        with site.plant.down():
            saw.server_down = time.time_ns()
            site.until(is_down("tags"))
            saw.still_down = site.until(lambda now: pd.Timestamp(now.time).value > saw.server_down + 5 * PERIOD).time
        site.until_well()

        site.lims("drop view released")
        saw.without_lims = site.until(lambda now: is_down("lab")(now) and now.status != "bad")
        site.run_for(2)
        site.lims("create view released as select * from results")
        site.until_well()

        site.jump.value = 365 * 86400 * 10**9
        saw.jumped = site.until(lambda now: "clock" in now.reason)
        site.jump.value = 0
        site.until_well()

        limits = resource.prlimit(site.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(site.process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))  # no file can be written
        saw.without_disk = site.until(lambda now: is_down("trail")(now) and now.status != "bad")
        site.run_for(2)
        resource.prlimit(site.process.pid, resource.RLIMIT_FSIZE, limits)
        site.until_well()

        site.until(lambda now: len(without_outages(site.estimates())) > 100)
        site.until(lambda now: "re-tuned" in site.trail.events()["kind"].tolist())
        saw.listed = site.lims("select sampled, value from results order by sampled")
        last = pd.Timestamp(saw.listed[-1][0]).value
        site.until(lambda now: last in site.trail.results(TARGET)["sampled"].tolist())
        site.process.terminate()
        site.process.join()
        saw.at_the_end = site.nodes()
        yield saw


def test_no_result_is_lost_or_learnt_twice(ordeal):
    site = ordeal.site
    state = mts.load(site.folder / "state" / site.trail.current(TARGET).file).fitted_state()
    held = [(own.sampled, own.value) for own in state.labs.held_back() if own.expected is None]
    held += zip(state.labs.table.sampled.tolist(), state.labs.table.reading.tolist(), strict=True)
    listed = [(pd.Timestamp(sampled).value, value) for sampled, value in ordeal.listed]
    assert sorted(held)[: len(listed)] == listed
    entries = [entry for step in site.trail.steps_after(0) for entry in step.results]
    entered = [own.row.sampled for own in entries if own.fate == "repeat" or not math.isnan(own.expected)]
    entered += [own.sampled for own in state.labs.held_back() if own.expected is None]
    assert len(entered) == len(set(entered)) >= len(listed) > len(site.sensor.snapshot().labs) + 10


def test_no_issued_estimate_is_changed(ordeal):
    final = ordeal.site.estimates()
    for earlier in ordeal.trails:
        pd.testing.assert_frame_equal(final.loc[earlier.index], earlier)
    for now in (now for now in ordeal.site.seen if now.status != "bad"):
        assert tuple(final.loc[pd.Timestamp(now.time).tz_convert(None), ["estimate", "status"]]) == (
            now.estimate,
            now.status,
        )


def test_outages_aside_the_trail_equals_predict(ordeal):
    issued = without_outages(ordeal.site.estimates())
    assert_as_predicted(issued, predicted(ordeal.site.sensor, ordeal.site.trail, "UTC"))


def test_good_is_never_stale(ordeal):
    final = ordeal.site.estimates()
    usable = [now for now in ordeal.site.seen if now.status != "bad"]
    assert len(usable) > KILLS
    assert max(now.asked - pd.Timestamp(now.time).value for now in usable) < 2.2e9
    in_outage = final[pd.Timestamp(ordeal.server_down + PERIOD) : pd.Timestamp(ordeal.still_down).tz_convert(None)]
    assert set(in_outage["status"]) == {"bad"}
    assert ordeal.jumped.status == "bad"
    assert final.index[-1] < pd.Timestamp.now("UTC").tz_localize(None)
    for heartbeat, status, estimate in ordeal.standing:  # the kill may have come between them and the heartbeat
        assert status == 2 or estimate in final[pd.Timestamp(heartbeat * PERIOD) :]["estimate"].tolist()
    assert ordeal.at_the_end[1] == 2


def test_the_trail_tells_of_it_all(ordeal):
    events = ordeal.site.trail.events()
    assert ordeal.site.process.exitcode == 0
    assert (events["text"] == "The last run ended without a stop.").sum() >= KILLS * 4 // 5
    expected = {
        "tags down",
        "tags up",
        "lab down",
        "lab up",
        "trail down",
        "trail up",
        "clock in doubt",
        "re-tuned",
        "stopped",
    }
    assert expected <= set(events["kind"])
