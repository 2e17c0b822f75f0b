"""Checks of the options and tables that users pass to a method."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from mts_torch.errors import InputError
from mts_torch.numerics.module import FittedModule


def check_recipe(recipe: str, known: Collection[str]) -> None:
    if recipe not in known:
        raise InputError(f"There is no recipe {recipe!r}. Use one of: {', '.join(known)}.")


def check_count(**options: Any) -> None:
    """Each option must be None or a whole number from 1."""
    for name, value in options.items():
        if value is not None and not (isinstance(value, Integral) and int(value) > 0):
            raise InputError(f"{name} is {value!r}. Give a whole number of at least 1.")


def check_positive(**options: Any) -> None:
    """Each option must be None or a finite number above 0."""
    for name, value in options.items():
        if value is not None and not (isinstance(value, Real) and 0 < float(value) < torch.inf):
            raise InputError(f"{name} is {value!r}. Give a finite number above 0.")


def check_no_infinity(values: Tensor, name: str) -> None:
    """Values are (rows, columns)."""
    if values.isinf().any():
        row, column = values.isinf().nonzero()[0].tolist()
        raise InputError(f"{name} is infinite in row {row}, column {column}. Write NaN for a value that is missing.")


def as_table(model: FittedModule, x: Any) -> Tensor:
    """Training rows as (rows, columns) in float64, cut off from any graph."""
    x = model.as_tensor(x).detach()
    if x.ndim != 2 or not x.numel():
        raise InputError(f"x has shape {tuple(x.shape)}. Give (rows, columns), with at least one of each.")
    check_no_infinity(x, "x")
    return x


def as_rows(model: FittedModule, x: Any, fitted: Tensor) -> Tensor:
    """Rows for a fitted model, (..., columns). The last dimension of `fitted` is the columns, or 0 before `fit`."""
    columns = fitted.shape[-1]
    if not columns:
        raise InputError(f"This {type(model).__name__} is not fitted. Call fit first.")
    x = model.as_tensor(x)
    if x.shape[-1:] != (columns,):
        raise InputError(f"x has shape {tuple(x.shape)}. Give (rows, {columns}): the columns that fit was given.")
    return x


def complete_rows(x: Tensor) -> Tensor:
    """Which rows have no NaN. There must be some."""
    missing = x.isnan()
    complete = ~missing.any(1)
    if not complete.any():
        column = int(missing.sum(0).argmax())
        raise InputError(f"Every row of x has a missing value, most often in column {column}. Fill or drop it.")
    return complete
