"""Fills that a vector autoregression finds most likely, given every observed value before and after them."""

from typing import NamedTuple

import torch
from torch import Tensor

ROWS_A_SLOPE = 8  # needed for each coefficient of a column's equation
MOST_SLOPES = 400
NOISE_FLOOR = 1e-4
ROUNDS = 30
CHUNK_ROWS = 8192
MARGIN_ROWS = 64


class Autoregression(NamedTuple):
    """Sum over i of z[t - lags[i]] @ filters[i], less `offset`, is white noise of unit variance. lags[0] is 0."""

    lags: list[int]
    filters: Tensor
    offset: Tensor


def fit_autoregression(completed: Tensor, sampled: Tensor, lags: list[int]) -> Autoregression:
    """Least squares at as many lags near `lags` as the rows can support. `sampled` marks the rows with any sample."""
    # The fills of an empty row lean on the rows after it, which would then seem to follow from them.
    sampled = sampled & sampled.roll(1) & sampled.roll(2)
    width, far = completed.shape[1], max(lags)
    wanted = list(dict.fromkeys([1, 2, *lags, far + 1, max(far - 1, 1), 3]))
    wanted = wanted[: min(int(sampled.sum()) // ROWS_A_SLOPE, MOST_SLOPES) // width]
    rows = sampled.nonzero()[:, 0]
    rows = rows[rows >= max(wanted, default=len(sampled))]
    if len(rows) < 2 * width:
        return Autoregression([], completed.new_empty(0), completed.new_empty(0))
    past, now = torch.cat([completed[rows - lag] for lag in wanted], 1), completed[rows]
    centred = past - past.mean(0)
    gram = centred.T @ centred
    gram.diagonal().add_(1)
    slopes = torch.linalg.solve(gram, centred.T @ now)
    errors = now - past @ slopes
    noise = errors.T.cov().reshape(width, width)
    noise.diagonal().add_(NOISE_FLOOR)
    whitening = torch.linalg.inv(torch.linalg.cholesky(noise)).T
    filters = torch.cat([whitening.unsqueeze(0), -slopes.view(-1, width, width) @ whitening])
    return Autoregression([0, *wanted], filters, errors.mean(0) @ whitening)


def smooth(model: Autoregression, completed: Tensor, missing: Tensor) -> Tensor:
    """What to add to the fills in `completed` to make the noise least, by conjugate gradients in overlapping chunks."""
    moves = torch.zeros_like(completed)
    margin = max(model.lags, default=0) + MARGIN_ROWS
    for first in range(0, len(completed) if model.lags else 0, CHUNK_ROWS):
        wide = slice(max(first - margin, 0), first + CHUNK_ROWS + margin)
        if missing[wide].any() and len(completed[wide]) > max(model.lags):
            found = _descend(model, completed[wide].detach(), missing[wide])
            moves[first : first + CHUNK_ROWS] = found[first - wide.start :][:CHUNK_ROWS]
    return moves


def _descend(model: Autoregression, start: Tensor, missing: Tensor) -> Tensor:
    reach, rows = max(model.lags), len(start)
    terms = [(slice(reach - lag, rows - lag), taps) for lag, taps in zip(model.lags, model.filters, strict=True)]
    free = missing.to(start.dtype)
    free[:reach] = 0  # these rows have no equation of their own

    def gradient(z: Tensor, offset: Tensor) -> Tensor:
        noise, total = -offset.expand(rows - reach, -1), torch.zeros_like(z)
        for run, taps in terms:
            noise.addmm_(z[run], taps)
        for run, taps in terms:
            total[run].addmm_(noise, taps.T)
        return total.mul_(free)

    curvature = model.filters.square().sum((0, 2))
    move, slope = torch.zeros_like(start), -gradient(start, model.offset)
    direction = slope / curvature
    size = (slope * direction).sum()
    for _ in range(ROUNDS):
        bend = gradient(direction, torch.zeros_like(model.offset))
        step = (size / direction.flatten().dot(bend.flatten())).nan_to_num(0, 0, 0)
        move.addcmul_(direction, step)
        slope.addcmul_(bend, step, value=-1)
        scaled = slope / curvature
        previous, size = size, slope.flatten().dot(scaled.flatten())
        direction = scaled.addcmul_(direction, (size / previous).nan_to_num(0, 0, 0))
    return move
