"""Steps as rows of the database, and back."""

import json
import math
import zlib
from collections import defaultdict
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row, select

from mts_torch.service.links import LabRow, Readings
from mts_torch.service.trail import tables
from mts_torch.service.trail.entries import ResultEntry, Step

PAGE = 64  # steps that are read at once


def digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=12).hexdigest()


@lru_cache(maxsize=8)
def tag_list_row(tags: tuple[str, ...]) -> dict[str, str]:
    names = json.dumps(tags)
    return {"digest": digest(names), "names": names}


def step_row(step: Step) -> dict[str, Any]:
    """The blob is the times, then the values tag by tag: little-endian, 8 bytes each, deflated."""
    readings = step.readings
    raw = readings.times.astype("<i8").tobytes() + readings.values.astype("<f8").tobytes(order="F")
    return {
        "number": step.number,
        "last_time": readings.times[-1] if len(readings) else None,
        "dated_back": step.dated_back,
        "tag_list": tag_list_row(readings.tags)["digest"],
        "readings": zlib.compress(raw, 1),
    }


def result_rows(step: Step) -> list[dict[str, Any]]:
    return [
        {"step": step.number, "position": position, **entry.row._asdict()}
        | {"withdrawn": entry.withdrawn, "known": entry.known, "fate": entry.fate, "expected": entry.expected}
        for position, entry in enumerate(step.results)
    ]


def result_entry(row: Row[Any]) -> ResultEntry:
    value, expected = (math.nan if number is None else number for number in (row.value, row.expected))
    lab_row = LabRow(row.analysis, row.sampled, value, row.reported, row.key, row.period, row.text)
    return ResultEntry(lab_row, row.withdrawn, row.known, row.fate, expected)


def read_page(connection: Connection, after: int) -> list[Step]:
    """The next few steps. Those that are pruned have no rows, and are left out unless they had results."""
    steps, results, lists = tables.steps, tables.results, tables.tag_lists
    rows = connection.execute(select(steps).where(steps.c.number > after).order_by(steps.c.number).limit(PAGE)).all()
    if not rows:
        return []
    named = connection.execute(select(lists).where(lists.c.digest.in_({row.tag_list for row in rows})))
    tags = {row.digest: tuple(json.loads(row.names)) for row in named}
    entries = defaultdict(list)
    query = select(results).where(results.c.step.between(after + 1, rows[-1].number))
    for row in connection.execute(query.order_by(results.c.step, results.c.position)):
        entries[row.step].append(result_entry(row))
    pruned = {number: Step(number, _readings((), zlib.compress(b"")), True, own) for number, own in entries.items()}
    kept = {
        row.number: Step(row.number, _readings(tags[row.tag_list], row.readings), row.dated_back, entries[row.number])
        for row in rows
    }
    return sorted((pruned | kept).values(), key=lambda step: step.number)


def _readings(tags: tuple[str, ...], blob: bytes) -> Readings:
    columns = np.frombuffer(zlib.decompress(blob), "<f8").reshape(len(tags) + 1, -1)
    return Readings(tags, columns[0].view("<i8").copy(), columns[1:].T.copy())
