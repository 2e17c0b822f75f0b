"""Which versions of a model the trail keeps, and which results a rollback has left out."""

from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import Connection, delete, insert, select, update

from mts_torch.service.trail.entries import Version
from mts_torch.service.trail.fates import ROLLED_BACK
from mts_torch.service.trail.tables import versions

KEPT = 20  # files of each target, beside the deployed ones and the checkpoint


def listed(connection: Connection, target: str | None = None, *, kept: bool = False) -> list[Version]:
    query = select(*(versions.c[name] for name in Version._fields)).order_by(versions.c.target, versions.c.number)
    if target is not None:
        query = query.where(versions.c.target == target)
    return [Version(*row) for row in connection.execute(query.where(versions.c.kept) if kept else query)]


def add(connection: Connection, folder: Path, target: str, new: Sequence[Version]) -> list[str]:
    """Record one target's new versions. Returns the files that are to go once that is committed."""
    own = versions.c.target == target
    standing = listed(connection, target, kept=True)
    recorded = {version.file for version in standing}
    # On a repeat, those before a recorded one were recorded with it, and one without a file has been dropped since.
    start = max((place + 1 for place, version in enumerate(new) if version.file in recorded), default=0)
    dropped = []
    for version in (version for version in new[start:] if (folder / version.file).exists()):
        number = (standing[-1].number or 0) + 1 if standing else 1
        if standing and standing[-1].kind == "checkpoint":  # its number is used again, so that the others count up
            number -= 1
            dropped.append(standing.pop().file)
            connection.execute(delete(versions).where(own, versions.c.number == number))
        standing.append(version._replace(number=number))
        connection.execute(insert(versions), standing[-1]._asdict() | {"kept": True})
    old = [version.file for version in standing if version.kind not in ("deployed", "checkpoint")][:-KEPT]
    if old:
        connection.execute(update(versions).where(own, versions.c.file.in_(old)).values(kept=False))
    return dropped + old


def skipped_steps(history: Sequence[Version]) -> list[range]:
    """The steps whose results the last of a target's versions lacks, by the rollbacks that it descends from."""
    skipped, ancestor = [], None
    for version in reversed(history):
        if ancestor is None or version.number == ancestor:
            skipped.append(range(version.step + 1, version.skips_until + 1))
            ancestor = version.restores if version.kind == ROLLED_BACK else None
    return skipped
