"""The R statistic of Cao & Rhinehart (1995): near 1 while a series is steady, and large in a transient."""

from typing import Any

import torch
from torch import Tensor

from mts_torch.errors import InputError
from mts_torch.numerics.checks import check_count, check_no_infinity
from mts_torch.numerics.module import Device, FittedModule
from mts_torch.numerics.recurrences import CHUNK, accumulate

LEVEL_GAIN, SPREAD_GAIN, NOISE_GAIN = 0.2, 0.2, 0.1  # l1, l2 and l3
WARM_UP = 50  # samples that give the starting noise
MEDIAN_TO_STD = 1 / 0.6745
FLOOR = 1e-14  # of the starting variance, added to both estimates so that a frozen series reads 1
SLAB_VALUES = 2**16  # worked on at once, which then stay in the cache


class RStatistic(FittedModule):
    """The R statistic of each column of a stream. Any split of the rows into calls gives the same values.

    With e_i = x_i - xf_(i-1), the distance from the level xf_i = l1 x_i + (1 - l1) xf_(i-1):

        v_i = l2 e_i^2 + (1 - l2) v_(i-1),   d_i = l3 (x_i - x_(i-1))^2 + (1 - l3) d_(i-1),   R_i = (2 - l1) v_i / d_i

    It is causal. A missing value gives NaN and leaves its column's filters as they were. The first 50 x stride rows
    set the starting noise, so they are undecided and give NaN too.

    Args:
        stride: Compare each row with the one this many before it, for noise that is correlated over fewer rows.
        device: Where to compute.
    """

    waiting: Tensor
    filters: Tensor

    def __init__(self, *, stride: int = 1, device: Device = None) -> None:
        super().__init__(device)
        self.stride = check_count("stride", stride)
        # Filters are (5, stride x columns), the next row's first: x, e, (2 - l1) v / l3, d / l3 and the floor.
        self.register_fitted("waiting", "filters")

    def update(self, x: Any) -> Tensor:
        """R for the next rows, (rows, columns), shaped like them."""
        x = self.as_tensor(x).detach()
        columns = self.filters.shape[-1] // self.stride or self.waiting.shape[-1]
        if x.ndim != 2 or not x.shape[1] or x.shape[1] != (columns or x.shape[1]):
            raise InputError(f"x has shape {tuple(x.shape)}. Give (rows, {columns or 'columns'}).")
        if self.filters.numel():
            return self._advance(x)
        check_no_infinity(x, "x")
        rows = torch.cat([self.waiting, x]) if self.waiting.numel() else x
        if len(rows) < WARM_UP * self.stride:
            self.waiting = rows.clone()
            return torch.full_like(x, torch.nan)
        r = self._start(rows)
        r[: WARM_UP * self.stride] = torch.nan
        return r[len(rows) - len(x) :]

    def _start(self, x: Tensor) -> Tensor:
        """Take the noise from the first rows. The very first, having no past, read 1."""
        early = x[: WARM_UP * self.stride]
        steps = torch.cat([early[self.stride :] - early[: -self.stride], torch.full_like(x[:1], torch.nan)])
        variance = (MEDIAN_TO_STD * steps.abs().nanmedian(0).values).square().nan_to_num().repeat(self.stride)
        noise = variance / NOISE_GAIN
        first = torch.cat([early[: self.stride], x.new_full((self.stride, x.shape[1]), torch.nan)])[: self.stride]
        floor = (FLOOR * noise).clamp_min(1e-290)
        self.filters = torch.stack([first.flatten(), torch.zeros_like(noise), noise, noise, floor])
        self.waiting = x.new_empty(0)
        r = x.new_empty(x.shape)
        r[: self.stride] = x[: self.stride] * 0 + 1
        self._advance(x[self.stride :], r[self.stride :])
        return r

    def _advance(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        """With a stride, each column is that many interleaved series."""
        r, filters, width = x.new_empty(x.shape) if out is None else out, self.filters, self.filters.shape[1]
        size = max(SLAB_VALUES // width // CHUNK**2, 1) * CHUNK**2 * self.stride
        for first in range(0, len(x), size):
            slab = x[first : first + size]
            rows, spare = len(slab), -len(slab) % self.stride
            if spare:
                slab = torch.nn.functional.pad(slab, (0, 0, 0, spare), value=torch.nan)
            series = slab.reshape(-1, width).T
            if (slab.sum() + filters[0].sum()).isfinite():
                values, filters = _filter(series, filters)
            else:
                if slab.isinf().any():
                    check_no_infinity(x, "x")
                values, filters = _filter_past_gaps(series, filters)
            if spare:
                r[first : first + size] = values.T.reshape(slab.shape)[:rows]
                filters = filters.roll(spare * x.shape[1], 1)
            else:
                r[first : first + size].view(-1, width).copy_(values.T)
        self.filters = filters
        return r


def r_statistic(x: Any, *, stride: int = 1) -> Tensor:
    """The R statistic of each series; see `RStatistic`.

    The first 50 x stride rows have values here, but those rest on the noise of all of them and so are not causal.

    Args:
        x: (rows,), (rows, columns) or (..., rows, columns), in time order, with NaN for gaps.
        stride: For correlated noise; `choose_stride` finds it.

    Returns:
        Shaped like x, in float64.
    """
    statistic = RStatistic(stride=stride, device=x.device if isinstance(x, Tensor) else None)
    x = statistic.as_tensor(x).detach()
    if not x.ndim or not x.numel():
        raise InputError(f"x has shape {tuple(x.shape)}. Give (rows,) or (rows, columns), with at least one of each.")
    time = max(x.ndim - 2, 0)
    series = x.movedim(time, 0)
    table = series.reshape(len(series), -1)
    check_no_infinity(table[: WARM_UP * stride], "x")
    return statistic._start(table).view(series.shape).movedim(0, time)


def _filter(series: Tensor, filters: Tensor, counts: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """R for (series, steps), and the filters after the last step, or after each series' own count of steps."""

    def final(values: Tensor) -> Tensor:
        return values[:, -1].clone() if counts is None else values.gather(1, (counts - 1).clamp_min(0))[:, 0]

    last, error, spread, noise, floor = filters
    steps = series.new_empty(series.shape)
    torch.sub(series[:, 1:], series[:, :-1], out=steps[:, 1:])
    steps[:, 0] = series[:, 0] - last
    noises = accumulate(steps.square(), 1 - NOISE_GAIN, noise)
    # Filtering the steps, not the values, loses no digits to an offset.
    errors = accumulate(steps, 1 - LEVEL_GAIN, error)
    error = final(errors)
    gain = (2 - LEVEL_GAIN) * SPREAD_GAIN / NOISE_GAIN
    spreads = accumulate(errors.square_(), 1 - SPREAD_GAIN, spread / gain)
    filters = torch.stack([final(series), error, gain * final(spreads), final(noises), floor])
    floor = floor.unsqueeze(1)
    return torch.add(floor, spreads, alpha=gain, out=spreads).div_(noises.add_(floor)), filters


def _filter_past_gaps(series: Tensor, filters: Tensor) -> tuple[Tensor, Tensor]:
    """Each series' samples are moved up to close its gaps, filtered, and moved back."""
    missing = series.isnan()
    places = (~missing).cumsum(1)
    counts = places[:, -1:]
    places = (places - 1).masked_fill_(missing, series.shape[1])
    closed = series.new_zeros(len(series), series.shape[1] + 1).scatter_(1, places, series.nan_to_num())
    started = filters.clone()
    started[0] = torch.where(filters[0].isnan(), closed[:, 0], filters[0])
    values, after = _filter(closed, started, counts)
    return values.gather(1, places).masked_fill_(missing, torch.nan), torch.where(counts.T > 0, after, filters)
