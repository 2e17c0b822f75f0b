"""The largest input that the reader takes. Anything larger is refused before it can fill the memory."""

from mts_torch.errors import InputError

MAX_BYTES = 16 * 10**9  # of one file, unpacked
MAX_CELLS = 2 * 10**9  # of one table
MAX_COLUMNS = 20_000  # or tags of a long table
MAX_LINE = 4 * 10**6  # bytes
MAX_WORKBOOK_BYTES = 4 * 10**9  # unpacked; a sheet is held whole, at about 64 bytes a cell
MAX_SHEET_CELLS = 2 * 10**8
MAX_EXPANSION = 200  # plant data packs 3 to 50 times
MAX_TABLE_TAGS = 5000  # that a table command works on; relating them takes memory by the square of their number
MAX_TABLE_CELLS = 5 * 10**8
FREE_BYTES = 32 * 10**6  # up to here any expansion is harmless


def check(name: str, amount: int, limit: int, what: str) -> None:
    """Refuse `name` if it has more than `limit` of `what`."""
    if amount > limit:
        raise InputError(f"{name} is over the limit of {limit:,} {what}. Export fewer tags or a shorter period.")


def check_shape(name: str, rows: int, columns: int) -> None:
    check(name, columns, MAX_COLUMNS, "columns")
    check(name, rows * columns, MAX_CELLS, "cells")


def check_tags(count: int, limit: int | None) -> None:
    if limit is not None and count > limit:
        raise InputError(f"{count:,} tags are over the limit of {limit:,}. Name fewer with --tags.")


def check_unpacked(name: str, unpacked: int, packed: int) -> None:
    check(name, unpacked, MAX_BYTES, "bytes")
    if unpacked > max(FREE_BYTES, MAX_EXPANSION * packed):
        raise InputError(
            f"{name} unpacks to more than the limit of {MAX_EXPANSION} times its size. If it is sound, unpack it first."
        )
