"""Checking the targets, times and row numbers that the kernel models take."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mts_torch.errors import InputError
from mts_torch.numerics.checks import as_rows, as_table, as_targets, check_no_infinity, complete_rows
from mts_torch.numerics.module import FittedModule


def as_training(model: FittedModule, x: Any, y: Any) -> tuple[Tensor, Tensor, bool, Tensor]:
    """x, y as (rows, outputs), whether y came as (rows,), and which rows have all inputs and some target."""
    x = as_table(model, x)
    y, flat = as_targets(model, y, len(x)), np.ndim(y) < 2
    known = ~y.isnan() & complete_rows(x).unsqueeze(1)
    counts = known.sum(0)
    if counts.min() < 2:
        raise InputError(
            f"Column {int(counts.argmin())} of y has {int(counts.min())} values in rows with no missing input. "
            "Give at least 2."
        )
    return x, y, flat, known.any(1)


def as_labelled(model: FittedModule, x: Any, y: Any, fitted: Tensor, outputs: int) -> tuple[Tensor, Tensor]:
    """New rows for a fitted model, or one row, as (rows, columns) and (rows, outputs). See `as_rows` for `fitted`."""
    x = as_rows(model, x, fitted).detach().reshape(-1, fitted.shape[-1])
    check_no_infinity(x, "x")
    return x, as_targets(model, y, len(x), outputs)


def as_times(model: FittedModule, times: Any, rows: int) -> Tensor:
    """Times as (rows, 1); one time serves for all rows. Datetimes and durations become nanoseconds."""
    kind = "f" if isinstance(times, Tensor) else np.asarray(times).dtype.kind
    if kind == "m":
        times = np.asarray(times) / np.timedelta64(1, "ns")
    elif kind in "MO":
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # that zoned times become UTC
                times = (np.asarray(times, "datetime64[ns]") - np.datetime64(0, "ns")) / np.timedelta64(1, "ns")
        except (TypeError, ValueError) as error:
            raise InputError(f"times must be numbers or datetimes: {error}") from error
    times = model.as_tensor(times).detach().reshape(-1, 1)
    if len(times) not in (1, rows) or not times.isfinite().all():
        raise InputError(f"times has {int(times.isfinite().sum())} valid values. Give one for each of {rows} rows.")
    return times.expand(rows, 1)


def later_times(model: FittedModule, times: Any, rows: int, timed: bool) -> Tensor:
    """The times of new rows, which a model takes if and only if `fit` had some: (rows, 1), or else (rows, 0)."""
    name = type(model).__name__
    if timed and times is None:
        raise InputError(f"This {name} was fitted with times. Give times= for the new rows too.")
    if not timed and times is not None:
        raise InputError(f"This {name} was fitted without times. Leave them out, or fit it again with times=.")
    return as_times(model, times, rows) if timed else torch.empty(rows, 0, dtype=torch.float64, device=model.device)


def as_numbers(model: FittedModule, numbers: Any) -> Tensor:
    """Row numbers, or None for none, as (rows,) in float64, so that a fraction matches no row."""
    return model.as_tensor([] if numbers is None else numbers).flatten()


def without(held: Tensor, numbers: Tensor) -> Tensor:
    """Which of the held row numbers are not among `numbers`. Each of those must be held, and named once."""
    kept = torch.isin(held, numbers, invert=True)
    if len(held) - int(kept.sum()) < len(numbers):
        absent = numbers[torch.isin(numbers, held, invert=True)]
        if len(absent):
            raise InputError(f"Row {absent[0]:g} is not held. Name rows that are in the model's `numbers`.")
        raise InputError("A row is named more than once. Give each row's number once, not a mask.")
    return kept
