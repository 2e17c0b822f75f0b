"""Plain counts and errors from a backtest's tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mts_torch.sensor.arrivals import Flags
from mts_torch.sensor.backtest.baselines import INFERENTIAL, NAMES
from mts_torch.sensor.backtest.verdict import member_errors, root_mean_square
from mts_torch.sensor.periods import time_shares

STATUSES = ("good", "uncertain", "bad")
WARNING_PROBABILITY = 0.2
MOST_REASONS = 8
NO_ALARM, OUTSIDE = "off spec with no alarm", "outside the interval"


def error_scores(comparison: pd.DataFrame) -> dict[str, Any]:
    """The RMSE of the sensor, the baselines and the members on all scored results, and on those not held back."""
    believed = comparison[~comparison["held_back"]]
    return {
        "results": len(comparison),
        "rmse": _rmse(comparison),
        "coverage": coverage(comparison),
        "baselines": {name: _rmse(comparison, name) for name in NAMES},
        "member_errors": member_errors(comparison),
        "held_back": len(comparison) - len(believed),
        "rmse_without_held_back": _rmse(believed),
        "baselines_without_held_back": {name: _rmse(believed, name) for name in NAMES},
        "member_errors_without_held_back": member_errors(believed),
    }


def interval_scores(comparison: pd.DataFrame) -> dict[str, Any]:
    """How many results fell below and above the interval, and its usual half-width."""
    lab, lower, upper = comparison["lab"], comparison["lower"], comparison["upper"]
    return {"below": (lab < lower).sum(), "above": (lab > upper).sum(), "half_width": (upper - lower).median() / 2}


def alarms(comparison: pd.DataFrame, spec: Sequence[float | None]) -> pd.DataFrame:
    """caught, missed and false_alarms, by estimator. An alarm is an estimate beyond the limit that the result broke.

    The row "warning" is the sensor's too, with the alarm raised from an `off_spec` of WARNING_PROBABILITY.
    """
    low, high = _ends(spec)
    estimate, broken = comparison["estimate"], side(comparison["lab"], spec)
    nearer = np.where(high - estimate < estimate - low, 1, -1)
    raised = {"estimate": side(estimate, spec), "warning": (comparison["off_spec"] >= WARNING_PROBABILITY) * nearer}
    raised |= {name: side(comparison[name], spec) for name in (*NAMES, INFERENTIAL) if name in comparison}
    # A baseline that could not be worked out for a result has not missed it.
    due = {name: broken.where(comparison[name].notna(), 0) for name in NAMES if name in comparison}
    counts = {
        name: [
            ((broken != 0) & (own == broken)).sum(),
            *(((one != 0) & (own != broken)).sum() for one in (due.get(name, broken), own)),
        ]
        for name, own in raised.items()
    }
    return pd.DataFrame.from_dict(counts, orient="index", columns=["caught", "missed", "false_alarms"])


def side(values: pd.Series, spec: Sequence[float | None] | None) -> pd.Series:
    """1 above the specification, -1 below it, else 0."""
    low, high = _ends(spec)
    return (values > high).astype(int) - (values < low)


def miss_kinds(comparison: pd.DataFrame, spec: Sequence[float | None] | None) -> NDArray[np.str_]:
    """For each result NO_ALARM, or else OUTSIDE, or else ""."""
    lab, broken = comparison["lab"], side(comparison["lab"], spec)
    unalarmed = (broken != 0) & (side(comparison["estimate"], spec) != broken)
    return np.select([unalarmed, ~lab.between(comparison["lower"], comparison["upper"])], [NO_ALARM, OUTSIDE], "")


def misses(comparison: pd.DataFrame, spec: Sequence[float | None] | None) -> pd.DataFrame:
    """The results that have a `miss`: first those without an alarm, and within each kind the largest errors first."""
    rows = comparison[["lab", "estimate", "lower", "upper", "status"]].assign(miss=miss_kinds(comparison, spec))
    rows = rows[rows["miss"] != ""]
    return rows.iloc[np.lexsort((-(rows["lab"] - rows["estimate"]).abs(), rows["miss"] != NO_ALARM))]


def status_scores(periods: pd.DataFrame, judged: pd.DataFrame) -> pd.DataFrame:
    """By status: its share of the time, the results sampled under it, and their rmse and coverage."""
    rows, shares = {}, time_shares(periods)
    for status in STATUSES:
        own = judged[judged["status"] == status]
        rows[status] = (shares.get(status, 0.0), len(own), _rmse(own), coverage(own))
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["share", "results", "rmse", "coverage"])
    return table.astype({"rmse": float, "coverage": float})


def troubles(periods: pd.DataFrame) -> pd.DataFrame:
    """The statuses other than good and their reasons that lasted longest, with their share of the time."""
    reasons = periods["reason"].str.replace(r"(?<=the lab reported )\S+,", "a value", regex=True)  # one cause
    shares = time_shares(periods.assign(reason=reasons), ["status", "reason"]).reset_index()
    return shares[shares["status"] != "good"].head(MOST_REASONS)


def masked_periods(estimates: pd.DataFrame, masked: Flags) -> pd.DataFrame:
    """start, end and first reason of each run of masked rows."""
    starts, ends = np.flatnonzero(np.diff(masked, prepend=False, append=False)).reshape(-1, 2).T
    index, reasons = estimates.index, estimates["reason"].iloc[starts].to_numpy()
    return pd.DataFrame({"start": index[starts], "end": index[ends - 1], "reason": reasons})


def _ends(spec: Sequence[float | None] | None) -> tuple[float, float]:
    low, high = spec or (None, None)
    return -np.inf if low is None else low, np.inf if high is None else high


def _rmse(rows: pd.DataFrame, column: str = "estimate") -> float | None:
    return root_mean_square((rows[column] - rows["lab"]).to_numpy()) if len(rows) else None


def coverage(rows: pd.DataFrame) -> float | None:
    """The share of the results that were inside the interval."""
    return float(rows["lab"].between(rows["lower"], rows["upper"]).mean()) if len(rows) else None
