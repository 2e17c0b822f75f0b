"""Writing files so that a failure leaves the earlier ones whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mts_torch.errors import InputError


@contextmanager
def replacing(*paths: Path) -> Iterator[list[Path]]:
    """Yield a draft path for each path; the drafts take their places only once all are written."""
    for path in paths:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a folder or a device, where a file is to be written. Name a file.")
    paths = tuple(path.resolve() for path in paths)  # a link keeps pointing at its file
    drafts = [path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp") for path in paths]
    new_folders = {folder for path in paths for folder in path.parents if not folder.exists()}
    try:
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        yield drafts
        for draft in drafts:
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        for draft, path in zip(drafts, paths, strict=True):
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path)
    except BaseException:
        for draft in filter(Path.exists, drafts):
            draft.unlink()
        for folder in sorted(new_folders, reverse=True):
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()
        raise
