"""What the cells of a query's rows mean, whichever types the database and its driver give them."""

import math
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Any

from mts_torch.records.cells.numbers import EITHER_MARK
from mts_torch.records.cells.quantities import Quantity, read_quantity

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
YEARS = range(1900, 2200)  # others are placeholders, such as 9999-12-31, and may not fit into int64 nanoseconds


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def to_datetime(cell: Any) -> datetime | None:
    """A timestamp, a date or ISO 8601 text as it is written; None for anything else."""
    if isinstance(cell, str):
        try:
            cell = datetime.fromisoformat(cell.strip())
        except ValueError:
            return None
    if not isinstance(cell, date) or cell.year not in YEARS:
        return None
    return cell if isinstance(cell, datetime) else datetime(cell.year, cell.month, cell.day)


def moments(written: datetime, zone: tzinfo) -> tuple[int, int]:
    """The earliest and latest that a time can mean. They differ only in the hour that clocks repeat in autumn.

    A time in the hour that they skip in spring is from a clock that has not been put forward yet.
    """
    readings = [written] * 2 if written.tzinfo else [written.replace(tzinfo=zone, fold=fold) for fold in (0, 1)]
    first, second = ((reading - EPOCH) // timedelta(microseconds=1) * 1000 for reading in readings)
    return first, max(first, second)


def at(time: int, zone: tzinfo) -> datetime:
    """A time to the second, as the clocks of a zone show it."""
    return (EPOCH + timedelta(seconds=time // 10**9)).astimezone(zone)


def quantity(cell: Any) -> Quantity | None:
    return read_quantity(cell) if isinstance(cell, str) else None


def to_number(cell: Any, mark: str | None) -> float:
    """A cell's number, as in an export: "<0.1" is 0.1. NaN if it has none, or if it is "1,234" and there is no mark."""
    if isinstance(cell, int | float | Decimal):
        number = float(cell)
    elif (parts := quantity(cell)) and (mark or "," not in parts.number or not EITHER_MARK.fullmatch(parts.number)):
        number = parts.value(mark or ".")
    else:
        return math.nan
    return number if math.isfinite(number) else math.nan
