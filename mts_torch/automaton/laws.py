"""What the outputs do within each mode."""

from typing import Any

import torch
from torch import Tensor, nn

from mts_torch.automaton.history import Rows
from mts_torch.automaton.regression import moments, persistence, solve
from mts_torch.automaton.visits import Visits
from mts_torch.kernel.svr import SVR
from mts_torch.numerics.module import Device, FittedModule

FREEDOM = 8.0  # of Student's t for the residuals, so that one spike does not change the mode
POOLED_SHARE = 0.05  # of all modes' covariance in each mode's own
LEAST_VARIANCE = 1e-10


class Laws(FittedModule):
    """y = curves[mode, age] + x @ weights[mode] + noise, where x is read from the row's window at `taps`.

    Attributes:
        curves: (modes, ages, outputs); the last age stands for all later ones. One age makes it an offset.
        weights: (modes, taps, outputs).
        free_weights: (modes, 1 + taps, outputs): a further offset, then the weights, for running on its own outputs.
        machines: One SVR a mode in place of the weights, or none.
        covariance: (modes, outputs, outputs), of the noise.
        persistence: (outputs,): the share of the noise that lasts into the next row.
        watched: The outputs that tell the modes apart.
    """

    taps: Tensor
    curves: Tensor
    weights: Tensor
    free_weights: Tensor
    covariance: Tensor
    persistence: Tensor
    watched: Tensor

    def __init__(self, device: Device = None) -> None:
        super().__init__(device)
        self.register_fitted("curves", "weights", "free_weights", "covariance", "persistence")
        self.register_fitted("taps", "watched", dtype=torch.long)
        self.machines = nn.ModuleList()

    def follow(self, curves: Tensor, taps: Tensor | None = None, weights: Tensor | None = None) -> "Laws":
        """Take these parts; `measure` must come next."""
        modes, _, outputs = curves.shape
        self.curves, self.watched = curves, torch.arange(outputs, device=self.device)
        self.taps = self.watched[:0].clone() if taps is None else taps
        self.weights = curves.new_zeros(modes, len(self.taps), outputs) if weights is None else weights
        self.free_weights = torch.nn.functional.pad(self.weights, (0, 0, 1, 0))
        return self

    def regress(self, rows: Rows, visits: Visits, taps: Tensor) -> "Laws":
        """Fit each mode by least squares on `taps`, then again with wild rows weighted down."""
        complete, outputs = rows.complete(taps), rows.y.shape[1]
        table = torch.cat([rows.windows[:, taps], rows.y], 1)[complete]
        modes = visits.modes[complete]
        members = (modes.unsqueeze(1) == torch.arange(visits.mode_count, device=self.device)).double()
        trust = torch.ones_like(table[:, :1])
        for _ in range(3):
            weights, covariance = solve(moments(table, members * trust), outputs)
            self.follow(weights[:, :1].clone(), taps, weights[:, 1:].clone())
            squares = self.residuals(rows, visits)[complete].square() / covariance.diagonal(dim1=1, dim2=2)[modes]
            trust = (FREEDOM + outputs) / (FREEDOM + squares.sum(1, keepdim=True))
        return self.measure(rows, visits)

    def measure(self, rows: Rows, visits: Visits, residuals: Tensor | None = None) -> "Laws":
        """Take the noise from the `residuals`."""
        residuals, modes = self.residuals(rows, visits) if residuals is None else residuals, visits.modes
        self.persistence, gappy = persistence(residuals), residuals.sum().isnan()
        sums, seen = [], []
        for mode in range(visits.mode_count):
            own = residuals.index_select(0, (modes == mode).nonzero()[:, 0])
            seen.append((~own.isnan()).sum(0).double() if gappy else own.new_full(own.shape[1:], len(own)))
            bound = 5 * (own.nan_to_num_(0).square().sum(0) / seen[-1].clamp_min(1)).sqrt()
            sums.append(own.clamp_(-bound, bound).T @ own)
        products, counts = torch.stack(sums), torch.stack(seen)
        pooled = _covariance(products.sum(0), counts.sum(0))
        share = (POOLED_SHARE + 2 / counts.amin(1).clamp_min(1)).clamp_max(1)[:, None, None]
        self.covariance = _covariance(products, counts).lerp(pooled, share)
        self.covariance.diagonal(dim1=1, dim2=2).mul_(1.001).add_(LEAST_VARIANCE)
        return self

    def forward(self, windows: Tensor, *, free: bool = False) -> Tensor:
        """What every mode adds to its curve, (..., modes, outputs)."""
        x = windows[..., self.taps]
        if len(self.machines):
            return torch.stack([machine(x) for machine in self.machines], -2)
        if free:
            return torch.tensordot(x, self.free_weights[:, 1:], ([-1], [1])) + self.free_weights[:, 0]
        return torch.tensordot(x, self.weights, ([-1], [1]))

    def outputs(self, windows: Tensor, modes: Tensor, ages: Tensor, *, free: bool = False) -> Tensor:
        """Each row's output under its own mode and age, (rows, outputs)."""
        span = self.curves.shape[1]
        curve = self.curves.flatten(0, 1).index_select(0, modes * span + ages.clamp_max(span - 1))
        if not len(self.taps):
            return curve
        return curve + self(windows, free=free).take_along_dim(modes[:, None, None], 1)[:, 0]

    def residuals(self, rows: Rows, visits: Visits) -> Tensor:
        """NaN where the output or a tap is missing."""
        residuals = self.outputs(rows.windows, visits.modes, visits.ages).neg_().add_(rows.y)
        if not len(self.taps):
            return residuals
        return residuals.masked_fill_(rows.gaps[:, self.taps].any(1, keepdim=True), torch.nan)

    def get_extra_state(self) -> dict[str, Any]:
        return {"machines": len(self.machines)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.machines = nn.ModuleList(SVR(device=self.device) for _ in range(state["machines"]))


def _covariance(products: Tensor, counts: Tensor) -> Tensor:
    """Gaps shrink the correlations, which keeps the matrix positive."""
    scale = counts.clamp_min(1).rsqrt()
    return products * scale.unsqueeze(-1) * scale.unsqueeze(-2)
