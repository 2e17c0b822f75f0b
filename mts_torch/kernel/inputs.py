"""Checking the targets, times and row numbers that the kernel models take."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mts_torch.errors import InputError
from mts_torch.numerics.checks import as_rows, as_table, check_no_infinity, complete_rows
from mts_torch.numerics.module import FittedModule


def as_training(model: FittedModule, x: Any, y: Any) -> tuple[Tensor, Tensor, bool, Tensor]:
    """x, y as (rows, outputs), whether y came as (rows,), and which rows have all inputs and some target."""
    x, y = as_table(model, x), model.as_tensor(y)
    flat = y.ndim < 2
    y = _as_targets(model, y, len(x), 1 if flat else max(y.shape[1], 1))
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
    return x, _as_targets(model, y, len(x), outputs)


def _as_targets(model: FittedModule, y: Any, rows: int, outputs: int) -> Tensor:
    """y as (rows, outputs). A dimension of length 1 may be left out."""
    if y is None:
        raise InputError("x came without y. Give the targets too.")
    y = model.as_tensor(y).detach()
    if y.shape != (rows, outputs) and not (y.ndim < 2 and y.numel() == rows * outputs and 1 in (rows, outputs)):
        shape = f"({rows},)" if outputs == 1 else f"({rows}, {outputs})"
        raise InputError(f"y has shape {tuple(y.shape)}. Give {shape}: a row for each row of x.")
    y = y.reshape(rows, outputs)
    check_no_infinity(y, "y")
    return y


def as_times(model: FittedModule, times: Any, rows: int) -> Tensor:
    """Times as (rows, 1); one time serves for all rows. Datetimes of any resolution become nanoseconds."""
    if not isinstance(times, Tensor) and np.asarray(times).dtype.kind in "MO":
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # that zoned times become UTC
                times = (np.asarray(times, "datetime64[ns]") - np.datetime64(0, "ns")) / np.timedelta64(1, "ns")
        except (TypeError, ValueError) as error:
            raise InputError(f"times must be numbers or datetimes: {error}") from error
    times = model.as_tensor(times).detach().reshape(-1, 1)
    if len(times) not in (1, rows) or not times.isfinite().all():
        raise InputError(f"times has {int(times.isfinite().sum())} valid values. Give one for each of {rows} rows.")
    return times.expand(rows, 1)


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
