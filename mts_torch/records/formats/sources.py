"""Paths, folders and archives as a flat sequence of files that can be opened."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any, Literal

from mts_torch.errors import InputError
from mts_torch.records import limits
from mts_torch.wildcards import natural_order

UNPACKERS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}
WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
MAX_NESTING = 3


@dataclass(frozen=True)
class Source:
    """One file.

    Attributes:
        size: Its bytes on disk, or in its archive.
        optional: It was found in a folder or archive, not named, and may hold something other than data.
        path: Where it lies as it is, not packed.
    """

    name: str
    open: Callable[[], IO[bytes]]
    size: int
    optional: bool = False
    kind: Literal["text", "workbook", "parquet"] = "text"
    path: Path | None = None

    @property
    def stem(self) -> str:
        """The name without folders and extensions. Tags often have dots of their own: FIC101.PV.csv."""
        return re.sub(r"(?i)(\.(csv|tsv|txt|dat|data|log|xls.?|ods|parquet|gz|bz2|xz))+$", "", PurePath(self.name).name)


class _Unpacking(io.RawIOBase):
    """A compressed stream that stops at the limits, since it does not state its size reliably."""

    def __init__(self, source: Source, unpacker: Callable[..., Any]) -> None:
        self.source, self.packed = source, source.open()
        self.stream = unpacker(self.packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self.stream.readinto(buffer)
        limits.check_unpacked(self.source.name, self.stream.tell(), self.packed.tell())
        return count

    def close(self) -> None:
        self.packed.close()
        super().close()


def find_sources(path: Path) -> Iterator[Source]:
    """The files at `path`. A folder's come in the order of their names, with numbers compared as numbers."""
    if not path.exists():
        raise InputError(f"There is no file or folder {str(path)!r}. Check the path.")
    if not path.is_dir() and not path.is_file():
        raise InputError(f"{path} is a pipe or a device, which can be read only once. Save it as a file first.")
    files = [path]
    if path.is_dir():
        names = visible([str(file.relative_to(path)) for file in path.rglob("*") if file.is_file()])
        files = [path / name for name in names]
    for file in files:
        source = Source(str(file), partial(_open_file, file), file.stat().st_size, optional=path.is_dir(), path=file)
        limits.check(source.name, source.size, limits.MAX_BYTES, "bytes")
        yield from _identify(source, 0)


def _open_file(path: Path) -> IO[bytes]:
    return path.open("rb")


def visible(names: list[str]) -> list[str]:
    """Names in natural order, without hidden files and the lock files of office programs."""
    shown = [name for name in names if not any(p.startswith((".", "~$", "__MACOSX")) for p in PurePath(name).parts)]
    return sorted(shown, key=natural_order)


def _identify(source: Source, depth: int) -> Iterator[Source]:
    """Tell a file's kind by its first bytes: historians often call tab-separated text .xls."""
    if depth > MAX_NESTING:
        raise InputError(f"{source.name} is packed more than {MAX_NESTING} times over. Unpack it first.")
    with source.open() as stream:
        magic = stream.read(8)
    unpacker = next((unpack for start, unpack in UNPACKERS.items() if magic.startswith(start)), None)
    if unpacker:
        unpacked = replace(source, open=lambda: io.BufferedReader(_Unpacking(source, unpacker)), path=None)
        yield from _identify(unpacked, depth + 1)
    elif magic.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        yield from _members(source, depth)
    elif magic.startswith(b"\xd0\xcf\x11\xe0"):
        yield replace(source, kind="workbook")
    else:
        yield replace(source, kind="parquet" if magic.startswith(b"PAR1") else "text")


def open_seekable(source: Source) -> IO[bytes]:
    """The file for readers that jump about in it."""
    stream = source.open()
    if stream.seekable() and not isinstance(stream, zipfile.ZipExtFile):
        return stream
    with stream:
        return io.BytesIO(stream.read())


def _members(source: Source, depth: int) -> Iterator[Source]:
    with open_seekable(source) as stream, zipfile.ZipFile(stream) as archive:
        members = {member.filename: member for member in archive.infolist() if not member.is_dir()}
        unpacked = sum(member.file_size for member in members.values())  # zipfile reads no more than is stated
        limits.check_unpacked(source.name, unpacked, source.size)
        if WORKBOOK_PARTS & members.keys():
            limits.check(source.name, unpacked, limits.MAX_WORKBOOK_BYTES, "bytes in a workbook")
            yield replace(source, kind="workbook")
            return
        for name in visible(list(members)):
            if members[name].flag_bits & 1:
                raise InputError(f"{source.name} needs a password. Unpack it first.")
            member = Source(f"{source.name}/{name}", partial(archive.open, name), members[name].compress_size, True)
            yield from _identify(member, depth + 1)
