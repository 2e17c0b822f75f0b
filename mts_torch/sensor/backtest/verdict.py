"""Whether the sensor's errors are smaller than its rivals', on the same lab results."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mts_torch.sensor.arrivals import Floats
from mts_torch.sensor.backtest.baselines import INFERENTIAL, NAMES, SENSOR_FREE
from mts_torch.sensor.backtest.members import PREFIX

BETTER, NOT_PROVEN, WORSE = "better", "not proven", "worse"
FEWEST_RESULTS = 10
TAIL = 0.05  # on each side of an interval
BLOCK_COUNTS, FEWEST_BLOCKS = (6, 12, 24), 3


@dataclass(frozen=True)
class Contest:
    """The sensor's RMSE as a ratio to that of the best of some rivals.

    Attributes:
        rival, results, rmse: The best rival, on how many results it was compared, and its error; NaN with none.
        ratio: None if the rival has no error.
        low, high: The ratio's 90% interval; None with too few results.
        outcome: "better" if the interval lies below 1, "worse" if above, else "not proven".
    """

    rival: str
    results: int
    rmse: float
    ratio: float | None
    low: float | None
    high: float | None
    outcome: str


@dataclass(frozen=True)
class Judgement:
    """The verdict of a backtest.

    Attributes:
        outcome: "better" than every rival, "worse" than any, or else "not proven".
        results, rmse: How many results it rests on, and the sensor's error on them.
        inferential: Against the plant's own, on the results for which that had a value; None if none is named.
        baselines, members: The RMSE of each baseline and of each member, on all those results.
    """

    outcome: str
    results: int
    rmse: float
    linear: Contest
    sensor_free: Contest
    inferential: Contest | None
    baselines: dict[str, float]
    members: dict[str, float]

    @property
    def contests(self) -> list[Contest]:
        return [own for own in (self.inferential, self.linear, self.sensor_free) if own is not None]


def judge(comparison: pd.DataFrame, column: str = "estimate") -> Judgement | None:
    """The verdict on one column of a table that has `lab` and the rivals too, in time order; None if it is empty."""
    if comparison.empty:
        return None
    groups = [["linear"], list(SENSOR_FREE), *([[INFERENTIAL]] if INFERENTIAL in comparison else [])]

    def against(rivals: list[str]) -> Contest:
        errors = comparison[[column, *rivals]].sub(comparison["lab"], axis=0).dropna()
        return contest(errors[column].to_numpy(), {own: errors[own].to_numpy() for own in rivals}, chances=len(groups))

    contests = [against(rivals) for rivals in groups]
    outcomes = {own.outcome for own in contests}
    return Judgement(
        outcome=WORSE if WORSE in outcomes else BETTER if outcomes == {BETTER} else NOT_PROVEN,
        results=len(comparison),
        rmse=root_mean_square((comparison[column] - comparison["lab"]).to_numpy()),
        linear=contests[0],
        sensor_free=contests[1],
        inferential=contests[2] if INFERENTIAL in comparison else None,
        baselines=estimator_errors(comparison, NAMES),
        members=member_errors(comparison),
    )


def estimator_errors(comparison: pd.DataFrame, columns: Iterable[str]) -> dict[str, float]:
    """The RMSE of those of the columns that have an estimate for every result, so that all are on the same ones."""
    errors = {name: (comparison[name] - comparison["lab"]).to_numpy() for name in columns if name in comparison}
    return {name: root_mean_square(own) for name, own in errors.items() if len(own) and not np.isnan(own).any()}


def member_errors(comparison: pd.DataFrame) -> dict[str, float]:
    """The same for the members, by their names."""
    errors = estimator_errors(comparison, [name for name in comparison if name.startswith(PREFIX)])
    return {name.removeprefix(PREFIX): rmse for name, rmse in errors.items()}


def root_mean_square(errors: Floats) -> float:
    return float(np.sqrt(np.square(errors).mean()))


def contest(errors: Floats, rivals: Mapping[str, Floats], *, chances: int = 1) -> Contest:
    """Compare errors in time order with those of the best rival, allowing for its having been picked on them.

    The ratio to the truly best rival is the largest of the ratios. So it is under a bound only if each one is, and
    over a bound if any one is: each rival is then a chance of a false alarm, and they share the lower tail.

    Args:
        chances: How many contests could give the verdict "worse".
    """
    if not len(errors):
        return Contest(next(iter(rivals)), 0, math.nan, None, None, None, NOT_PROVEN)
    best = min(rivals, key=lambda name: root_mean_square(rivals[name]))
    rmse = root_mean_square(rivals[best])
    ratio = root_mean_square(errors) / rmse if rmse else None
    if len(errors) < FEWEST_RESULTS:
        return Contest(best, len(errors), rmse, ratio, None, None, NOT_PROVEN)
    if ratio is None:
        return Contest(best, len(errors), rmse, None, None, None, WORSE if errors.any() else NOT_PROVEN)
    intervals = [ratio_interval(errors, own, TAIL / (chances * len(rivals))) for own in rivals.values()]
    low, high = np.max(intervals, axis=0).tolist()
    return Contest(best, len(errors), rmse, ratio, low, high, BETTER if high < 1 else WORSE if low > 1 else NOT_PROVEN)


def ratio_interval(errors: Floats, others: Floats, lower_tail: float = TAIL) -> tuple[float, float]:
    """A 90% interval for RMS(errors) / RMS(others), which are paired and in time order.

    It is a jackknife of the ratio's logarithm that leaves out a block of consecutive results at a time. Long blocks
    keep correlated errors together, one outlier widens the interval by all that it adds, and Student's t allows for
    the few blocks. Of several block lengths, the one that shows the most doubt counts.
    """
    squares = np.square([errors, others])
    squares = squares / (squares.mean() or 1) + 1e-12
    centre, below, above = _log_ratio(squares.sum(1)), 0.0, 0.0
    most = max(int(len(errors) / max(_memory(errors), _memory(others))), FEWEST_BLOCKS)
    for count in {min(count, most) for count in BLOCK_COUNTS}:
        sums = np.add.reduceat(squares, np.arange(count) * len(errors) // count, axis=1)
        spread = float(_log_ratio(sums @ (1 - np.eye(count))).std()) * math.sqrt(count - 1)
        below = max(below, spread * _student_quantile(lower_tail, count - 1))
        above = max(above, spread * _student_quantile(TAIL, count - 1))
    return math.exp(centre - below), math.exp(centre + above)


def _memory(errors: Floats) -> float:
    """How many results in a row count as one, if each error carries on the last. Few results understate the carry."""
    carry = float(errors[1:] @ errors[:-1]) / (float(errors @ errors) or 1)
    carry = min(max(carry + (1 + 3 * carry) / len(errors), 0), 0.99)
    return (1 + carry) / (1 - carry)


def _log_ratio(sums: Floats) -> Floats:
    return np.log(sums[0] / sums[1]) / 2


def _student_quantile(tail: float, freedom: int) -> float:
    """The t that is exceeded with probability `tail`. The angle atan(t / sqrt(freedom)) has density cos^(freedom-1)."""
    edges = np.linspace(0, math.pi / 2, 1001)
    mass = (np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1)).cumsum()
    return math.sqrt(freedom) * math.tan(np.interp(1 - 2 * tail, mass / mass[-1], edges[1:]))
