"""Calculated inputs: expressions of the latest known readings of other tags, their parts."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from mts_torch.saved_keys import saved
from mts_torch.sensor.arrivals import Arrivals, Flags, Floats, Times, row_pieces
from mts_torch.sensor.expression import Expression, on_arrays, parse_expression
from mts_torch.sensor.inputs.carrying import carry, previous
from mts_torch.sensor.inputs.statistics import FOREVER


@dataclass(frozen=True)
class Part:
    """A measured tag that an expression reads.

    Attributes:
        delay: How late it is known.
        frozen: How long it may go without a change.
        centre, spread: What it read in training.
    """

    delay: int = saved("delay")
    frozen: int = saved("frozen_after")
    centre: float = saved("mean")
    spread: float = saved("std")


@dataclass(frozen=True)
class Calculation:
    """One calculated input.

    Attributes:
        spellings: For each name in `text`, the tag or the calculated input that it stands for.
        holds: For each part, those of other calculated inputs in it too, how long a reading stands.
    """

    name: str = saved("name")
    text: str = saved("expression")
    spellings: dict[str, str] = saved("names")
    holds: dict[str, int] = saved("parts_held_for")

    @cached_property
    def expression(self) -> Expression:
        return parse_expression(self.name, self.text)


@dataclass
class PartMemory:
    """What is carried from row to row; arrays are (1, parts)."""

    reading: Floats = saved("last_reading")
    read_at: Times = saved("read_at")
    changed_at: Times = saved("changed_at")

    @classmethod
    def empty(cls, count: int) -> Self:
        return cls(np.full((1, count), np.nan), np.full((1, count), -FOREVER), np.full((1, count), -FOREVER))

    def follow(self, times: Times, raw: Floats) -> tuple[Floats, Times, Times]:
        """Take in rows. Returns each part's latest reading on each, its age, and the time since it changed."""
        now, fresh = times[:, None], np.isfinite(raw)
        reading, read_at = carry(raw, fresh, self.reading), carry(now, fresh, self.read_at)
        changed_at = carry(now, fresh & (reading != previous(reading, self.reading)), self.changed_at)
        self.reading, self.read_at, self.changed_at = reading[-1:], read_at[-1:], changed_at[-1:]
        return reading, now - read_at, now - changed_at


@dataclass(frozen=True)
class Calculations:
    """A sensor's calculated inputs, each after those that it uses. Causal, and one row gives what a batch does."""

    inputs: list[Calculation] = saved("inputs", default_factory=list)
    parts: dict[str, Part] = saved("parts", default_factory=dict)

    @cached_property
    def by_name(self) -> dict[str, Calculation]:
        return {own.name: own for own in self.inputs}

    def measured(self, tags: Iterable[str]) -> list[str]:
        """The measured ones among some tags, and then the other parts of the calculated ones."""
        tags = list(tags)
        parts = [part for tag in tags if tag in self.by_name for part in self.by_name[tag].holds]
        return list(dict.fromkeys([*(tag for tag in tags if tag not in self.by_name), *parts]))

    def measured_delays(self, delays: Mapping[str, int]) -> dict[str, int]:
        """The same with how late each is known, from the tags' own delays."""
        return {tag: delays[tag] if tag in delays else self.parts[tag].delay for tag in self.measured(delays)}

    def behind(self, tags: Iterable[str]) -> list[Calculation]:
        """Those that it takes to have some tags, in order."""
        needed = set(tags)
        for own in reversed(self.inputs):
            needed.update(own.spellings.values() if own.name in needed else ())
        return [own for own in self.inputs if own.name in needed]

    def evaluate(
        self, tags: Iterable[str], readings: Mapping[str, Any], apply: Callable[..., Any] = on_arrays
    ) -> list[Any]:
        """The values of some tags, calculated or not, from simultaneous readings of the measured ones."""
        tags, values = list(tags), dict(readings)
        for own in self.behind(tags):
            values[own.name] = own.expression.evaluate({k: values[tag] for k, tag in own.spellings.items()}, apply)
        return [values[tag] for tag in tags]

    def on_rows(self, memory: PartMemory, times: Times, raw: Floats) -> Floats:
        """(rows, inputs): a value wherever a part has a new reading, and none of them is stale or frozen.

        Args:
            raw: (rows, parts), NaN where a part has no new reading.
        """
        reading, age, standstill = memory.follow(times, raw)
        uses, holds, frozen = self._limits
        lost = ((age[:, None] > holds) | (standstill > frozen)[:, None]) & uses
        values = np.column_stack(self.evaluate(self.by_name, dict(zip(self.parts, reading.T, strict=True))))
        return np.where((np.isfinite(raw) @ uses.T) & ~lost.any(2), values, np.nan)

    def arrivals(self, measured: Mapping[str, Arrivals], memory: PartMemory | None = None) -> dict[str, Arrivals]:
        """Each input on the rows of its parts, from the start of a record or carrying on from `memory`."""
        memory, parts = memory or PartMemory.empty(len(self.parts)), {tag: measured[tag] for tag in self.parts}
        times, values = [np.empty(0, np.int64)], [np.empty((0, len(self.inputs)))]
        for piece, raw, _ in row_pieces(parts, times[0]):
            times.append(piece)
            values.append(self.on_rows(memory, piece, raw))
        clock, table = np.concatenate(times), np.concatenate(values)
        return {name: Arrivals(clock, column) for name, column in zip(self.by_name, table.T, strict=True)}

    def in_hindsight(self, measured: Mapping[str, Arrivals]) -> dict[str, Arrivals]:
        """The same for rows from the midst of a run, where a part may have been frozen since before the first."""
        memory = PartMemory.empty(len(self.parts))
        for column, (tag, part) in enumerate(self.parts.items()):
            if part.frozen < FOREVER and len(values := measured[tag].present().values):
                memory.reading[0, column] = values[0]
        return self.arrivals(measured, memory)

    def catch_up(self, memory: PartMemory, measured: Mapping[str, Arrivals], now: int) -> None:
        """Take in the parts' readings up to `now` that are later than the memory's own."""
        read_at = dict(zip(self.parts, memory.read_at[0].tolist(), strict=True))
        unseen = {tag: measured[tag].between(time + 1, now) for tag, time in read_at.items()}
        for piece, raw, _ in row_pieces(unseen, np.empty(0, np.int64)):
            memory.follow(piece, raw)

    @cached_property
    def _limits(self) -> tuple[Flags, Times, Times]:
        """Which parts each input uses and how long it holds them, (inputs, parts); and when each part is frozen."""
        holds = np.array([[own.holds.get(tag, -1) for tag in self.parts] for own in self.inputs], np.int64)
        return holds >= 0, holds, np.array([part.frozen for part in self.parts.values()], np.int64)
