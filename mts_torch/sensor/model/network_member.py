"""The member that any network can be: the package's GRU or TCN, or a user's own."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from mts_torch.errors import NetworkError
from mts_torch.networks.models import BUILT_IN, Factory
from mts_torch.networks.network import Network
from mts_torch.numerics.module import Device
from mts_torch.sensor.model.bridge import Bridge
from mts_torch.sensor.model.members import PRIORS, FeatureMap
from mts_torch.sensor.model.student import Lesson, Student
from mts_torch.training.ranks import Ranks
from mts_torch.training.stages import Plan

Factories = Mapping[str, Factory]

# The results that taught a network would speak for a gain above 1, which undoes the caution of its teachers.
TAUGHT_PRIORS = PRIORS | {"linear": (0.01, 0.3)}
WILDEST = 100.0  # in standard deviations of the target
LOST = 10.0  # times the gain's deviation, it is about the target's own


class NetworkMember(Student):
    """The network is the prior mean, and the kernel is linear in its output: a bias and a gain follow the results.

    Args:
        name: That of its factory.
        tags: The columns that it reads.
        window_count: How many lag windows a tag has.
        seed: Of the network's first weights.
        networks: The user's factories, which no file holds.
        sisters: For a sister unit's network, the name of its factory. `window_count` is then the sister's.
    """

    kind = "network"
    columns: Tensor

    def __init__(
        self,
        name: str,
        tags: list[int],
        window_count: int,
        seed: int,
        networks: Factories,
        device: Device = None,
        sisters: str | None = None,
    ) -> None:
        super().__init__(name, device)
        key = sisters or name
        if (factory := networks.get(key, BUILT_IN.get(key))) is None:
            raise NetworkError(key, f"has no factory. Give it as networks={{{key!r}: factory}}.")
        self.sisters, self.factories = sisters, {key: factory} if key in networks else {}
        self.bridge = None if sisters is None else Bridge(self.device)
        self.tags, self.window_count, self.seed = tags, window_count, seed
        self.network = Network(key, factory, window_count, len(tags), seed, self.device)
        self.register_buffer("columns", torch.tensor(tags, dtype=torch.long, device=self.device), persistent=False)

    def config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("name", "tags", "window_count", "seed", "sisters")}

    def inputs(self, lag_features: Tensor) -> Tensor:
        """Its tags' windows, oldest first."""
        own = lag_features.index_select(2, self.columns)
        return (own if self.bridge is None else self.bridge.inputs(own)).flip(1)

    def learn(self, lesson: Lesson, seed: int, ranks: Ranks) -> Plan[None]:
        """A second lesson goes on from the first."""
        from mts_torch.networks.transfer import learn_reference, transfer

        self.priors = self.as_tensor(list(TAUGHT_PRIORS.values()))
        x = self.inputs(lesson.lag_features).float()
        yield from learn_reference(self.network, x, lesson.fill, lesson.variance, seed, ranks)
        yield from transfer(self.network, x[: len(lesson.measured)], lesson.measured, seed, ranks)

    def feature_map(self) -> FeatureMap:
        def features(lag_features: Tensor) -> tuple[Tensor, Tensor]:
            output = self.network(self.inputs(lag_features))
            output = output if self.bridge is None else self.bridge.output(output)
            # One NaN would spoil the factor for good. Such a row gets the bias alone, and a wide interval.
            sound = output.abs() < WILDEST
            output = torch.where(sound, output, torch.zeros_like(output))
            return torch.stack([output, LOST * (~sound).to(output.dtype)], dim=1), output

        return features

    def feature_weights(self) -> tuple[Tensor, Tensor | None]:
        return self.scalars.new_ones(2), None
