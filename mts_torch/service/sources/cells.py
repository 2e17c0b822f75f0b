"""What the cells of a query's rows mean, whichever types the database and its driver give them."""

import math
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import lru_cache
from typing import Any

from mts_torch.errors import InputError
from mts_torch.records.cells.numbers import EITHER_MARK, shown_mark
from mts_torch.records.cells.quantities import read_quantity
from mts_torch.records.cells.units import same_unit
from mts_torch.records.names import bare_name, split_unit
from mts_torch.service.links import Needs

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


_quantity = lru_cache(maxsize=2**14)(read_quantity)


def decimal_mark(cells: Iterable[Any]) -> str | None:
    """The mark that the texts among the cells show."""
    return shown_mark(parts.number for cell in cells if isinstance(cell, str) and (parts := _quantity(cell)))


def to_number(cell: Any, mark: str | None, unit: str = "") -> float:
    """A cell's number, as in an export: "<0.1" is 0.1. NaN for none, for another unit, or for "1,234" with no mark."""
    number = float(cell) if isinstance(cell, int | float | Decimal) else math.nan
    if isinstance(cell, str) and (parts := _quantity(cell)):
        is_doubtful = not mark and "," in parts.number and EITHER_MARK.fullmatch(parts.number)
        if not is_doubtful and not (parts.unit and not same_unit(parts.unit, unit)):
            number = parts.value(mark or ".")
    return number if math.isfinite(number) else math.nan


class Names:
    """Finds the models' names despite letter case, spaces, underscores and a unit in brackets.

    Attributes:
        units: Of every channel that the models were fitted beside.
    """

    def __init__(self, wanted: Iterable[str], needs: Needs) -> None:
        self.units = {name: own.unit for config in needs.configs for name, own in config.conventions.tags.items()}
        self._wanted = set(wanted)
        self._bare: dict[str, list[str]] = {}
        for name in sorted(self._wanted | self.units.keys()):
            self._bare.setdefault(bare_name(name), []).append(name)
        self.find = lru_cache(maxsize=2**16)(self._find)

    def _find(self, spelt: str) -> str | None:
        """The wanted name; None for any other, such as T_11 where the training data had that beside T1_1."""
        alike = [spelt] if spelt in self._wanted or spelt in self.units else self._bare.get(bare_name(spelt), [])
        if len(alike) != 1 or alike[0] not in self._wanted:
            return None
        unit, fitted = split_unit(spelt)[1], self.units.get(alike[0], "")
        if not same_unit(unit, fitted):
            raise InputError(f"{spelt!r} is in {unit}, and the model was fitted on it in {fitted}. Convert it.")
        return alike[0]
