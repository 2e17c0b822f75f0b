"""Writing files so that a failure, a kill or a power cut leaves the earlier ones whole."""

import errno
import os
import re
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mts_torch.errors import InputError

if sys.platform != "win32":
    import fcntl

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
LONGEST_STEM = 56  # characters of up to four bytes, so that a draft's name fits in 255


@contextmanager
def replacing(*paths: Path) -> Iterator[list[Path]]:
    """Yield an empty draft beside each path. Once all are written and on disk, they take their places, in order.

    A link keeps pointing at its file, and a file keeps its permissions. Drafts left by a killed run are removed.

    Raises:
        OSError: Naming the path, not its draft.
    """
    paths = tuple(map(destination, paths))
    drafts = [path.with_name(f"{_stem(path)}{secrets.token_hex(4)}.tmp") for path in paths]
    new_folders = {folder for path in paths for folder in path.parents if not folder.exists()}
    try:
        with ExitStack() as held:
            for draft, path in zip(drafts, paths, strict=True):
                path.parent.mkdir(parents=True, exist_ok=True)
                _remove_abandoned_drafts(path)
                held.enter_context(_claimed(draft, path))
            yield drafts
            for draft, path in zip(drafts, paths, strict=True):
                _finish(draft, path)
            for draft, path in zip(drafts, paths, strict=True):
                draft.replace(path)
    except BaseException as error:
        for draft in drafts:
            with suppress(OSError):  # the first error is the one to tell
                draft.unlink()
        for folder in sorted(new_folders, reverse=True):
            with suppress(OSError):
                folder.rmdir()
        if isinstance(error, OSError) and (culprit := _culprit(error, drafts, paths)):
            raise OSError(error.errno, os.strerror(error.errno or errno.EIO), culprit) from error
        raise
    for folder in {path.parent for path in (*paths, *new_folders)}:
        with suppress(OSError):  # some systems cannot sync a folder; the files are whole without it
            _sync(folder, os.O_RDONLY)


def destination(path: Path) -> Path:
    """The file that a write to `path` replaces, if it may be written."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a device, where a file is to be written. Name a file.")
    if path.exists() and not os.access(path, os.W_OK):  # a rename would not ask
        raise InputError(f"{path} is write-protected. Make it writable, or choose another path.")
    with suppress(FileNotFoundError):
        path.stat()  # fails on a loop of links, and on a file where a folder should be
    return path.resolve()


def _stem(path: Path) -> str:
    return f".{path.name[:LONGEST_STEM]}."


@contextmanager
def _claimed(draft: Path, path: Path) -> Iterator[None]:
    """Create the draft, private if its file exists, and hold a lock that goes with the process, however it ends.

    The lock is on a file of its own: on a Windows share, one on the draft would stop us writing to it.
    """
    with ExitStack() as held:
        if sys.platform != "win32":
            lock = draft.with_suffix(".lock")
            with suppress(OSError):  # a file system without locks
                file = lock.open("xb")
                held.callback(lock.unlink, missing_ok=True)
                fcntl.flock(held.enter_context(file), fcntl.LOCK_EX)
        draft.touch(0o600 if path.exists() else 0o666, exist_ok=False)
        yield


def _remove_abandoned_drafts(path: Path) -> None:
    pattern = re.compile(re.escape(_stem(path)) + r"[0-9a-f]{8}\.tmp")
    if sys.platform != "win32":
        for draft in path.parent.glob(".*.tmp"):
            if pattern.fullmatch(draft.name):
                lock = draft.with_suffix(".lock")
                with suppress(OSError), lock.open("rb+") as file:  # a run that is alive holds its lock
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    draft.unlink()
                    lock.unlink()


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
