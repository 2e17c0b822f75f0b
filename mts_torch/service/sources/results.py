"""What the sources of lab results have in common."""

import math
import time
from collections import Counter
from collections.abc import Sequence

from mts_torch.records.clock import describe_time
from mts_torch.records.options import quote
from mts_torch.service.links import LabRow
from mts_torch.service.settings import SECOND


def uncorrected(rows: Sequence[LabRow]) -> list[LabRow]:
    """The results in the order of sampling, without those whose sample has a number that was reported later."""
    latest: dict[tuple[str, int], int] = {}
    for row in rows:
        if row.reported is not None and not math.isnan(row.value):
            latest[row[:2]] = max(row.reported, latest.get(row[:2], row.reported))
    standing = (row for row in rows if row.reported is None or row.reported >= latest.get(row[:2], row.reported))
    return sorted(standing, key=lambda row: row.sampled)


def checked_windows() -> tuple[int, int]:
    """A check looks at the last two weeks, and at all results if those have none."""
    return time.time_ns() - 14 * 86400 * SECOND, 0


def findings(rows: Sequence[LabRow], analyses: Sequence[str], place: str, zone: str) -> list[str]:
    """What a check says of a listing."""
    counts, last = Counter(row.analysis for row in rows), {row.analysis: row.sampled for row in rows}
    lines = [
        f"{place} has {counts[name]:,} results of {name}, the latest sampled at {describe_time(last[name], zone)}."
        for name in analyses
        if name in counts
    ]
    if lacking := [name for name in analyses if name not in counts]:
        lines.append(f"{place} has no results of {quote(lacking, len(lacking))}.")
    if texts := [row.text for row in rows if row.text]:
        lines.append(f"{len(texts):,} results are not numbers, and will not be learnt: {quote(texts)}.")
    return lines
