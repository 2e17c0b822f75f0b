"""The zone that a table states apart from its times: in their column's name, or in a column of its own."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from mts_torch.errors import InputError
from mts_torch.records.cells import vocabulary as words
from mts_torch.records.cells.dates import HOUR, MINUTE, NONE, SECOND, VAGUE_ZONES, ZONES
from mts_torch.records.context import TableContext
from mts_torch.records.grid import Column, Grid
from mts_torch.records.names import fold, key, named
from mts_torch.records.options import quote
from mts_torch.records.times.stamps import Stamps
from mts_torch.records.times.zones import checked_zone

# Both of a zone's names, as in "Date-Time (PST/PDT)", mean clocks that change.
CHANGING = {
    ("cest", "cet"): "Europe/Berlin",
    ("mesz", "mez"): "Europe/Berlin",
    ("bst", "gmt"): "Europe/London",
    ("eest", "eet"): "Europe/Helsinki",
    ("edt", "est"): "America/New_York",
    ("cdt", "cst"): "America/Chicago",
    ("mdt", "mst"): "America/Denver",
    ("pdt", "pst"): "America/Los_Angeles",
    ("akdt", "akst"): "America/Anchorage",
    ("aedt", "aest"): "Australia/Sydney",
}
_OFFSET = r"([+\u2212-]) ?(1[0-4]|0?\d)(?::?([0-5]\d))?(?::00)?(?![\d.])"


def stated_zone(stamps: Stamps, parts: list[Column], grid: Grid, context: TableContext) -> tuple[Stamps, list[Column]]:
    """Times without offsets with the zone that their table states, and the column of zones that follows them.

    Raises:
        InputError: A column of zones holds one that is unknown, or a name that several zones have.
    """
    after = grid.columns[max(map(grid.columns.index, parts)) + 1 :][:1]
    columns = [column for column in (*after, *grid.columns) if _holds_zones(column, column in after)][:1]
    if stamps.offsets is not None:
        return stamps, columns
    names = " ".join(f"{part.name} {part.unit}" for part in parts)
    if (zone := _named_zone(names)) is not None:
        context.notes.add("Times are in the zone that their column's name says", f"{names.strip()!r} in {grid.name}")
        return (replace(stamps, zone=zone) if isinstance(zone, str) else stamps.at_offset(zone)), columns
    return (_by_column(stamps, columns[0], context) if columns else stamps), columns


def _named_zone(text: str) -> int | str | None:
    """The offset or the zone that text such as "Date Time, GMT-04:00" states."""
    for name in re.findall(r"[A-Z][a-z]+(?:/[A-Z][A-Za-z_-]+)+|US/[A-Z][a-z]+", text):
        with suppress(InputError):  # as for "Date/Time"
            return checked_zone(name)
    capitals = re.findall(r"(?<![A-Za-z])[A-Z]{3,4}(?![A-Za-z])", text)  # "Est. time" names no zone
    text = fold(text)
    if match := re.search(rf"(?:utc|gmt|\(|^) ?{_OFFSET}", text):
        # Windows calls a zone "(UTC+01:00) Amsterdam, Berlin" all year.
        is_windows_name = re.match(r"\) [a-z]{4}", text[match.end() :]) and "(utc" in match.string[: match.end()]
        sign = 1 if match[1] == "+" else -1
        return None if is_windows_name else sign * (int(match[2]) * HOUR + int(match[3] or 0) * MINUTE)
    found = ({*map(fold, capitals)} - {"wet", "west"} | {text}) & {*ZONES, *VAGUE_ZONES}
    if len(found) > 1:
        return CHANGING.get((min(found), max(found)))
    if found - VAGUE_ZONES.keys():
        return ZONES[found.pop()] * HOUR
    return 0 if re.search(r"(utc|gmt)(?![a-z])", text) else None


def _holds_zones(column: Column, follows_times: bool) -> bool:
    """Whether a column gives each row's zone. A furnace's zone and an instrument's offset do not."""
    if column.has_numbers():
        if not named(words.UTC_OFFSET, column.name):
            return False
        return "offset" in key(column.name) or (follows_times and bool(np.isin(column.numbers, range(-12, 15)).all()))
    is_named = named(words.ZONE_COLUMN, column.name)
    if column.text is None or not (is_named or (follows_times and not column.name)):
        return False
    labels = [label for label in column.words[1][:8] if not words.NO_FLAG.fullmatch(fold(label))]
    is_surely = is_named and not re.fullmatch("zone|offset.*", key(column.name))
    known = [fold(label) in VAGUE_ZONES or _named_zone(label) is not None for label in labels]
    return is_surely or (bool(known) and all(known) and not {"west", "wet", "z"}.issuperset(map(fold, labels)))


def _by_column(stamps: Stamps, column: Column, context: TableContext) -> Stamps:
    rows, labels = column.labels()
    zones = [_named_zone(label) for label in column.words[1]]
    zones += [_from_number(float(label), column.name) for label in labels[len(zones) :]]
    folded = [fold(label) for label in labels]
    if "cst" in folded and (key(column.name) == "tzcd" or context.earlier("zone").get("american")):
        zones[folded.index("cst")] = -6 * HOUR
    if {"cdt", "est", "edt", "mst", "mdt", "pst", "pdt"}.intersection(folded):
        zones = [-6 * HOUR if label == "cst" else zone for label, zone in zip(folded, zones, strict=True)]
        context.settle("zone", {"american": True})
    unknown = [label for label, zone in zip(labels, zones, strict=True) if zone is None]
    unfit = [label for label in unknown if not _may_be(fold(label), context.options.timezone)]
    names = {zone for zone in zones if isinstance(zone, str)}
    if unfit or (names and len(set(zones) - {None}) > 1):
        raise InputError(
            f"{column.name or 'A column'!r} in {context.table} gives the zone as {quote(unfit or labels)}, which "
            "does not settle it. Write the zones there as offsets, such as -06:00, or name it with --timezone."
        )
    if len(unknown) == len(labels):
        return stamps
    context.notes.add("Times are in the zone that a column gives", f"{quote(labels)} in {context.table}")
    if names:
        return replace(stamps, zone=names.pop())
    return replace(stamps, offsets=np.array([*(NONE if zone is None else zone for zone in zones), NONE])[rows])


def _may_be(label: str, timezone: str | None) -> bool:
    """Whether a zone that is unknown or vague may be the one that was given. With none given, its times stay naive."""
    if timezone is None or words.NO_FLAG.fullmatch(label):
        return True
    if label not in VAGUE_ZONES:
        return timezone != "UTC"
    offsets = {pd.Timestamp(2024, month, 15, tz=timezone).utcoffset() for month in (1, 7)}
    return any(pd.Timedelta(hours=hours) in offsets for hours in VAGUE_ZONES[label])


def _from_number(number: float, name: str) -> int | None:
    """An offset in hours, minutes or seconds, or as digits such as -0400, where only one of these fits."""
    size = abs(number)
    readings = {number * HOUR} if size <= 14 else set()
    if 14 < size <= 840 and size % 30 == 0:
        readings.add(number * MINUTE)
    if 100 <= size <= 1400 and size % 100 in (0, 30, 45) and "min" not in key(name):
        readings.add(np.sign(number) * (size // 100 * HOUR + size % 100 * MINUTE))
    if 3600 <= size <= 14 * 3600 and size % 900 == 0:
        readings.add(number * SECOND)
    return int(readings.pop()) if len(readings) == 1 else None
