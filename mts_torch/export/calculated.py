"""Calculated inputs in the exports: as tensor code, and as Structured Text."""

import math
from collections.abc import Callable, Mapping
from functools import reduce

import torch
from torch import Tensor

from mts_torch.sensor.config import FittedConfig

LARGEST, LARGEST_EXPONENT = "1.0E300", "709.0"
_TEXTS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "positive": "{}",
    "abs": "ABS({})",
    "sqrt": "SQRT({})",
    "exp": "EXP({})",
    "log": "LN({})",
    "log10": "LOG({})",
    "minimum": "MIN({}, {})",
    "maximum": "MAX({}, {})",
}
# A controller may stop on an undefined operation, so none is tried.
_GUARDS = {
    "divide": "ABS({1}) > 0.0",
    "sqrt": "{} >= 0.0",
    "exp": "{} < " + LARGEST_EXPONENT,
    "log": "{} > 0.0",
    "log10": "{} > 0.0",
}


def watched_history(config: FittedConfig, history: Tensor) -> Tensor:
    """From the columns of `config.measured` to those of `config.tags`, in the last dimension."""
    if config.measured == config.tags:
        return history
    readings = {tag: history[..., column] for column, tag in enumerate(config.measured)}
    return torch.stack(config.calculations.evaluate(config.tags, readings, _on_tensors), -1)


def _on_tensors(operation: str, *operands: Tensor | float) -> Tensor:
    """NaN unless the result and the operands are finite."""
    tensors = [own for own in operands if isinstance(own, Tensor)]

    def exact(value: Tensor | float) -> Tensor:  # `torch.onnx.export` would round a Python number to float32
        return value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64, device="cpu")

    if operation == "log10":
        result = tensors[0].log() / exact(math.log(10))
    else:
        result = getattr(torch, operation)(*map(exact, operands))
    finite = reduce(torch.logical_and, (own.abs() < exact(math.inf) for own in (result, *tensors)))
    return torch.where(finite, result, exact(math.nan))


class Statements:
    """Structured Text that calculates some inputs. Each has a variable, and a flag NAME_ok for whether it has a value.

    Args:
        variables: Of the measured tags.
        number, comment: They write a number and a comment.
    """

    def __init__(
        self,
        config: FittedConfig,
        tags: list[str],
        variables: Mapping[str, str],
        number: Callable[[float], str],
        comment: Callable[[str], str],
    ) -> None:
        self.variables, self._number = dict(variables), number
        self.lines, self.numbers, self.flags = list[str](), list[str](), list[str]()
        for count, own in enumerate(config.calculations.behind(tags), 1):
            self._name = self.variables[own.name] = f"c{count}"
            read = {written: self.variables[tag] for written, tag in own.spellings.items()}
            sound = (f"{v}_ok" if f"{v}_ok" in self.flags else f"ABS({v}) < {LARGEST}" for v in read.values())
            self.lines += ["", comment(f"{own.name!r} = {own.text!r}"), f"c{count}_ok := {' AND '.join(sound)};"]
            self.flags.append(f"c{count}_ok")
            result = own.expression.evaluate(read, self._step)
            self.lines.append(f"c{count} := {result};")
            self.numbers.append(f"c{count}")

    def _step(self, operation: str, *operands: str | float) -> str:
        texts = [own if isinstance(own, str) else f"({self._number(own)})" for own in operands]
        value, guard = _power(operands[1]) if operation == "pow" else (_TEXTS[operation], _GUARDS.get(operation, ""))
        result, flag = f"{self._name}_{len(self.numbers) + 1}", f"{self._name}_ok"
        condition = " AND ".join(filter(None, [flag, guard.format(*texts)]))
        otherwise = f" ELSE {flag} := FALSE;" if guard else ""
        self.lines.append(f"IF {condition} THEN {result} := {value.format(*texts)};{otherwise} END_IF;")
        self.numbers.append(result)
        return result


def _power(exponent: str | float) -> tuple[str, str]:
    """The value and the guard. EXPT of a negative base may be undefined, even for a whole exponent."""
    if isinstance(exponent, str) or not exponent.is_integer():
        return "EXPT({}, {})", "{} >= 0.0" if isinstance(exponent, float) and exponent > 0 else "{} > 0.0"
    if 0 <= exponent <= 4:
        return " * ".join(["{0}"] * int(exponent)) or "1.0", ""
    value = "{0} * EXPT(ABS({0}), {1} - 1.0)" if exponent % 2 else "EXPT(ABS({0}), {1})"
    return value, "ABS({}) > 0.0" if exponent < 0 else ""
