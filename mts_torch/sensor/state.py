"""All that a fitted sensor knows: what the fit fixed, and the three owners of what changes as it runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from mts_torch.numerics.packing import pack, unpack
from mts_torch.saved_keys import saved
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.inputs.pipeline import InputPipeline
from mts_torch.sensor.inputs.statistics import FOREVER
from mts_torch.sensor.labs.store import LabStore
from mts_torch.sensor.model.health import Health
from mts_torch.sensor.model.mixture import OnlineMixture
from mts_torch.sensor.model.network_member import Factories
from mts_torch.sensor.snapshot import SensorSnapshot

RECENT_ROWS = 1000  # in a snapshot


@dataclass(frozen=True)
class IssuedRow:
    """An estimate and its interval as they were issued, but for the physical limits."""

    time: int = saved("time")
    numbers: list[float] = saved("estimate_lower_upper")
    status: str = saved("status")
    reason: str = saved("reason")


@dataclass(frozen=True)
class Look:
    """The last look at all tags.

    Attributes:
        sampled, wait: The latest sample time then, and how many later results the next look needs.
        taken: The columns of the offer that it took up with a new scale.
    """

    sampled: int = saved("sampled")
    wait: int = saved("wait")
    taken: list[int] = saved("taken_up")


class ParkedState(NamedTuple):
    """A `state_dict` from one side of a jump in time, with its `now` and `resumed`."""

    now: int
    resumed: int
    state: dict[str, Any]


class SensorState(nn.Module):
    """Empty until it is made by `of`, or loaded. It stays in float64 under a parent's `.float()`.

    Attributes:
        last_issued: Kept by the replay.
        last_look: Kept by `renewal`.
        resumed, parked: The first time after the last jump in time, and the states from its other side. Kept by
            `serving.timelines`.
    """

    config: FittedConfig
    inputs: InputPipeline
    labs: LabStore
    mixture: OnlineMixture
    _anchor: Tensor

    def __init__(self, device: torch.device, networks: Factories) -> None:
        super().__init__()
        self.networks = networks
        self.register_buffer("_anchor", torch.empty(0, device=device), persistent=False)
        self.fitted, self.resumed = False, -FOREVER
        self.last_issued: IssuedRow | None = None
        self.last_look: Look | None = None
        self.parked: list[ParkedState] = []

    @classmethod
    def of(cls, config: FittedConfig, inputs: InputPipeline, labs: LabStore, mixture: OnlineMixture) -> Self:
        state = cls(next(mixture.parameters()).device, mixture.networks)
        state._assemble(config, inputs, labs, mixture)
        return state

    @property
    def device(self) -> torch.device:
        return self._anchor.device

    @property
    def now(self) -> int:
        return self.inputs.now

    @property
    def health(self) -> Health:
        """In the target's units."""
        return self.mixture.snapshot().health.in_units(self.config.std)

    def take_over(self, other: "SensorState") -> None:
        """Go on with another state's config and owners."""
        self._assemble(other.config, other.inputs, other.labs, other.mixture)

    def copy(self) -> "SensorState":
        twin = SensorState(self.device, self.networks)
        twin.load_state_dict(self.state_dict())
        return twin

    def snapshot(self) -> SensorSnapshot:
        mixture = self.mixture.snapshot()
        recent = self.inputs.sound_lag_features(mixture.contributions != 0, RECENT_ROWS)
        return SensorSnapshot(self.config, self.now, self.inputs.snapshot(), mixture, self.labs.held_back(), recent)

    def get_extra_state(self) -> dict[str, Any] | None:
        if not self.fitted:
            return None
        return {
            "config": pack(self.config),
            "labs": self.labs.packed(),
            "last_issued": pack(self.last_issued),
            "last_look": pack(self.last_look),
            "resumed": self.resumed,
            "parked": [{"now": own.now, "resumed": own.resumed, "state": own.state} for own in self.parked],
        }

    def set_extra_state(self, state: dict[str, Any] | None) -> None:
        """Runs before the children load, so it builds them."""
        self.fitted = False
        for name in dict(self.named_children()):
            delattr(self, name)
        if state is not None:
            config = unpack(FittedConfig, state["config"])
            labs = LabStore.unpacked(config, state["labs"])
            inputs = InputPipeline(
                config.statistics, config.basis, config.settling, config.horizon, self.device, config.offer
            )
            self._assemble(config, inputs, labs, OnlineMixture(config, labs, self.device, self.networks))
            self.last_issued, self.resumed = unpack(IssuedRow, state["last_issued"]), state["resumed"]
            self.last_look = unpack(Look, state["last_look"])
            self.parked = [ParkedState(own["now"], own["resumed"], own["state"]) for own in state["parked"]]

    def _assemble(self, config: FittedConfig, inputs: InputPipeline, labs: LabStore, mixture: OnlineMixture) -> None:
        self.config, self.inputs, self.labs, self.mixture, self.fitted = config, inputs, labs, mixture, True

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        return super()._apply(lambda tensor: tensor.to(fn(tensor).device), recurse)
