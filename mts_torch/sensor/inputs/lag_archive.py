"""The lag features of chosen rows of a long record, in a form that is far smaller than they are."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mts_torch.numerics.chunks import spans
from mts_torch.numerics.nested import map_nested
from mts_torch.sensor.arrivals import Floats, Rows, Times, union
from mts_torch.sensor.inputs.lag_basis import STEPS_PER_STD, LagBasis
from mts_torch.sensor.inputs.lag_buffer import LagBuffer, Windows, in_steps
from mts_torch.sensor.inputs.screen import Screened
from mts_torch.sensor.inputs.statistics import FOREVER

SUMMED_VALUES = 2**18  # at a time


class ScreenedRows:
    """A whole record's rows as the screen left them, in four bytes a value.

    Args:
        times: Of all rows.
        pieces: Those rows, in order.

    Attributes:
        phase, blind: Each row's phase, and whether all its tags are dead.
    """

    def __init__(self, times: Times, tags: int, pieces: Iterable[Screened]) -> None:
        self.times, self.values = times, np.empty((len(times), tags), np.int32)
        self.phase, self.blind = np.empty(len(times), np.int8), np.empty(len(times), bool)
        for piece in pieces:
            rows = times.searchsorted(piece.times)
            self.values[rows], self.phase[rows] = in_steps(piece.values), piece.phase
            self.blind[rows] = piece.dead.all(1)


class LagArchive(NamedTuple):
    """Gives any of the chosen rows the windows that a `LagBuffer` would, to the last bit, where its tensors are.

    It keeps their own values, and the second sums where their windows begin and end. Neighbouring rows share those, so
    a value takes 12 bytes if every row is chosen, however many windows there are.
    """

    cells: Tensor
    values: Tensor
    lags: Tensor
    knots: Tensor
    sums: Tensor
    windows: Windows
    bounds: Tensor

    @classmethod
    def of(
        cls, basis: LagBasis, rows: ScreenedRows, chosen: Rows, bounds: tuple[Floats, Floats], shifts: Times
    ) -> "LagArchive":
        """For the places `chosen` in `rows`, in order. Each tag has its `bounds`, and its dead time in rows."""
        tags, step = rows.values.shape[1], max(SUMMED_VALUES // len(rows.times), 1)
        cells = basis.cells(rows.times[chosen])
        knots = reduce(lambda found, lag: union([found, cells - lag]), basis.lags, cells[:0])
        sums, values = np.empty((len(knots), tags), np.int64), rows.values[chosen]
        for columns in spans(tags, step):
            buffer, own = _buffer(basis, rows, rows.values[:, columns]), shifts[columns]
            sums[:, columns] = buffer.second_sums(knots, own if own.any() else None)
            if own.any():
                values[:, columns] = np.take_along_axis(buffer.values, buffer.sources(chosen, own), 0)
        arrays = cls(cells, values, basis.lags, knots, sums, Windows.of(basis), np.array(bounds))  # type: ignore[arg-type]
        return map_nested(np.ndarray, torch.from_numpy, arrays)

    def lag_features(self, items: Tensor) -> Tensor:
        """(items, windows, tags), in standard deviations. `items` are places among the chosen rows."""
        second = self.sums[torch.searchsorted(self.knots, self.cells[items, None] - self.lags)]
        own = self.values[items, None].double() / STEPS_PER_STD
        return torch.cat([own, self.windows(second)], 1).clamp_(*self.bounds)


def _buffer(basis: LagBasis, rows: ScreenedRows, values: NDArray[np.int32]) -> LagBuffer:
    return LagBuffer(basis, FOREVER, rows.times, values, np.zeros(values.shape, bool), rows.phase)
