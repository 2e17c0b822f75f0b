"""One cycle: read, estimate, record, publish, and only then see to the lab."""

import logging
import math
import time
from functools import partial

from mts_torch.records.clock import describe_duration
from mts_torch.sensor.labs.held_back import HeldBack
from mts_torch.service.clock import Clock, Tick
from mts_torch.service.fleet import Fleet
from mts_torch.service.lab_feed import LabFeed
from mts_torch.service.learner import Learner
from mts_torch.service.links import Output, Publisher
from mts_torch.service.plant import Plant
from mts_torch.service.recorder import Recorder
from mts_torch.service.running import RunningSensor
from mts_torch.service.settings import SECOND
from mts_torch.service.site import Site
from mts_torch.service.tag_feed import TagFeed
from mts_torch.service.trail.entries import Entries, Event
from mts_torch.service.trail.store import Trail
from mts_torch.service.view import LinkView, SensorView, SiteView
from mts_torch.service.worker import Worker

# Shares of the period by which each part of a cycle is given up on, and the most seconds that a share may come to.
READ_BY, RECORDED_BY, PUBLISHED_BY, LONGEST_CYCLE = 0.6, 0.8, 0.95, 20.0
STALE_PERIODS, SHORTEST_STALE = 2, 2.0  # how late a cycle may be; the second is in seconds
CLOSING_SECONDS = 20.0
log = logging.getLogger(__name__)


class Service:
    """The running sensors of a site. It is the page's `Monitor`."""

    def __init__(self, site: Site, plant: Plant, trail: Trail, sensors: list[RunningSensor], clock: Clock) -> None:
        self.trail, self._site, self._clock = trail, site, clock
        self._overdue = min(max(STALE_PERIODS * site.period / SECOND, SHORTEST_STALE), 2 * LONGEST_CYCLE)
        self._sensors = {sensor.target: sensor for sensor in sensors}
        since, lookback = min(sensor.now for sensor in sensors), site.lab.lookback if site.lab else 0
        standing = trail.standing(min(since, clock.now()) - lookback)
        self._tags = TagFeed(plant.tags, since)
        self._lab = LabFeed(plant.lab, lookback, sensors, standing, plant.lab_inputs)
        self._learner, self._recorder = Learner(trail, sensors, clock.now), Recorder(trail)
        self._fleet = Fleet(sensors, self._tags, self._lab, self._learner, trail.last_step(), clock.now)
        self._publisher: Publisher | None = plant.publisher
        self._publishing = Worker[None]("publish")
        self._events, self._doubt = list[Event](), ""
        self._outputs = {target: no_estimate(clock.now(), "the service is starting") for target in self._sensors}
        self.view = SiteView(site.period, site.timezone, None, 0.0, 0, 0, 0.0, {}, {}, self._sensor_views())

    def held_back(self, target: str) -> list[HeldBack]:
        return self._sensors[target].held_back()

    def explain(self, target: str, start: int, change: float | None) -> dict[str, float]:
        return self._sensors[target].explain(start, change)

    def cycle(self, tick: Tick) -> None:
        length, entries = min(self._site.period / SECOND, LONGEST_CYCLE), Entries()
        halt = tick.doubt or ("the audit trail has been down for too long" if self._recorder.full else "")
        if not halt:
            read_by = max(tick.due + READ_BY * length, time.monotonic() + (1 - READ_BY) * length)
            self._tags.read(tick.time, read_by)
            self._fleet.take_rows(self._old_before(tick), read_by, entries)
        self._issue(tick, halt, entries)
        self._record(entries, tick.due + RECORDED_BY * length)
        self._publish(tick.time // self._site.period, tick.due + PUBLISHED_BY * length)
        self._show(tick)
        if not halt:
            self._between_cycles(tick)

    def close(self) -> None:
        """Say `bad`, since nothing will follow, and save the models."""
        deadline = time.monotonic() + CLOSING_SECONDS
        self._outputs = {t: _bad(own, own.time, "the service has stopped") for t, own in self._outputs.items()}
        self._publishing.collect(deadline)
        self._publish(None, deadline)
        self._publishing.close(self._publisher.close if self._publisher else lambda: None, deadline)
        for sensor in self._sensors.values():
            self._learner.save(sensor)
        self._learner.close(deadline)
        entries = Entries(events=[*self._events, Event(self._clock.now(), "", "stopped", "")])
        entries.versions = self._learner.versions()
        self._recorder.close(entries, time.monotonic() + CLOSING_SECONDS)
        for feed in self._tags, self._lab:
            feed.close(time.monotonic() + 1)

    def _old_before(self, tick: Tick) -> int:
        return tick.time - max(STALE_PERIODS * self._site.period, min(own.hold for own in self._sensors.values()))

    def _issue(self, tick: Tick, halt: str, entries: Entries) -> None:
        """Settle each target's output. One that is not fresh is `bad`, and keeps its last numbers."""
        for target, sensor in self._sensors.items():
            before, latest = self._outputs[target], self._fleet.latest[target]
            fault = halt or self._fault(sensor, latest, tick)
            if fault or latest is None:
                output = _bad(latest or before, tick.time, fault)
                # A table's rows may yet come for these times, so there only the start of an outage is recorded.
                record = self._tags.polled or before.status != "bad"
            else:
                output, record = latest, self._tags.polled
            if record and not halt and sensor.now <= tick.time:
                entries.estimates.append((target, output, self._clock.now()))
            self._outputs[target] = output

    def _fault(self, sensor: RunningSensor, latest: Output | None, tick: Tick) -> str:
        tags, now, age = self._tags, tick.time, tick.time - sensor.now
        if failure := self._fleet.failures.get(sensor.target):
            return f"the sensor has failed: {failure}"
        if tags.fault:
            return "no connection to the tags"
        # A sensor bridges a few rows without readings, but a gateway that has lost its plant is a lost source.
        if tags.polled and sensor.polled_tags and sensor.polled_tags <= tags.tag_faults.keys():
            return "no valid reading of any tag"
        if time.monotonic() > tick.due + self._overdue:
            return "the cycle is overdue"
        if age < 0:
            return "the clock is behind the sensor's last row"
        longest = 0 if tags.polled else self._site.tags.max_age or max(sensor.hold, STALE_PERIODS * self._site.period)
        if latest is not None and now - latest.time <= longest:
            return ""
        if tags.upcoming is not None:
            return "catching up on earlier rows"
        return "the tags are late" if tags.polled or tags.late else f"no new row for {describe_duration(age)}"

    def _record(self, entries: Entries, deadline: float) -> None:
        entries.events, self._events = self._events + entries.events, []
        entries.versions = self._learner.versions()
        for event in entries.events:
            log.info("%s", " ".join(filter(None, [event.target, f"{event.kind}.", event.text])))
        self._recorder.record(entries, deadline)

    def _publish(self, heartbeat: int | None, deadline: float) -> None:
        self._publishing.collect()
        if self._publisher is not None and not self._publishing.busy:
            self._publishing.start(partial(self._publisher.write, dict(self._outputs), heartbeat))
            self._publishing.collect(deadline)

    def _show(self, tick: Tick) -> None:
        faults = {"tags": self._tags.link_fault, "trail": self._recorder.fault or self._learner.fault}
        faults |= {"lab": self._lab.fault or self._fleet.unlearnt} if self._site.lab else {}
        faults |= {"publish": self._publishing.fault} if self._publisher else {}
        links = {name: self._link(name, fault) for name, fault in faults.items()}
        if bool(tick.doubt) != bool(self._doubt):
            kind = "clock in doubt" if tick.doubt else "clock believed"
            self._events.append(Event(self._clock.now(), "", kind, tick.doubt and f"{tick.doubt.capitalize()}."))
        self._doubt, period = tick.doubt, self._site.period
        self.view = SiteView(
            period=period,
            zone=self._site.timezone,
            time=tick.time,
            stale_at=tick.due + period / SECOND + self._overdue,
            cycles=self.view.cycles + 1,
            missed=self.view.missed + tick.missed,
            seconds=time.monotonic() - tick.due,
            links=links,
            tag_faults=self._tags.tag_faults,
            sensors=self._sensor_views(),
        )

    def _link(self, name: str, fault: str) -> LinkView:
        before = self.view.links.get(name, LinkView("", self._clock.now()))
        if bool(fault) == bool(before.fault):
            return LinkView(fault, before.since)
        self._events.append(Event(self._clock.now(), "", f"{name} {'down' if fault else 'up'}", fault))
        return LinkView(fault, self._clock.now())

    def _sensor_views(self) -> dict[str, SensorView]:
        return {
            target: SensorView(
                target, own.unit, self._outputs[target], own.spec, own.health, len(self._lab.changes[target])
            )
            for target, own in self._sensors.items()
        }

    def _between_cycles(self, tick: Tick) -> None:
        """Whatever is left of the period goes to a backlog, and to starting the work of other threads."""
        entries, deadline = Entries(), self._clock.next_due() - (1 - RECORDED_BY) * min(self._site.period / SECOND, 1)
        self._fleet.take_rows(self._old_before(tick), min(deadline, time.monotonic() + LONGEST_CYCLE), entries)
        self._lab.poll(tick.time, min(deadline, time.monotonic() + 1))
        if self._tags.upcoming is None:
            self._fleet.teach()
        self._record(entries, 0)
        if not self._recorder.fault:
            self._learner.save_due_checkpoints()
            self._recorder.prune(tick.time)


def no_estimate(now: int, reason: str) -> Output:
    return Output(now, math.nan, math.nan, math.nan, "bad", reason, math.nan)


def _bad(output: Output, now: int, reason: str) -> Output:
    return output._replace(time=now, status="bad", reason=reason)
