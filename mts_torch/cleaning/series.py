"""What the imputer adds for rows in time order, and the trial on hidden values that weighs and calibrates it."""

from typing import Any, Self

import torch
from torch import Tensor

from mts_torch.cleaning.smoother import Autoregression, fit_autoregression, smooth
from mts_torch.cleaning.variogram import krige_gaps
from mts_torch.numerics.chunks import column_spans
from mts_torch.numerics.module import Device, FittedModule
from mts_torch.numerics.quantiles import column_quantiles

STRETCHES, STRETCH_ROWS = 8, 1500  # of a long record, for the trial
HIDDEN_SHARE = 0.1
HIDDEN_RUN = 96  # rows in which gaps are copied or not, as a whole
NORMAL_90 = 1.6448536269514722
STEADYING_GAPS = 60  # a column with fewer hidden gaps than this mostly follows the others


def excerpt(z: Tensor, apart: int) -> Tensor:
    """z, or if it is long, evenly spread stretches of it with `apart` empty rows between them."""
    if len(z) <= STRETCHES * STRETCH_ROWS:
        return z
    firsts = [(len(z) - STRETCH_ROWS) * place // (STRETCHES - 1) for place in range(STRETCHES)]
    stretches = [z[first : first + STRETCH_ROWS] for first in firsts]
    return torch.cat([torch.nn.functional.pad(rows, (0, 0, 0, apart), value=torch.nan) for rows in stretches])


def cells_to_hide(z: Tensor, generator: torch.Generator) -> Tensor:
    """Observed cells in the shapes of the table's own gaps, copied from other rows, and a few single ones."""
    missing = z.isnan()
    copied = missing.roll(round(0.382 * len(z)), 0) & ~missing
    draws = torch.rand(2, len(z), generator=generator, dtype=z.dtype, device="cpu").to(z.device)
    runs = draws[0, torch.arange(len(z), device=z.device) // min(HIDDEN_RUN, len(z) // 20 + 1)].unsqueeze(1)
    copied &= runs * copied.sum(0) < HIDDEN_SHARE * (~missing).sum(0)
    # Each column's single cells follow from its own values, so that the order of the columns changes nothing.
    phases = z.abs().nanmean(0).mul(1e4).round(decimals=2).frac()
    singles = (draws[1].unsqueeze(1) + phases).frac() < HIDDEN_SHARE / 4 - copied.sum(0) / len(z)
    return (copied | singles) & ~missing


def interval_scales(errors: Tensor, variances: Tensor) -> Tensor:
    """For each column, the factor on the std that makes 90% intervals cover 90% of `errors`, NaN where not tried."""
    ratios, gaps = errors.abs() / variances.clamp_min(1e-300).sqrt() / NORMAL_90, _count_gaps(errors)
    overall, own = (
        column_quantiles(table, [0.9])[0].nan_to_num(1).clamp(0.05, 20).log()
        for table in (ratios.reshape(-1, 1), ratios)
    )
    return torch.where(gaps > 0, (overall * _trust(gaps.sum() / 3)).lerp(own, _trust(gaps)).exp(), 1)


def _count_gaps(errors: Tensor) -> Tensor:
    """Runs of hidden cells in each column. Errors within a run are alike, so it is runs that count as evidence."""
    hidden = ~errors.isnan()
    return (hidden[1:] & ~hidden[:-1]).sum(0) + hidden[0]


def _trust(gaps: Tensor) -> Tensor:
    return gaps.double() / (gaps + STEADYING_GAPS)


class Refiner(FittedModule):
    """Improves window fills with what lies beyond the window: a gap's own edges, and an autoregressive smoother.

    Attributes:
        halves: The variogram.
        reaches: For each column, the distance up to which a window holds every neighbour, and so a gap's edge.
        pull: How far each column's fills move to the smoother's.
        persistence: The correlation of the errors of successive fills.
    """

    halves: Tensor
    reaches: Tensor
    filters: Tensor
    offset: Tensor
    pull: Tensor
    persistence: float

    def __init__(self, causal: bool, device: Device = None) -> None:
        super().__init__(device)
        self.register_fitted("halves", "filters", "offset", "pull")
        self.register_fitted("reaches", dtype=torch.long)
        self.causal, self.persistence = causal, 0.0
        self.lags: list[int] = []

    @property
    def is_fitted(self) -> bool:
        return len(self.halves) > 0

    def fit(self, z: Tensor, truth: Tensor, fills: Tensor, variances: Tensor, lags: list[int]) -> Self:
        """Learn from window fills of z, which are refined in place. `truth` is NaN but for the cells hidden from z."""
        missing = z.isnan()
        self._join_edges(z, fills, variances)
        if not self.causal:
            model = fit_autoregression(fills, ~missing.all(1), lags)
            model = fit_autoregression(fills + smooth(model, fills, missing), ~missing.all(1), lags)
            self.lags, self.filters, self.offset = model
            moves, errors = smooth(model, fills, missing), truth - fills
            gaps = _count_gaps(truth)
            best = ((moves * errors).nansum(0) / (moves.square() + 0 * errors).nansum(0)).nan_to_num(0.5).clamp(0, 1)
            self.pull = torch.where(gaps > 0, torch.full_like(best, 0.5).lerp(best, _trust(3 * gaps)), 0)
            fills.addcmul_(moves, self.pull)
        errors = ((truth - fills) / variances.sqrt()).clamp(-3, 3)
        together = (errors[1:] * errors[:-1]).nansum() / (errors[1:].square() + errors[:-1].square()).nansum() * 2
        self.persistence = float(together.nan_to_num().clamp(0, 0.99))
        return self

    def forward(self, z: Tensor, fills: Tensor, variances: Tensor) -> None:
        """Refine the window fills of z and their variances, in place."""
        self._join_edges(z, fills, variances)
        if self.lags:
            fills.addcmul_(smooth(Autoregression(self.lags, self.filters, self.offset), fills, z.isnan()), self.pull)

    def persist(self, noise: Tensor) -> Tensor:
        """White noise, (..., rows, columns), as noise of the same variance that persists as the errors do."""
        if not self.persistence:
            return noise
        rows = noise.shape[-2]
        decay = self.persistence ** torch.arange(rows, dtype=noise.dtype, device=noise.device).unsqueeze(1)
        spectrum = torch.fft.rfft(noise, 2 * rows, dim=-2) * torch.fft.rfft(decay, 2 * rows, dim=0)
        return torch.fft.irfft(spectrum, 2 * rows, dim=-2)[..., :rows, :] / decay.square().cumsum(0).sqrt()

    def get_extra_state(self) -> dict[str, Any]:
        return {"lags": self.lags, "persistence": self.persistence}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.lags, self.persistence = state["lags"], state["persistence"]

    def _join_edges(self, z: Tensor, fills: Tensor, variances: Tensor) -> None:
        for span in column_spans(z):
            (rows, columns), line, error = krige_gaps(z[:, span], self.halves[:, span], self.causal, self.reaches[span])
            cells = rows, columns + span.start
            variance = variances[cells]
            # The two fills share most of their evidence, so the surer one takes more than its precision's share.
            share = variance**3 / (variance**3 + error**3).clamp_min(1e-100)
            fills[cells] = fills[cells].lerp(line, share)
            variances[cells] = variance.lerp(torch.minimum(error, variance), share)
