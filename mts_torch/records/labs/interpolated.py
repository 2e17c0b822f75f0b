"""The real lab results in a column that a historian has interpolated between them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mts_torch.records.arrays import Floats, Rows, Times
from mts_torch.records.labs.corners import find_corners, heights, rounding_step, straight_share
from mts_torch.records.labs.series import ENOUGH, FEWEST, SLOWER_THAN_SENSORS, beginnings, is_noisy, usable_rows

SHARP = 8  # rounding steps; the corners of lines fitted to a smooth curve stand 2 to 4 steps high


@dataclass
class Lines:
    """A series with no missing values as straight lines between corners."""

    times: Times
    x: Floats
    y: Floats
    step: float
    corners: Rows

    @classmethod
    def through(cls, times: Times, values: Floats, by_row: bool, step: float | None = None) -> "Lines":
        x = np.arange(len(times), dtype=float) if by_row else (times - times[0]) / 1e9
        step = step or rounding_step(values)
        return cls(times, x, values, step, find_corners(x, values, step))

    @property
    def sloped(self) -> NDArray[np.bool_]:
        return np.abs(np.diff(self.y[self.corners])) > self.step / 2

    def are_interpolated(self, surely_lab: bool) -> bool:
        """Whether the lines are too straight for noise and their corners too sharp for a smooth signal.

        Args:
            surely_lab: Most inputs are instruments, so it takes more to call one interpolated than a lab's column.
        """
        sizes = np.diff(self.corners)
        if len(sizes) < FEWEST or (sizes - 1)[self.sloped].sum() < 0.25 * sizes[self.sloped | (sizes == 1)].sum():
            return False
        if np.count_nonzero(self.sloped & (sizes > 1)) < 0.25 * len(sizes):
            return False
        moves, bends = np.diff(self.y), heights(self.x[self.corners], self.y[self.corners])
        rises, falls = (np.logical_or.reduceat(way, self.corners[:-1]) for way in (moves > 0, moves < 0))
        if np.mean(rises & falls) > 0.1:  # noise turns back; lines do not
            return False
        # Coarsely rounded lines are staircases. Unlike the pieces of a curve, they zigzag and do not bow.
        zigzag = np.mean(bends[1:] * bends[:-1] < 0)
        return self.are_sharp() or bool(
            len(sizes) >= 20
            and np.median(sizes) >= 4
            and np.ptp(self.y) >= SHARP * self.step
            and np.median(np.abs(np.diff(self.y[self.corners]))) >= 1.5 * self.step
            and zigzag >= 0.55
            and zigzag + straight_share(self.x, self.y, self.corners, self.step) >= (1.3 if surely_lab else 1.5)
        )

    def are_sharp(self) -> bool:
        return bool(np.median(np.abs(heights(self.x[self.corners], self.y[self.corners]))) >= SHARP * self.step)

    def are_like_a_lab(self) -> bool:
        """Whether they are not a set point's ramps, a counter, a test wave or a tag's compressed archive.

        An archive keeps a point whenever the signal turns; a lab keeps to a schedule, or at least is slow.
        """
        sizes, levels, sloped = np.diff(self.corners), self.y[self.corners], self.sloped
        rises = np.diff(levels)[sloped] > 0
        waits = np.diff(self.times[self.results()[0]])
        usual = np.median(waits) if len(waits) else 0
        return bool(
            np.count_nonzero(sloped[1:] & sloped[:-1]) >= 0.4 * np.count_nonzero(sloped)
            and 0.15 <= rises.mean() <= 0.85
            and 0.15 <= rises[sizes[sloped] > 1].mean() <= 0.85
            and len(np.unique(np.rint(levels[1:-1] / self.step))) > 4
            and len(waits) > 0
            and (
                np.mean((waits >= usual / 2) & (waits <= 2 * usual)) >= 0.8
                or (usual >= SLOWER_THAN_SENSORS and self.are_sharp())
            )
        )

    def results(
        self, blank_ends: tuple[bool, bool] = (False, False), *, regular_ends: bool = True
    ) -> tuple[Rows, Floats]:
        """The rows and values of the corners that are results, and not where the export or a gap cut a line.

        Args:
            blank_ends: Whether the column is empty before and after its lines, which then end at results.
            regular_ends: An end counts too if it keeps to the exact beat of all other corners.
        """
        corners, values = self.corners, self.y[self.corners]
        sizes, keep = np.diff(corners), np.ones(len(corners), bool)
        pairs = np.flatnonzero((sizes[1:-1] == 1) & (sizes[:-2] > 1) & (sizes[2:] > 1)) + 1
        slopes = np.diff(values) / np.diff(self.x[corners])
        with np.errstate(divide="ignore", invalid="ignore"):
            share = (slopes[pairs] - slopes[pairs + 1]) / (slopes[pairs - 1] - slopes[pairs + 1])
        between = (share > 0) & (share < 1)
        if between.sum() >= 0.2 * len(corners) and between.mean() > 0.8:  # samples taken between two rows
            pairs, share = pairs[between], share[between]
            values[pairs + 1] = values[pairs] + slopes[pairs - 1] * share * np.diff(self.x[corners])[pairs]
            keep[pairs] = False
        steps = np.diff(self.times)
        gaps = np.flatnonzero((steps > 5 * np.median(steps)) & (np.median(sizes) > 1))
        keep &= ~(
            np.isin(corners, gaps) & np.append(False, sizes > 1)
            | np.isin(corners, gaps + 1) & np.append(sizes > 1, False)
        )
        regular = regular_ends and sizes[1:-1].min() == sizes[1:-1].max()
        for end in (0, -1):
            on_the_beat = keep[end] and regular and sizes[end] == sizes[1]
            keep[end] = self.sloped[end] and (blank_ends[end] or on_the_beat)
        return corners[keep], values[keep]


def _first_lines(times: Times, values: Floats, by_row: bool) -> Lines | None:
    lines = None
    for first_times, first_values in beginnings(times, values):
        if np.ptp(first_values) > 0:
            lines = Lines.through(first_times, first_values, by_row)
            if len(lines.corners) >= ENOUGH:
                break
    return lines


class Interpolation(NamedTuple):
    """The rows and values of a column's results, its last digit, and whether its lines are straight over rows."""

    rows: Rows
    values: Floats
    step: float
    by_row: bool


def interpolated_results(times: Times, values: Floats, *, surely_lab: bool) -> Interpolation | None:
    """The rows and values of the results, if the channel is interpolated between them.

    Args:
        surely_lab: The channel is known to be a lab's, so it need not be told from a set point.
    """
    if is_noisy(values):
        return None
    steps = np.diff(times[:4096])
    for by_row in (False, True) if len(steps) and steps.min() < steps.max() else (False,):
        first = _first_lines(times, values, by_row)
        if first and first.are_interpolated(surely_lab) and (surely_lab or first.are_like_a_lab()):
            usable = usable_rows(times, values)
            lines = Lines.through(times[usable], values[usable], by_row)
            rows, results = lines.results((bool(np.isnan(values[0])), bool(np.isnan(values[-1]))))
            return Interpolation(usable[rows], results, lines.step, by_row)
    return None


def pace(times: Times, values: Floats) -> tuple[float, bool]:
    """The mean time between a channel's first turns or steps, and whether it is interpolated between them."""
    if is_noisy(values):
        return float(np.median(np.diff(times[:256]))), False
    lines = _first_lines(times, values, by_row=False)
    if lines is None or not lines.sloped.any():
        return np.inf, False
    return np.ptp(lines.times) / np.count_nonzero(lines.sloped), lines.are_interpolated(surely_lab=True)


def filled_rows(times: Times, values: Floats) -> NDArray[np.bool_]:
    """The rows of a series with no missing values that lie on exact lines drawn across some of its gaps."""
    filled = np.zeros(len(values), bool)
    if len(values) < 2 * FEWEST or (np.diff(times) <= 0).any():
        return filled
    step = rounding_step(values)
    bends = np.abs(heights((times - times[0]) / 1e9, values))
    corners = np.flatnonzero(np.concatenate([[True], bends > step, [True]]))
    if len(corners) < FEWEST or np.median(bends[bends > step]) < 50 * step:
        return filled
    sharp = np.concatenate([[False], bends > SHARP * step, [False]])[corners]
    sizes = np.diff(corners)
    drawn = (sizes > 3) & sharp[1:] & sharp[:-1] & (np.abs(np.diff(values[corners])) > sizes * step)
    filled[:-1] = np.repeat(drawn, sizes)
    filled[corners] = False
    return filled
