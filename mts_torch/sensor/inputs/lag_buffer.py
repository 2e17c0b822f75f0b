"""The latest screened rows, and their lag features.

A window is a second difference of the twice-summed signal, so it costs the same whatever its width. The sums are
integers that may wrap around: differences stay exact, so a row's windows are the same to the last bit whether
it came alone or in a chunk, and however long the sensor has run.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mts_torch.saved_keys import saved
from mts_torch.sensor.arrivals import Flags, Floats, Rows, Times
from mts_torch.sensor.inputs.carrying import with_columns
from mts_torch.sensor.inputs.lag_basis import LARGEST_VALUE, STEPS_PER_STD, LagBasis
from mts_torch.sensor.inputs.screen import RUNNING, Screened

WHOLE_ROWS = 20_000  # more than `RecentRows` can take back


def in_steps(values: Floats) -> Floats:
    """Screened values as the whole numbers that a buffer keeps."""
    return np.rint(values.clip(-LARGEST_VALUE, LARGEST_VALUE) * STEPS_PER_STD)


class Windows(NamedTuple):
    """All windows but the row's own. Its fields and what it takes are either all arrays or all tensors."""

    whole_steps: Any
    steps: Any
    areas: Any

    @classmethod
    def of(cls, basis: LagBasis) -> "Windows":
        steps = np.diff(basis.lags)[:, None]
        return cls(steps, steps.astype(float), (steps[1:] + steps[:-1]) * (STEPS_PER_STD / 2))

    def __call__(self, second: Any) -> Any:
        """From the second sums at each lag, (rows, lags, tags)."""
        rises = second[:, 1:] - second[:, :-1]
        slopes = (rises - self.whole_steps * rises[:, :1]) / self.steps
        return (slopes[:, 1:] - slopes[:, :-1]) / self.areas


@dataclass
class LagBuffer:
    """The screened rows of the last `keep` nanoseconds, with the sums that give their lag features."""

    basis: LagBasis = saved("lag_basis")
    keep: int = saved("kept_time")
    times: Times = saved("times")
    values: NDArray[np.int32] = saved("values")
    dead: Flags = saved("dead")
    phase: NDArray[np.int8] = saved("phase")

    @classmethod
    def empty(cls, basis: LagBasis, keep: int, tags: int) -> "LagBuffer":
        rows = (np.empty(0, np.int64), np.empty((0, tags), np.int32), np.empty((0, tags), bool), np.empty(0, np.int8))
        return cls(basis, keep, *rows)

    def __post_init__(self) -> None:
        self._windows = Windows.of(self.basis)
        self.trim()

    def trim(self, room: int = 0) -> None:
        """Forget rows that no lab result can need any more, and make room for new ones."""
        first = max(self.times.searchsorted(self.times[-1] - self.keep) - 1, 0) if len(self.times) else 0
        kept = [array[first:] for array in (self.times, self.values, self.dead, self.phase)]
        size, tags = len(kept[0]) + room, self.values.shape[1]
        self._store: list[NDArray[Any]] = [np.empty((size, *array.shape[1:]), array.dtype) for array in kept]
        self._cells = np.empty(size, np.int64)
        self._sums = np.zeros((size, 3, tags), np.int64)  # each row's value, first sum and second sum
        self._write(0, kept)

    def thin(self) -> None:
        """If rows come far faster than the basis's period, keep of the old ones only the last in each period.

        No window changes. Only a result that is later than WHOLE_ROWS rows may get a row up to a period older.
        """
        cells = self._cells[: len(self.times)]
        if len(cells) > 2 * WHOLE_ROWS + np.count_nonzero(np.diff(cells)):
            kept = np.append(np.diff(cells[: 1 - WHOLE_ROWS]) > 0, np.ones(WHOLE_ROWS, bool))
            self.times, self.values, self.dead, self.phase = (own[: len(cells)][kept] for own in self._store)
            self.trim()

    def reserve(self, rows: int) -> None:
        """Make room for so many more rows. That rewrites all the sums, so it leaves room for many such calls."""
        if (held := len(self.times)) + rows > len(self._cells):
            self.trim(room=max(rows, min(held // 8 + 32 * rows, held, 2**16), 256))

    def append(self, rows: Screened) -> int:
        """Add rows; returns the position of the first."""
        self.reserve(len(rows.times))
        start = len(self.times)
        self._write(start, [rows.times, in_steps(rows.values), rows.dead, rows.phase])
        return start

    def with_columns(self, columns: list[int], values: Floats, dead: Flags) -> "LagBuffer":
        """A copy with other contents in some columns, which may follow its own."""
        steps = with_columns(self.values, columns, in_steps(values))
        return replace(self, values=steps, dead=with_columns(self.dead, columns, dead))

    def drop_last(self, rows: int) -> None:
        end = max(len(self.times) - rows, 0)
        self.times, self.values, self.dead, self.phase = (store[:end] for store in self._store)

    def lag_features(self, rows: Rows, shifts: Times | None = None) -> Floats:
        """(rows, windows, tags), in standard deviations. Window 0 is the row itself, or that a dead time before it.

        Args:
            shifts: Each tag's dead time in rows, if any has one.
        """
        earlier = self._windows(self.second_sums(self._cells[rows, None] - self.basis.lags, shifts))
        own = self.values[rows] if shifts is None else np.take_along_axis(self.values, self.sources(rows, shifts), 0)
        return np.concatenate([own[:, None] / STEPS_PER_STD, earlier], axis=1)

    def moved_while_dead(self, rows: Rows, shifts: Times | None) -> Floats | None:
        """How far each tag has moved from the reading that a window holds for it, because it was dead at that lag.

        In standard deviations, (rows, windows, tags); 0 for the other windows, and None if there is no such window.
        """
        cells = self._cells[rows]
        reach = slice(self._latest(cells.min(keepdims=True) - self.basis.rows).item(), rows.max() + 1)
        if not self.dead[reach].any():
            return None
        tags = np.flatnonzero(self.dead[reach].any(0))
        lags = self.basis.lags[:-1, None] + (0 if shifts is None else shifts[tags])
        past = np.minimum(self._latest(cells[:, None, None] - lags), rows[:, None, None])
        values, held = self.values[past, tags] / STEPS_PER_STD, self.dead[past, tags] & (self.phase[past] == RUNNING)
        moves = np.zeros((len(rows), self.basis.window_count, self.values.shape[1]))
        moves[:, :, tags] = (values[:, :1] - values) * held
        return moves

    def sources(self, rows: Rows, shifts: Times) -> Rows:
        """For each row and tag, the latest row a dead time before it. The first stands in for those before it."""
        return np.where(shifts > 0, self._latest(self._cells[rows, None] - shifts), rows[:, None])

    def second_sums(self, knots: Times, shifts: Times | None = None) -> Times:
        """The twice-summed signal at some cells, or each tag's a dead time before them, (..., tags)."""
        cells = knots[..., None] if shifts is None else knots[..., None] - shifts
        source = self._latest(cells)
        ahead, (value, first, second) = cells - self._cells[source], self._sums.swapaxes(0, 1)
        at = source[..., 0] if shifts is None else (source, np.arange(len(shifts)))
        if np.count_nonzero(ahead):  # a knot falls between rows
            return second[at] + ahead * first[at] + (ahead * (ahead + 1) // 2) * value[at]
        return second[at]

    def _latest(self, cells: Times) -> Rows:
        return np.maximum(self._cells[: len(self.times)].searchsorted(cells, "right") - 1, 0)

    def _write(self, start: int, arrays: list[NDArray[Any]]) -> None:
        end = start + len(arrays[0])
        for store, array in zip(self._store, arrays, strict=True):
            store[start:end] = array
        self.times, self.values, self.dead, self.phase = (store[:end] for store in self._store)
        self._cells[start:end] = self.basis.cells(arrays[0])
        self._sums[start:end, 0] = arrays[1]
        cells, sums = self._cells[max(start - 1, 0) : end, None], self._sums[max(start - 1, 0) : end]
        lasted, value = cells[1:] - cells[:-1], sums[:-1, 0]
        regular = not np.count_nonzero(lasted - 1)
        sums[1:, 1] = sums[:1, 1] + (value if regular else lasted * value).cumsum(0)
        gains = sums[1:, 1] if regular else lasted * sums[:-1, 1] + (lasted * (lasted + 1) // 2) * value
        sums[1:, 2] = sums[:1, 2] + gains.cumsum(0)
