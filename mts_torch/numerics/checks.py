"""Checks of the options and tables that users pass to a method."""

from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any, TypeVar

import torch
from torch import Tensor

from mts_torch.errors import InputError
from mts_torch.numerics.derivatives import is_concrete
from mts_torch.numerics.module import FittedModule

Value = TypeVar("Value")


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return value


def check_count(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number of {least} or more, not {value!r}.")
    return int(value)


def check_positive(name: str, value: Any, above: float = 0) -> float:
    if not isinstance(value, Real) or not above < float(value) < torch.inf:
        raise InputError(f"{name} must be a finite number above {above}, not {value!r}.")
    return float(value)


def check_seed(seed: Any) -> int:
    if not isinstance(seed, Integral) or not -(2**63) <= int(seed) < 2**64:
        raise InputError(f"seed must be a whole number that fits in 64 bits, not {seed!r}.")
    return int(seed)


def check_tensors(**given: Any) -> None:
    for name, values in given.items():
        if not isinstance(values, Tensor):
            raise InputError(f"{name} is a {type(values).__name__}, and a layer takes tensors. Use torch.as_tensor.")


def optional(check: Callable[[str, Any], Value], name: str, value: Any) -> Value | None:
    return None if value is None else check(name, value)


def column_names(table: Any) -> list[str] | None:
    """The labels of a DataFrame's columns, or of one of its rows, if they are distinct strings."""
    if not hasattr(table, "axes"):
        return None
    labels = list(table.axes[-1])
    return labels if all(isinstance(label, str) for label in labels) and len(set(labels)) == len(labels) else None


def by_name(table: Any, names: list[str] | None) -> Any:
    """The table's columns in the order of `names`. Without names on both sides, columns go by position."""
    given = column_names(table)
    if names is None or given is None or given == names:
        return table
    if missing := [name for name in names if name not in given]:
        raise InputError(f"There is no column {missing[0]!r}. Give those that the model was fitted on: {names}.")
    return table[names]


def _label(column: int, names: list[str] | None) -> str:
    return f"{column} ({names[column]!r})" if names else str(column)


def check_no_infinity(values: Tensor, name: str, names: list[str] | None = None) -> None:
    """Values are (rows, columns) or (batch, rows, columns). Under vmap or compile they cannot be looked at."""
    if is_concrete(values) and not values.detach().nansum().isfinite() and values.isinf().any():  # a sum copies none
        *table, row, column = values.isinf().nonzero()[0].tolist()
        place = f"row {row}, column {_label(column, names)}" + (f" of table {table[0]}" if table else "")
        raise InputError(f"{name} is infinite in {place}. Write NaN for a value that is missing.")


def as_table(model: FittedModule, x: Any, *, detach: bool = True) -> Tensor:
    """Training rows as (rows, columns) in float64. Whoever lets them be detached must be `not_differentiable`."""
    names, x = column_names(x), model.as_tensor(x)
    if x.ndim > 2:
        raise InputError(
            f"x has shape {tuple(x.shape)}, but {type(model).__name__} takes no batch. Give (rows, columns)."
        )
    if x.ndim != 2 or not x.numel():
        raise InputError(f"x has shape {tuple(x.shape)}. Give (rows, columns), with at least one of each.")
    check_no_infinity(x, "x", names)
    return x.detach() if detach else x


def as_targets(model: FittedModule, y: Any, rows: int, outputs: int | None = None, *, detach: bool = True) -> Tensor:
    """y as (rows, outputs), by default as many as it has. A dimension of length 1 may be left out."""
    if y is None:
        raise InputError("x came without y. Give the targets too.")
    y = model.as_tensor(y)
    known, outputs = outputs, outputs or (1 if y.ndim < 2 else max(y.shape[1], 1))
    if y.shape != (rows, outputs) and not (y.ndim < 2 and y.numel() == rows * outputs and 1 in (rows, outputs)):
        shape = f"({rows},)" if outputs == 1 else f"({rows}, {known or 'outputs'})"
        raise InputError(f"y has shape {tuple(y.shape)}, but x has {rows} rows. Give {shape}, with NaN for gaps.")
    y = y.reshape(rows, outputs)
    check_no_infinity(y, "y")
    return y.detach() if detach else y


def check_sampled(values: Tensor, name: str, names: list[str] | None = None) -> None:
    """Every column of values, (rows, columns) or (batch, rows, columns), must have a sample."""
    empty = values.isnan().all(-2)
    if empty.any():
        *table, first = empty.nonzero()[0].tolist()
        column, name = _label(first, names), name + (f" in table {table[0]}" if table else "")
        raise InputError(f"Column {column} of {name} is never sampled: it is all NaN. Drop it, or add its samples.")


def as_rows(
    model: FittedModule, x: Any, fitted: Tensor, names: list[str] | None = None, *, batch: int | None = None
) -> Tensor:
    """Rows for a fitted model, (..., columns). The last dimension of `fitted` is the columns, or 0 before `fit`.

    For a `batch` of models, more than one table must be one for each.
    """
    columns = fitted.shape[-1]
    if not columns:
        raise InputError(f"This {type(model).__name__} is not fitted. Call fit first.")
    x = model.as_tensor(by_name(x, names))
    if batch is not None and (x.shape[-1:] != (columns,) or (x.ndim > 2 and len(x) != batch)):
        raise InputError(
            f"x has shape {tuple(x.shape)}, but this {type(model).__name__} was fitted to a batch of {batch}. "
            f"Give ({batch}, rows, {columns}), or (rows, {columns}) for every model."
        )
    if x.shape[-1:] != (columns,):
        raise InputError(f"x has shape {tuple(x.shape)}. Give (rows, {columns}): the model has {columns} columns.")
    return x


def as_gappy_rows(model: FittedModule, x: Any, fitted: Tensor, names: list[str] | None) -> Tensor:
    """As `as_rows`, for a method that takes NaN for a gap and has no answer for an infinity."""
    x = as_rows(model, x, fitted, names)
    check_no_infinity(x.reshape(-1, x.shape[-1]), "x", names)
    return x


def complete_rows(x: Tensor) -> Tensor:
    """Which rows have no NaN. There must be some."""
    missing = x.isnan()
    complete = ~missing.any(1)
    if not complete.any():
        column = int(missing.sum(0).argmax())
        raise InputError(f"Every row of x has a missing value, most often in column {column}. Fill or drop it.")
    return complete


def is_factory(value: object) -> bool:
    """Whether it can make a module. One that has been made is callable too."""
    return callable(value) and not isinstance(value, torch.nn.Module)
