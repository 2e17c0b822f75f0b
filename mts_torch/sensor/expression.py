"""Arithmetic on tags, such as `reflux / feed`. It is read into a list of steps, and never run as code."""

import ast
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from simpleeval import InvalidExpression, SimpleEval

from mts_torch.errors import InputError

LONGEST_TEXT = 2000
QUOTING = "Put a tag's name in backticks or quotes if it has more than letters, digits, dots and underscores."

# Operations have the names that NumPy and torch share.
_BINARY = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "pow"}
_UNARY = {ast.USub: "negative", ast.UAdd: "positive"}
_OF_ONE = {"abs": "abs", "sqrt": "sqrt", "exp": "exp", "log": "log", "ln": "log", "log10": "log10"}
_OF_SEVERAL = {"min": "minimum", "max": "maximum"}
_GRAMMAR = f"Write tags and numbers with + - * / ** and the functions {', '.join(_OF_ONE | _OF_SEVERAL)}. {QUOTING}"
_TAG = re.compile(r"""`([^`]+)`|"([^"]+)"|'([^']+)'|(?<![\w.])([^\W\d][\w.]*+)(?!\s*\()""")


@dataclass(frozen=True)
class Earlier:
    """The result of the step at this place."""

    place: int


Operand = str | float | Earlier  # a tag, a number or a result


class Step(NamedTuple):
    operation: str
    operands: tuple[Operand, ...]


class Expression(NamedTuple):
    """The last step gives the value. `tags` are as they were written."""

    tags: list[str]
    steps: list[Step]

    def evaluate(self, values: Mapping[str, Any], apply: Callable[..., Any]) -> Any:
        """Run the steps on the tags' values; `apply` takes an operation's name and its operands."""
        results: list[Any] = []

        def value(operand: Operand) -> Any:
            if isinstance(operand, Earlier):
                return results[operand.place]
            return values[operand] if isinstance(operand, str) else operand

        for operation, operands in self.steps:
            results.append(apply(operation, *map(value, operands)))
        return results[-1]


def on_arrays(operation: str, *operands: Any) -> Any:
    """One step in NumPy. It is NaN unless its result and its operands are finite."""
    with np.errstate(all="ignore"):
        result = getattr(np, operation)(*operands)
    return np.where(reduce(np.logical_and, map(np.isfinite, (result, *operands))), result, np.nan)


def parse_expression(name: str, text: str) -> Expression:
    """Read the expression of the calculated input `name`."""
    if len(text) > LONGEST_TEXT:
        raise InputError(f"The expression of {name!r} has over {LONGEST_TEXT} characters. Calculate it in stages.")
    try:
        return _Reader().read(text)
    except (InvalidExpression, SyntaxError, TypeError, ValueError, OverflowError, RecursionError, MemoryError) as error:
        cause = error if isinstance(error, InputError) else _GRAMMAR
        raise InputError(f"Cannot calculate {name!r} as {text!r}. {cause}") from error


def checked_formulas(formulas: Mapping[str, Any]) -> dict[str, str]:
    """The option `calculated`, as far as it can be checked without data."""
    for name, text in formulas.items():
        if not name.strip() or not isinstance(text, str):
            raise InputError(f"Cannot calculate {name!r} as {text!r}. Give a name and a text, such as r: a / b.")
        parse_expression(name, text)
    return dict(formulas)


class _Reader:
    """Gives simpleeval operators and functions that only note their steps, and nothing else to call or look up."""

    def __init__(self) -> None:
        self._tags: dict[str, str] = {}
        self._steps: list[Step] = []

    def read(self, text: str) -> Expression:
        source = " ".join(_TAG.sub(self._stand_in, text).replace("^", "**").split())
        if "#" in source:  # Python would take the rest for a comment
            raise SyntaxError(source)
        operators = {node: partial(self._step, operation) for node, operation in (_BINARY | _UNARY).items()}
        functions = {name: partial(self._call, name) for name in _OF_ONE | _OF_SEVERAL}
        evaluator = SimpleEval(operators, functions, {alias: tag for tag, alias in self._tags.items()})
        evaluator.nodes = {n: evaluator.nodes[n] for n in (ast.Name, ast.Constant, ast.UnaryOp, ast.BinOp, ast.Call)}
        result = evaluator.eval(source, ast.parse(source, mode="eval").body)
        if not isinstance(result, Earlier) and not isinstance(self._step("positive", result), Earlier):
            raise InputError("It names no tag.")
        return Expression(list(self._tags), self._steps)

    def _stand_in(self, match: re.Match[str]) -> str:
        """A name that Python can read, also for a tag such as `yield`."""
        return f" {self._tags.setdefault(''.join(match.groups('')), f'_{len(self._tags)}')} "

    def _call(self, function: str, *operands: Any) -> Operand:
        if function in _OF_ONE and len(operands) == 1:
            return self._step(_OF_ONE[function], *operands)
        if function in _OF_SEVERAL and len(operands) > 1:
            return reduce(partial(self._step, _OF_SEVERAL[function]), operands)
        raise InputError(f"{function} takes {'one value' if function in _OF_ONE else 'two or more values'}.")

    def _step(self, operation: str, *given: Any) -> Operand:
        """Numbers are floats, so that no power of them takes time or memory."""
        operands = tuple(own if isinstance(own, Earlier) or own in self._tags else _finite(own) for own in given)
        if all(isinstance(own, float) for own in operands):
            return _finite(on_arrays(operation, *operands))
        self._steps.append(Step(operation, operands))
        return Earlier(len(self._steps) - 1)


def _finite(number: Any) -> float:
    if not math.isfinite(number):
        raise InputError("A number in it is too large or undefined.")
    return float(number)
