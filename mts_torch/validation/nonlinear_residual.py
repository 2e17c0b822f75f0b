"""The curved part of the relations between tags, as an AANN learns it."""

from typing import Any

import torch
from torch import Tensor

from mts_torch.numerics.module import Device, FittedModule
from mts_torch.numerics.pca import principal_components
from mts_torch.numerics.spacing import spaced
from mts_torch.selection.selector import VARIANCE_SHARE, SampleSelector
from mts_torch.validation.aann import AANN
from mts_torch.validation.aann import STEPS as PAPER_STEPS
from mts_torch.validation.isolation import Straighten

STEPS = 200
MOST_ROWS, ROW_SHARE = 1000, 0.25  # the rest stay unseen, to set the limits
ROWS_PER_WIDTH = 30  # of the bottleneck; with fewer the network learns the noise
WIDEST = 12
SLOPE_ROWS = 256
REACH = 8.0  # standard deviations; a reading beyond this moves the residual no further
GRID = 2**-14  # standard deviations


class NonlinearResidual(FittedModule):
    """How far a standardised row's reconstruction lies off the plane of the leading principal components.

    Taking that away leaves the row's leading scores and the AANN's residual: a flat cloud, which whitens well. The
    network sees those scores alone, so the change keeps volumes and cannot hide a fault by passing it through. Where
    the tags are linear it is about 0, and so cannot spoil rows beyond those that it has seen.
    """

    network: AANN | None
    outlet: Tensor
    slope: Tensor

    def __init__(self, device: Device = None) -> None:
        super().__init__(device)
        self.network = None
        self.register_fitted("outlet", "slope")

    @property
    def straightener(self) -> Straighten | None:
        return None if self.network is None else self._straighten

    def fit(self, z: Tensor, steps: int | None, recipe: str, seed: int) -> Tensor:
        """Train on an even selection of complete rows, if there are enough of them, and return those rows' indices."""
        tags, published = z.shape[1], recipe == "paper"
        width = min(len(principal_components(z).reaching(VARIANCE_SHARE).shares), tags - 2, WIDEST)
        count = min(int(ROW_SHARE * len(z)), MOST_ROWS)
        if count < ROWS_PER_WIDTH * width and not published:
            return z.new_empty(0, dtype=torch.long)
        # Training magnifies rounding. A fixed order and grid keep the columns' order and units from showing in it.
        order = (torch.arange(len(z), dtype=z.dtype, device=z.device).sqrt() @ z).argsort()
        tidy = (z[:, order] / GRID).round_().mul_(GRID)
        # Transients are checked too, so the default learns from them.
        chosen = SampleSelector(count=count, steady=published, recipe=recipe, seed=seed, device=self.device).select(
            tidy
        )
        options: dict[str, Any] = {
            "steps": steps or (PAPER_STEPS if published else STEPS),
            "leading_only": not published,
        }
        network = AANN(tags, width, max(16, 2 * width), **options, recipe=recipe, seed=seed, device=self.device)
        self.network = network.fit(chosen.rows).requires_grad_(False)
        identity = torch.eye(tags, dtype=z.dtype, device=z.device)
        hidden = identity if published else identity - network.visible(identity, network.scaler(chosen.rows))
        back = order.argsort()
        self.outlet = (hidden * network.scaler.std)[back][:, back]
        network.reorder(back)
        self.slope = torch.zeros_like(identity)
        if not published:
            # Without its mean slope, a fault moves the straightened row along its own tag, as the scan assumes.
            sample = z[spaced(len(z), SLOPE_ROWS, z.device)]
            self.slope = identity - self._straighten(sample, identity.expand(len(sample), -1, -1))[1].mean(0)
        return chosen.indices

    def forward(self, z: Tensor) -> Tensor:
        return torch.zeros_like(z) if self.network is None else z - self._straighten(z, z.unsqueeze(1)[:, :0])[0]

    def _straighten(self, z: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        """Rows less their nonlinear residual, and what moves along (rows, count, tags) directions become."""
        assert self.network is not None
        near, scaler = z.clamp(-REACH, REACH), self.network.scaler
        moves = directions * (near == z).unsqueeze(1)
        output, slopes = self.network.linearise(scaler(near), moves / scaler.std.where(scaler.std > 0, torch.inf))
        straight = z + near @ self.slope - scaler.mean - output @ self.outlet
        return straight, directions + moves @ self.slope - slopes @ self.outlet

    def get_extra_state(self) -> dict[str, Any] | None:
        return None if self.network is None else self.network.config()

    def set_extra_state(self, state: dict[str, Any] | None) -> None:
        self.network = None if state is None else AANN(**state, device=self.device).requires_grad_(False)
