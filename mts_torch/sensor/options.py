"""Checks of a soft sensor's options."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mts_torch.errors import InputError
from mts_torch.numerics.checks import is_factory
from mts_torch.records.clock import Duration, Time, to_duration

METHODS = ("auto", "fuzzy", "lssvm", "ensemble", "modes")
MODELS = (*METHODS, "gru", "tcn")
OWN_MEMBERS = ("lab results alone", "linear", "nonlinear", "profile")
LONGEST_DELAY = 3653 * 86_400 * 10**9
SIGNS = {"+": 1, "-": -1, 1: 1, -1: -1}


def duration_text(duration: Duration) -> str:
    """A checked duration in a form that JSON can hold."""
    nanoseconds = to_duration(duration)
    if nanoseconds > LONGEST_DELAY:
        raise InputError(f"A duration of {duration} is over ten years. Check its unit.")
    return duration if isinstance(duration, str) else f"{nanoseconds}ns"


def optional_duration(option: str, duration: Duration | None) -> str | None:
    """The same for an option that may be left out, which an error names."""
    try:
        return None if duration is None else duration_text(duration)
    except InputError as error:
        raise InputError(f"{option}: {error}") from error


def networks(value: Any) -> dict[str, Callable[[int], Any]]:
    """The factories by name. The user's own "gru" or "tcn" takes the place of ours."""
    if not (value is None or isinstance(value, Mapping) or value == []):
        raise InputError(f"networks is {value!r}. Give a factory for each name, such as {{'mine': MyNetwork}}.")
    for name, factory in (value or {}).items():
        if not isinstance(name, str) or not name.strip() or name in (*METHODS, *OWN_MEMBERS):
            raise InputError(f"A network cannot be named {name!r}. Give it a name that no model or member has.")
        if not is_factory(factory):
            raise InputError(
                f"The network {name!r} is a {type(factory).__name__}. Give a factory: a class or a function that "
                "takes the number of tags and makes the module."
            )
    return dict(value or {})


def names(option: str, value: Sequence[str] | None) -> list[str] | None:
    if value is None or isinstance(value, str):
        return None if value is None else [value]
    if isinstance(value, Mapping) or not hasattr(value, "__iter__"):
        raise InputError(f"{option} is {value!r}. Give a list of tag names.")
    return [str(name) for name in value]


def one_name(option: str, value: Any) -> str | None:
    """A tag's name; None also if the user has said "none"."""
    if value is not None and (isinstance(value, bool) or not isinstance(value, str | int)):
        raise InputError(f"{option} is {value!r}. Give the name of one tag.")
    return None if str(value).lower() == "none" else str(value)


def lab_columns(value: Any) -> list[str] | None:
    """The names; none if the user has said "none"."""
    given = names("lab_columns", value)
    return [] if given is not None and [name.lower() for name in given] == ["none"] else given


def by_tag(option: str, value: Mapping[str, Any] | None, example: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise InputError(f"{option} is {value!r}. Give a value for each tag, such as {example}.")
    return {str(tag): item for tag, item in (value or {}).items()}


def gain_sign(tag: str, sign: Any) -> int:
    if not isinstance(sign, str | int) or sign not in SIGNS:
        raise InputError(f"The gain sign of {tag!r} is {sign!r}. Use + or -.")
    return SIGNS[sign]


def periods(value: Sequence[Sequence[Time]] | None) -> list[list[str]]:
    if not isinstance(value or [], list | tuple) or any(
        not isinstance(p, list | tuple) or len(p) != 2 for p in value or []
    ):
        raise InputError(f"The excluded periods are {value!r}. Give a list of (start, end) pairs.")
    return [[str(time) for time in period] for period in value or []]


def bounds(name: str, value: Sequence[float | None] | None) -> list[float | None]:
    pair = (None, None) if value is None or (isinstance(value, Sequence) and not value) else value
    try:
        low, high = (None if limit is None else float(limit) for limit in pair)
        if (-math.inf if low is None else low) < (math.inf if high is None else high):
            return [None if limit is None or math.isinf(limit) else limit for limit in (low, high)]
    except (TypeError, ValueError):
        pass
    raise InputError(f"The {name} are {value!r}. Give two numbers, the lower first; none leaves a side open.")
