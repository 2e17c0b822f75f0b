"""A group's fit as one stage, whose steps each fit a wave of its sensors."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import torch

from mts_torch.networks.models import BUILT_IN
from mts_torch.numerics.chunks import shrinking_chunks
from mts_torch.records.record import Record
from mts_torch.sensor.labs.store import CAPACITY
from mts_torch.sensor.sharing import sharing
from mts_torch.sensor.side_by_side import Outcome, Workers, run_until, side_by_side
from mts_torch.sensor.soft_sensor import SoftSensor
from mts_torch.training.ranks import ALONE, Ranks
from mts_torch.training.stages import Plan, Stage

WAVE = {"cpu": 32, "cuda": 64}  # sensors that share their work in one process, between two checkpoints
FEWEST_TOGETHER = {"cpu": 5, "cuda": 2}  # fewer would gain seconds, and no longer equal single fits to the last bit
EVEN_RESULTS, EVEN_TAGS = 250, 40  # so many of either double the time of the smallest fit
KERNELS_ONLY, A_NETWORK = 0.6, 3.0  # in fits of the default mixture


class SensorFit(NamedTuple):
    """One sensor's part.

    Attributes:
        plan: Starts its fit from the beginning.
        cost: Its rough time, in any unit.
        alone: It trains a network, whose random numbers come from the global generator, so nothing may run beside it.
    """

    plan: Callable[[], Plan[SoftSensor]]
    device: torch.device
    cost: float
    alone: bool


def network_count(sensor: SoftSensor) -> int:
    """How many networks its fit trains."""
    return len(sensor.networks) if sensor.model == "auto" else sensor.model in (*BUILT_IN, *sensor.networks)


def rough_cost(sensor: SoftSensor, record: Record) -> float:
    """From what is known without reading the tags, since every rank works it out for every sensor."""
    if record.get(sensor.target) is None:
        return 0.0
    results = min(len(record.results(sensor.target).times), CAPACITY)
    tags = min(len(record) if sensor.inputs is None else len(sensor.inputs), EVEN_TAGS)
    size = (1 + (results / EVEN_RESULTS) ** 2) * (1 + tags / EVEN_TAGS)
    return size * ((KERNELS_ONLY if sensor.model == "lssvm" else 1) + A_NETWORK * network_count(sensor))


def deal(costs: Mapping[str, float], count: int) -> list[list[str]]:
    """So many shares of like cost: the dearest that is left goes to the share that has least."""
    shares: list[list[str]] = [[] for _ in range(count)]
    for name in sorted(costs, key=costs.__getitem__, reverse=True):
        min(shares, key=lambda share: (sum(costs[own] for own in share), len(share))).append(name)
    return shares


class GroupFit(Stage):
    """The dearest sensors come first, so those of a wave are alike and need little padding.

    Args:
        keep: Is given the outcomes of this rank's share of each wave, which may be empty.

    Attributes:
        pending: The targets that are yet to be fitted.
    """

    epoch_steps = 1

    def __init__(
        self, fits: Mapping[str, SensorFit], keep: Callable[[dict[str, Outcome]], None], ranks: Ranks = ALONE
    ) -> None:
        super().__init__("group", [], len(fits))
        self.fits, self.keep, self.ranks = fits, keep, ranks
        self.pending = sorted(fits, key=lambda target: -fits[target].cost)
        self.wave = ranks.count * min(WAVE[fit.device.type] for fit in fits.values())

    @property
    def done(self) -> bool:
        return not self.pending

    def advance(self) -> None:
        wave, self.pending = self.pending[: self.wave], self.pending[self.wave :]
        shares = deal({target: self.fits[target].cost for target in wave}, self.ranks.count)
        self.keep(self._fitted(shares[self.ranks.rank]))

    def figures(self) -> dict[str, float]:
        return {"sensors_left": float(len(self.pending))}

    def _fitted(self, targets: Iterable[str]) -> dict[str, Outcome]:
        """Each of these sensors, or why it failed."""
        fits, outcomes = {target: self.fits[target] for target in targets}, dict[str, Outcome]()
        if len(fits) < 2:
            return self._one_by_one(list(fits))
        with sharing():
            for device in dict.fromkeys(fit.device for fit in fits.values()):
                plans = {target: fit.plan() for target, fit in fits.items() if fit.device == device and not fit.alone}
                outcomes |= side_by_side(plans, device) if len(plans) >= FEWEST_TOGETHER[device.type] else {}
            # What found no room beside the others may find it now.
            outcomes = {target: own for target, own in outcomes.items() if not isinstance(own, torch.OutOfMemoryError)}
            return outcomes | self._one_by_one([target for target in fits if target not in outcomes])

    def _one_by_one(self, targets: list[str]) -> dict[str, Outcome]:
        def fit(target: str) -> SoftSensor:
            return shrinking_chunks(lambda: run_until(self.fits[target].plan(), (), self.autocast))

        return dict(zip(targets, Workers().map(fit, targets), strict=True))
