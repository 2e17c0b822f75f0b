"""The running service as the page sees it. A view is never changed; each cycle makes a new one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from mts_torch.sensor.labs.held_back import HeldBack
from mts_torch.sensor.model.health import Health
from mts_torch.service.links import Output
from mts_torch.service.trail.store import Trail


@dataclass(frozen=True)
class SensorView:
    """One target's latest output and health.

    Attributes:
        spec: The specification limits as (low, high), or None.
        waiting: How many lab results have been read and are not learnt yet.
    """

    target: str
    unit: str
    output: Output
    spec: tuple[float | None, float | None] | None
    health: Health
    waiting: int


@dataclass(frozen=True)
class LinkView:
    """Whether the tags, the lab, the outputs or the trail can be reached.

    Attributes:
        fault: Why it is down; "" while it is up.
        since: When it last went up or down.
    """

    fault: str
    since: int


@dataclass(frozen=True)
class SiteView:
    """The whole service after one cycle.

    Attributes:
        time: Of the last finished cycle; None before the first.
        stale_at: The `time.monotonic()` from which that cycle is too old for any status but `bad`.
        cycles, missed: Finished and skipped since the start.
        seconds: From the last cycle's time until its outputs were written.
        links: Those of "tags", "lab", "publish" and "trail" that the site has.
        tag_faults: From `TagSource.faults`.
    """

    period: int
    zone: str
    time: int | None
    stale_at: float
    cycles: int
    missed: int
    seconds: float
    links: Mapping[str, LinkView]
    tag_faults: Mapping[str, str]
    sensors: Mapping[str, SensorView]


class Monitor(Protocol):
    """Any thread may call these."""

    @property
    def view(self) -> SiteView: ...

    @property
    def trail(self) -> Trail: ...

    def held_back(self, target: str) -> list[HeldBack]:
        """The results that the sensor does not believe now."""

    def explain(self, target: str, start: int, change: float | None) -> dict[str, float]:
        """`Stream.explain_recent`, from `start` to the sensor's last row. Raises InputError if it has no such rows."""
