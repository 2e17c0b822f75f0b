"""The fuzzy-transfer member: a fuzzy network on lag averages, whose consequents go on learning."""

import torch
from torch import Tensor

from mts_torch.fuzzy.multirate import MultiRateFuzzy
from mts_torch.numerics.module import Device
from mts_torch.sensor.averages import Average
from mts_torch.sensor.members import Member


class FuzzyMember(Member):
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

    def inputs(self, windows: Tensor) -> Tensor:
        """The network's inputs, in plant units."""
        return torch.addmm(self.levels, windows.flatten(1), self.projection)

    def features(self, windows: Tensor) -> tuple[Tensor, Tensor | float]:
        basis, scaler = self.model.basis(self.inputs(windows)), self.model.y_scaler
        assert self.model.network is not None
        mean = (scaler.inverse(basis @ self.model.network.weights.flatten(0, 1)) - self.output[0]) / self.output[1]
        overall = basis.view(len(basis), -1, len(self.term_logits)).sum(1)
        return torch.cat([basis, overall, mean], dim=1), mean[:, 0]

    def feature_weights(self) -> tuple[Tensor, Tensor | None]:
        assert self.model.network is not None
        local, overall, gain = (1.5 * self.group_logits).softmax(0).unbind()
        terms = (1.5 * self.term_logits).softmax(0)
        return torch.cat([(local * terms).repeat(self.model.network.rules), overall * terms, gain.unsqueeze(0)]), None
