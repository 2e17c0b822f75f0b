"""Checks of arguments and tables, with messages that name the cause."""

from collections.abc import Collection
from numbers import Integral
from typing import Any

from torch import Tensor

from mts_torch.errors import InputError


def check_count(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise InputError(f"{name} must be a whole number of 1 or more, not {value!r}.")
    return int(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return value


def check_tables(x: Tensor, y: Tensor) -> None:
    """x is (rows, columns) and y is (rows,) or (rows, outputs); NaN marks gaps, and every column has a value."""
    if x.ndim != 2 or 0 in x.shape:
        raise InputError(f"x has shape {tuple(x.shape)}. Give (rows, columns), with at least one of each.")
    if y.ndim not in (1, 2) or len(y) != len(x) or 0 in y.shape:
        raise InputError(
            f"y has shape {tuple(y.shape)}, but x has {len(x)} rows. "
            f"Give ({len(x)},) or ({len(x)}, outputs), with NaN where y was not sampled."
        )
    for name, table in (("x", x), ("y", y.reshape(len(y), -1))):
        _refuse(table.isinf().any(0), name, "holds an infinite value. Mark it as missing with NaN")
        _refuse(table.isnan().all(0), name, "is never sampled: it is NaN on every row. Drop it, or add its samples")


def check_fill(values: Tensor, variance: Tensor, y: Tensor) -> None:
    """A caller's fill is shaped like y and complete."""
    if values.shape != y.shape or variance.shape != y.shape:
        shapes = f"{tuple(values.shape)} and {tuple(variance.shape)}"
        raise InputError(f"The fill's values and variance have shapes {shapes}. Shape both like y, {tuple(y.shape)}.")
    if not (values.isfinite() & variance.isfinite() & (variance >= 0)).all():
        raise InputError("The fill has gaps, or a negative variance. Give a finite value and variance for every row.")


def _refuse(bad_columns: Tensor, name: str, fault: str) -> None:
    if bad_columns.any():
        raise InputError(f"Column {int(bad_columns.nonzero()[0])} of {name} {fault}.")
