"""Writing files so that a failure, a kill, a power cut or another job leaves the earlier ones whole."""

import errno
import os
import re
import secrets
import shutil
import stat
import sys
import time
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from mts_torch.errors import InputError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
LONGEST_STEM = 56  # characters of up to four bytes, so that a draft's name fits in 255
LONGEST_NAME = 50  # characters of up to four bytes
DEVICE_NAMES = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.IGNORECASE)  # which Windows keeps for itself
NO_LOCKS = (errno.ENOLCK, errno.ENOTSUP, errno.ENOSYS)  # as on some network drives
LOCK_WAIT = 60.0  # seconds
RENAME_PAUSES = (0.05, 0.2, 0.75)  # seconds; on Windows a virus scanner or a reader holds a file for a moment


class InUseError(InputError, PermissionError):
    """Another job or program holds a file."""


@contextmanager
def replacing(*paths: Path) -> Iterator[list[Path]]:
    """Yield an empty draft beside each path. Once all are written and on disk, they take their places, in order.

    If one cannot, all stay as they were. A link keeps pointing at its file, and a file keeps its permissions.
    To leave one path as it is, delete its draft. Drafts left by a killed run are removed.

    Raises:
        OSError: Naming the path, not its draft.
    """
    paths = tuple(map(destination, paths))
    drafts = list(map(_new_draft, paths))
    try:
        with _folders(paths) as new_folders, ExitStack() as held:
            for draft, path in zip(drafts, paths, strict=True):
                _remove_abandoned_drafts(path)
                held.enter_context(_claimed(draft, path))
            yield drafts
            written = {draft: path for draft, path in zip(drafts, paths, strict=True) if draft.exists()}
            for draft, path in written.items():
                _finish(draft, path)
            _put_in_place(written)
    except OSError as error:
        if culprit := _culprit(error, drafts, paths):
            raise OSError(error.errno, os.strerror(error.errno or errno.EIO), culprit) from error
        raise
    for folder in {path.parent for path in (*paths, *new_folders)}:
        with suppress(OSError):  # some systems cannot sync a folder; the files are whole without it
            _sync(folder, os.O_RDONLY)


@contextmanager
def locked(*paths: str | os.PathLike[str], wait: float = LOCK_WAIT) -> Iterator[None]:
    """Keep other jobs that lock these files waiting, so that none loads a model that this one is about to save.

    The files need not exist. One in a folder that cannot be written is not locked, since it cannot be saved either.

    Raises:
        InputError: Another job still holds one of them after `wait` seconds.
    """
    files = {Path(os.path.realpath(path)) for path in paths}
    deadline = time.monotonic() + wait
    with ExitStack() as held:
        for file in sorted(files):  # in one order, so that two jobs never wait for each other
            try:
                held.enter_context(_folders([file]))
                _try_writing_beside(file)
            except OSError as error:
                if isinstance(error, PermissionError) or error.errno == errno.EROFS:
                    continue
                raise OSError(error.errno, error.strerror, str(file)) from error
            lock = file.with_name(f"{_stem(file)}{zlib.crc32(os.fsencode(file.name.casefold())):08x}.job.lock")
            try:
                held.enter_context(_holding(lock, max(deadline - time.monotonic(), 0)))
            except TimeoutError as error:
                message = f"Another job is still using {file} after {wait:g} s. Run this one when that has ended."
                raise InUseError(message) from error
        yield


def destination(path: Path) -> Path:
    """The file that a write to `path` replaces, if it may be written."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a device, where a file is to be written. Name a file.")
    if path.exists() and not os.access(path, os.W_OK):  # a rename would not ask
        raise InputError(f"{path} is write-protected. Make it writable, or choose another path.")
    with suppress(FileNotFoundError):
        path.stat()  # fails on a loop of links, and on a file where a folder should be
    return path.resolve()


def distinct_names(targets: Iterable[str]) -> list[str]:
    """A file's name for each, such that any file system tells them apart."""
    names: dict[str, str] = {}
    for target in targets:
        stem = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFKC", target))[:LONGEST_NAME].strip("_-") or "target"
        name, number = f"{stem}_" if DEVICE_NAMES.fullmatch(stem) else stem, 1
        while name.casefold() in names:
            number += 1
            name = f"{stem}_{number}"
        names[name.casefold()] = name
    return list(names.values())


def _stem(path: Path) -> str:
    return f".{path.name[:LONGEST_STEM]}."


def _new_draft(path: Path) -> Path:
    return path.with_name(f"{_stem(path)}{secrets.token_hex(4)}.tmp")


def _try_writing_beside(path: Path) -> None:
    """On Windows nothing but trying tells whether a folder may be written."""
    draft = _new_draft(path)
    draft.touch(exist_ok=False)
    draft.unlink(missing_ok=True)


@contextmanager
def _folders(paths: Iterable[Path]) -> Iterator[set[Path]]:
    """Make the folders that the paths lack, and yield them. Those that stay empty are removed again."""
    new = {folder for path in paths for folder in path.parents if not folder.exists()}
    try:
        for folder in sorted(new):
            folder.mkdir(exist_ok=True)
        yield new
    finally:
        for folder in sorted(new, reverse=True):
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def _holding(path: Path, wait: float) -> Iterator[bool]:
    """Hold a lock file, which the system lets go however the process ends. Yields False where it has no locks."""
    from filelock import FileLock  # not needed for --help

    lock = FileLock(path, mode=0o666)  # the next job may be another user's
    try:
        lock.acquire(wait)
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
    try:
        yield lock.is_locked
    finally:
        with suppress(OSError):  # while it is held, so that a job that has it open sees that it is gone
            path.unlink()
        lock.release()


@contextmanager
def _claimed(draft: Path, path: Path) -> Iterator[None]:
    """Create the draft, private if its file exists, and hold a lock that says that its run is alive.

    The lock is on a file of its own: on Windows, one on the draft would stop us writing to it.
    """
    with ExitStack() as held:
        with suppress(OSError):  # the draft then fails too, under its file's name
            held.enter_context(_holding(draft.with_suffix(".lock"), 0))
        held.callback(_discard, draft)
        draft.touch(0o600 if path.exists() else 0o666, exist_ok=False)
        yield


def _discard(draft: Path) -> None:
    for file in (draft, draft.with_suffix(".old")):
        with suppress(OSError):  # an earlier error is the one to tell
            file.unlink()


def _remove_abandoned_drafts(path: Path) -> None:
    pattern = re.compile(re.escape(_stem(path)) + r"[0-9a-f]{8}\.lock")
    for lock in path.parent.glob(".*.lock"):
        draft = lock.with_suffix(".tmp")
        # A lock with neither file may be that of a run that is just starting.
        if pattern.fullmatch(lock.name) and (draft.exists() or lock.with_suffix(".old").exists()):
            with suppress(OSError), _holding(lock, 0) as abandoned:
                if abandoned:
                    _discard(draft)


def _put_in_place(paths: dict[Path, Path]) -> None:
    """Rename each draft to its path. Until all are in place, the earlier files keep a second name to go back to."""
    with ExitStack() as undo:
        for number, (draft, path) in enumerate(paths.items(), 1):
            earlier = draft.with_suffix(".old") if path.exists() else None
            if earlier and number < len(paths):
                _keep(path, earlier)
            _rename(draft, path)
            undo.callback(partial(_rename, earlier, path) if earlier else path.unlink)
        undo.pop_all()


def _keep(path: Path, second_name: Path) -> None:
    try:
        os.link(path, second_name)
    except OSError:  # a file system without hard links
        shutil.copy2(path, second_name)


def _rename(source: Path, path: Path) -> None:
    for pause in (0, *RENAME_PAUSES):
        time.sleep(pause)
        try:
            source.replace(path)
        except PermissionError as error:
            refusal = error
        else:
            return
    raise InUseError(
        f"{path} is open in another program, or may not be replaced. Close it there, or choose another path."
    ) from refusal


def _finish(draft: Path, path: Path) -> None:
    """Put the draft on disk, and give it the earlier file's group, owner and mode as far as that is allowed."""
    _sync(draft, os.O_RDWR)
    if path.exists():
        earlier = path.stat()
        if sys.platform != "win32":
            with suppress(OSError):
                os.chown(draft, -1, earlier.st_gid)
                os.chown(draft, earlier.st_uid, -1)
        draft.chmod(stat.S_IMODE(earlier.st_mode))


def _sync(path: Path, access: int) -> None:
    descriptor = os.open(path, access)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _culprit(error: OSError, drafts: list[Path], paths: tuple[Path, ...]) -> str | None:
    """The path that an error of writing is about. A full disk names no file, so then it is all of them."""
    if error.filename is None and error.errno in NO_ROOM:
        return ", ".join(map(str, paths))
    return {str(draft): str(path) for draft, path in zip(drafts, paths, strict=True)}.get(str(error.filename))
