"""The fuzzy-transfer member: a fuzzy network on lag averages, whose consequents go on learning."""

import torch
from torch import Tensor

from mts_torch.fuzzy.multirate import MultiRateFuzzy
from mts_torch.numerics.module import Device
from mts_torch.sensor.model.averages import Average
from mts_torch.sensor.model.members import FeatureMap
from mts_torch.sensor.model.student import Lesson, Student
from mts_torch.training.ranks import Ranks
from mts_torch.training.stages import Plan


class FuzzyMember(Student):
    """The network is the prior mean; the kernel is linear in its consequents, its inputs and its output.

    Conditioning on lab results is then the transfer step in dual form: the consequents move from the network's by
    recursive least squares, with alpha and beta set by the evidence.

    Args:
        averages: The network's inputs.

    Attributes:
        projection, levels: Flattened windows to the averages, in plant units.
        output: The mean and standard deviation that take the network's output to the members' scale.
    """

    kind = "fuzzy"
    projection: Tensor
    levels: Tensor
    output: Tensor

    def __init__(self, name: str, averages: list[list[int]], device: Device = None) -> None:
        super().__init__(name, device)
        self.averages = [Average(*average) for average in averages]
        self.tags = sorted({average.column for average in self.averages})
        self.model = MultiRateFuzzy(device=self.device)
        self.group_logits = self.new_parameter(3)
        self.term_logits = self.new_parameter(1 + len(averages))
        self.register_fitted("projection", "levels", "output")

    def inputs(self, lag_features: Tensor) -> Tensor:
        """The network's inputs, in plant units."""
        return torch.addmm(self.levels, lag_features.flatten(1), self.projection)

    def learn(self, lesson: Lesson, seed: int, ranks: Ranks) -> Plan[None]:
        mean, std = self.output
        measured = torch.full_like(lesson.fill, torch.nan)
        measured[: len(lesson.measured)] = lesson.measured
        fill = lesson.fill * std + mean, lesson.variance * std**2
        yield from self.model.stages(self.inputs(lesson.lag_features), measured * std + mean, fill=fill, ranks=ranks)

    def feature_map(self) -> FeatureMap:
        model, network, (mean, std) = self.model, self.model.network, self.output
        assert network is not None
        levels, (low, high) = model.x_scaler(self.levels), model.bounds
        projection = model.x_scaler(self.levels + self.projection) - levels
        offset, weights = (model.y_scaler.mean - mean) / std, network.weights.flatten(0, 1) * model.y_scaler.std / std

        def features(lag_features: Tensor) -> tuple[Tensor, Tensor]:
            inputs = torch.addmm(levels, lag_features.flatten(1), projection)
            basis = network.basis(inputs.clamp(low, high))
            output = torch.addmm(offset, basis, weights)
            # Only the network's inputs are bounded to its training range, so real drift can still be followed.
            return torch.cat([basis, inputs, output], dim=1), output[:, 0]

        return features

    def feature_weights(self) -> tuple[Tensor, Tensor | None]:
        assert self.model.network is not None
        local, overall, gain = (1.5 * self.group_logits).softmax(0).unbind()
        terms = (1.5 * self.term_logits).softmax(0)
        return torch.cat(
            [(local * terms).repeat(self.model.network.rules), overall * terms[1:], gain.unsqueeze(0)]
        ), None
