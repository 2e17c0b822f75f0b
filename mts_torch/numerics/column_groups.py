"""Splitting a wide table into groups of related columns, so that a method's cost grows only with their number."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mts_torch.numerics.spacing import spaced

MOST_UNGROUPED = 100  # columns
SAMPLE_ROWS = 2000
CLIP = 3.0  # mean absolute deviations
FEWEST_PAIRS = 30
GAPS_A_ROW, GAPPY_GROUP = 9, 32
SMALL_PIECE, SMALL_PIECE_COST = 8, 0.3  # columns; and in correlation


def related_groups(x: Tensor, most: int) -> list[Tensor]:
    """The columns of x, (rows, columns) with NaN for gaps, as groups of at most `most` indices.

    Single-linkage clusters of the correlations are cut until they fit, and then packed together.
    Groups are smaller where gaps are many, since a row costs the cube of its gaps.
    A table of up to MOST_UNGROUPED columns is one group.
    """
    if x.shape[1] <= MOST_UNGROUPED:
        return [torch.arange(x.shape[1], device=x.device)]
    if gaps := float(x[spaced(len(x), SAMPLE_ROWS, x.device)].isnan().double().mean()):
        most = min(most, max(int(GAPS_A_ROW / gaps), GAPPY_GROUP))
    order, links = _linkage_order(_similarities(x.detach()).cpu().numpy())
    return [torch.as_tensor(np.sort(group), device=x.device) for group in np.split(order, _cuts(links, most))]


def _similarities(x: Tensor) -> Tensor:
    """The mean size of the correlations of values and of their changes.

    Unrelated columns drift together by chance, and a lasting fault parts related ones. Changes show neither.
    """
    rows = spaced(len(x), SAMPLE_ROWS, x.device)
    values = x[rows]
    return _correlations(values).abs_().add_(_correlations(values.diff(dim=0)).abs_()).div_(2)


def _correlations(x: Tensor) -> Tensor:
    """Of clipped values, over the rows that each pair shares, and shrunk where those are few."""
    x = x - x.nanmedian(0).values if len(x) else x
    sizes = x.abs()
    scale = sizes.minimum(CLIP * sizes.nanmean(0)).nanmean(0)  # a median would be 0 for a tag that mostly rests
    z = (x / scale).clamp_(-CLIP, CLIP).float()
    z -= z.nanmean(0)
    z /= z.square().nanmean(0).sqrt()
    seen = (~z.isnan()).float()
    pairs = len(z) if seen.all() else seen.T @ seen
    return (z.nan_to_num_(0, 0, 0).T @ z).div_(pairs + FEWEST_PAIRS)


def _linkage_order(similarities: NDArray[np.float32]) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Prim's order, in which every single-linkage cluster is a run, and each column's link to those before it."""
    count = len(similarities)
    order, links = np.zeros(count, np.intp), np.zeros(count)
    nearest, waiting = np.zeros(count), np.ones(count, bool)
    for place in range(count):
        order[place] = column = nearest.argmax()
        links[place], nearest[column], waiting[column] = nearest[column], -1, False
        np.maximum(nearest, similarities[column], out=nearest, where=waiting)
    return order, links


def _cuts(links: NDArray[np.float64], most: int) -> list[int]:
    """Where the groups after the first start. A cut avoids leaving a few columns without their relatives."""
    ends, runs = [], [(0, len(links))]
    while runs:
        first, end = runs.pop()
        if end - first <= most:
            ends.append(end)
            continue
        places = np.arange(first + 1, end)
        small = np.minimum(places - first, end - places) < SMALL_PIECE
        cut = int(places[(links[places] + SMALL_PIECE_COST * small).argmin()])
        runs += [(cut, end), (first, cut)]
    cuts = [0]
    for start, end in zip([0, *ends], ends, strict=False):
        if end - cuts[-1] > most:
            cuts.append(start)
    return cuts[1:]
