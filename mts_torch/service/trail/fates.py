"""From the entries about lab results, which are only ever added, to what has become of each result."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from mts_torch.service.links import LabRow
from mts_torch.service.trail.entries import ResultEntry

ROLLED_BACK = "rolled back"
TYPES: dict[str, Any] = {"sampled": "int64", "value": float, "text": str, "reported": "Int64", "known": "Int64"}
TYPES |= {"expected": float, "fate": str, "withdrawn": "Int64", "key": str, "period": "Int64", "own_fate": str}


@dataclass
class Result:
    """One lab result, and what has become of it.

    Attributes:
        steps: Of its entries.
        known, expected: Of the first. One that came with the model, and was only withdrawn here, has no `known`.
    """

    row: LabRow
    steps: list[int]
    known: int | None
    expected: float
    fate: str
    withdrawn: int | None = None


def follow(entries: Iterable[tuple[int, ResultEntry]]) -> list[Result]:
    """By sample time. A result that is entered again after its withdrawal counts as a new one.

    Args:
        entries: In the order recorded, each with its step.
    """
    results, standing, seen = [], {}, set()
    for step, entry in entries:
        key = entry.row.identity
        if entry.withdrawn and key in seen and key not in standing:
            continue  # taken back once more, from a state that the sensor went back to
        seen.add(key)
        if key not in standing:
            standing[key] = Result(entry.row, [], None if entry.withdrawn else entry.known, entry.expected, "")
            results.append(standing[key])
        standing[key].fate = entry.fate
        standing[key].steps.append(step)
        if entry.withdrawn:
            standing.pop(key).withdrawn = entry.known
        else:
            standing[key].row = entry.row
    return sorted(results, key=lambda result: result.row.sampled)


def result_table(results: Sequence[Result], skipped: Sequence[range]) -> pd.DataFrame:
    rows = [result.row._asdict() | vars(result) | {"own_fate": result.fate} for result in results]
    for row in rows:
        if row["withdrawn"] is None and all(any(step in own for own in skipped) for step in row["steps"]):
            row["fate"] = ROLLED_BACK
    return pd.DataFrame({name: pd.array([row[name] for row in rows], dtype=kind) for name, kind in TYPES.items()})
