"""The lag features of chosen rows of a long record, in a form that is far smaller than they are."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from mts_torch.sensor.arrivals import Floats, Rows, Times, union
from mts_torch.sensor.inputs.lag_basis import LagBasis
from mts_torch.sensor.inputs.lag_buffer import LagBuffer, in_steps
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


class LagArchive:
    """Gives any of the chosen rows the windows that a `LagBuffer` would, to the last bit.

    It keeps their own values, and the second sums where their windows begin and end. Neighbouring rows share those, so
    a value takes 12 bytes if every row is chosen, however many windows there are.

    Args:
        chosen: Places in `rows`, in order.
    """

    def __init__(self, basis: LagBasis, rows: ScreenedRows, chosen: Rows) -> None:
        tags = rows.values.shape[1]
        self._empty = LagBuffer.empty(basis, 0, tags)
        self._cells, self._values = self._empty.cells(rows.times[chosen]), rows.values[chosen]
        self._knots = self._cells[:0]
        for lag in basis.lags:
            self._knots = union([self._knots, self._cells - lag])
        self._sums = np.empty((len(self._knots), tags), np.int64)
        step = max(SUMMED_VALUES // len(rows.times), 1)
        for columns in (slice(first, first + step) for first in range(0, tags, step)):
            self._sums[:, columns] = _buffer(basis, rows, rows.values[:, columns]).second_sums(self._knots)

    def lag_features(self, items: Rows) -> Floats:
        """(items, windows, tags), in standard deviations. `items` are places among the chosen rows."""
        knots = self._cells[items, None] - self._empty.basis.lags
        return self._empty.windows(self._values[items], self._sums[self._knots.searchsorted(knots)])


def _buffer(basis: LagBasis, rows: ScreenedRows, values: NDArray[np.int32]) -> LagBuffer:
    return LagBuffer(basis, FOREVER, rows.times, values, np.zeros(values.shape, bool), rows.phase)
