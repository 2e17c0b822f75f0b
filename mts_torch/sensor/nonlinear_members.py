"""Two window members that bend in different ways, so that the mixture can take whichever suits the plant."""

import torch
from torch import Tensor

from mts_torch.numerics.module import Device
from mts_torch.sensor.members import LabRows, WindowMember
from mts_torch.sensor.radial import Radial
from mts_torch.sensor.warp import Warp

PRODUCT_PRIOR = (0.01, 2.0)  # as in members.PRIORS
BEND_SPREAD = 0.3
LEAST_BEND = 1e-6  # the start; at zero the transform would be 0 / 0
SOUND = 1.0  # the most doubt of a result that may shape the transform


class ProductsMember(WindowMember):
    """Beside its smooth term it has the products of all pairs of windows, and so ratios to second order."""

    kind = "products"

    def __init__(
        self, name: str, tags: list[int], windows: int, radial: bool, signs: list[int], device: Device = None
    ) -> None:
        super().__init__(name, tags, windows, radial, signs, device)
        self.products = self.new_parameter(1)

    def radial_term(self, variance: Tensor, rate: Tensor, weights: Tensor, shares: Tensor) -> Radial:
        median, spread = PRODUCT_PRIOR
        square = median * (spread * self.products[0]).exp() / rate.square()
        return super().radial_term(variance, rate, weights, shares)._replace(square=square)


class ProfileMember(WindowMember):
    """Dynamics first, then a sharp curve: a rough term on one lag profile a tag, and a transform of the target.

    Attributes:
        span: The least and the greatest result at the last tuning.
    """

    kind = "profile"
    span: Tensor

    def __init__(
        self, name: str, tags: list[int], windows: int, radial: bool, signs: list[int], device: Device = None
    ) -> None:
        super().__init__(name, tags, windows, radial, signs, device)
        self.bend = self.new_parameter(1)
        self.register_buffer("span", self.as_tensor([0.0, 0.0]))

    def before_tuning(self, labs: LabRows) -> None:
        super().before_tuning(labs)
        self.span = torch.stack((labs.value * (labs.doubt < SOUND)).aminmax())

    def radial_term(self, variance: Tensor, rate: Tensor, weights: Tensor, shares: Tensor) -> Radial:
        profiles, by_tag = weights.view(self.windows, -1), shares.view(self.windows, -1).sum(0)
        return Radial(
            variance, super().radial_term(variance, rate, weights, by_tag).scales * profiles / profiles.sum(0)
        )

    def warp(self) -> Warp:
        return Warp.over(self.span, BEND_SPREAD * self.bend[0] + LEAST_BEND)

    def forward(self, features: Tensor, time: Tensor, shifted: Tensor, doubt: Tensor, residual: Tensor) -> Tensor:
        """The loss of the transformed results, with the transform's Jacobian."""
        (warped, slopes), sound = self.warp()(residual), doubt < SOUND
        loss = super().forward(features, time, shifted, doubt, torch.where(sound, warped, warped.detach()))
        return loss + (slopes.log() * sound).sum()
