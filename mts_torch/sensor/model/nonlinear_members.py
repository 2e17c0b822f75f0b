"""Two window members that bend in different ways, so that the mixture can take whichever suits the plant."""

from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from mts_torch.numerics.module import Device
from mts_torch.sensor.model.kernel import Pairs
from mts_torch.sensor.model.members import LabTensors, WindowMember
from mts_torch.sensor.model.nonlinear_terms import Matern32, NonlinearTerm
from mts_torch.sensor.model.transform import OutputTransform

PRODUCT_PRIOR = (0.01, 2.0)  # as in members.PRIORS
BEND_SPREAD = 0.3
LEAST_BEND = 1e-6  # the start; at zero the transform would be 0 / 0
SOUND = 1.0  # the most outlier variance of a result that may shape the transform


class ProductsMember(WindowMember):
    """Beside its RBF term it has the products of all pairs of windows, and so ratios to second order."""

    kind = "products"

    def __init__(
        self, name: str, tags: list[int], window_count: int, nonlinear: bool, signs: list[int], device: Device = None
    ) -> None:
        super().__init__(name, tags, window_count, nonlinear, signs, device)
        self.products = self.new_parameter(1)

    def nonlinear_term(self, variance: Tensor, rate: Tensor, weights: Tensor, shares: Tensor) -> NonlinearTerm:
        median, spread = PRODUCT_PRIOR
        square = (median * (spread * self.products).exp() / rate.square()).squeeze(-1)
        return replace(super().nonlinear_term(variance, rate, weights, shares), square=square)


class ProfileMember(WindowMember):
    """Dynamics first, then a sharp curve: a Matern term on one lag profile a tag, and a transform of the target.

    Attributes:
        span: The least and the greatest result at the last tuning.
    """

    STACKED: ClassVar[dict[str, float]] = WindowMember.STACKED | {"span": 0.0}
    kind = "profile"
    span: Tensor

    def __init__(
        self, name: str, tags: list[int], window_count: int, nonlinear: bool, signs: list[int], device: Device = None
    ) -> None:
        super().__init__(name, tags, window_count, nonlinear, signs, device)
        self.bend = self.new_parameter(1)
        self.register_buffer("span", self.as_tensor([0.0, 0.0]))

    def before_tuning(self, labs: LabTensors) -> None:
        super().before_tuning(labs)
        self.span = torch.stack((labs.value * (labs.outlier_variance < SOUND)).aminmax())

    def nonlinear_term(self, variance: Tensor, rate: Tensor, weights: Tensor, shares: Tensor) -> NonlinearTerm:
        profiles, by_window = (part.unflatten(-1, (self.recency.shape[-2], -1)) for part in (weights, shares))
        by_tag = super().nonlinear_term(variance, rate, weights, by_window.sum(-2)).scales
        return Matern32(variance, profiles * (by_tag / profiles.sum(-2)).unsqueeze(-2))

    def transform(self) -> OutputTransform:
        return OutputTransform.over(self.span, BEND_SPREAD * self.bend + LEAST_BEND)

    def forward(self, pairs: Pairs, outlier_variance: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        """The loss of the transformed results, with the transform's Jacobian."""
        (transformed, slopes), sound = self.transform()(residual), outlier_variance < SOUND
        loss, ratios = super().forward(pairs, outlier_variance, torch.where(sound, transformed, transformed.detach()))
        return loss + (slopes.log() * sound).sum(-1), ratios
