"""Going back to an earlier version of a model."""

from mts_torch.errors import InputError
from mts_torch.records.clock import wall_clock
from mts_torch.service.trail.entries import Entries, Event
from mts_torch.service.trail.fates import ROLLED_BACK
from mts_torch.service.trail.store import Trail
from mts_torch.storage.model_file import load


def roll_back(trail: Trail, target: str, number: int, *, relearn: bool) -> str:
    """Record a copy of a version as the one to carry on from, and say so. Nothing else may be writing the trail.

    Args:
        relearn: It learns the lab results since then as it catches up, and not only takes the rows.
    """
    versions, current = {version.number: version for version in trail.restorable(target)}, trail.current(target)
    if number not in versions or current is None:
        kept = ", ".join(map(str, versions)) or "none"
        raise InputError(f"No version {number} of {target!r} is kept. These are: {kept}.")
    old = versions[number]
    if relearn and not trail.has_steps_for(target, old.step):
        raise InputError(
            f"The readings since version {number} are no longer all kept, so its results cannot be learnt again. "
            "Leave out --relearn, or choose a later version."
        )
    load(trail.folder / old.file)  # a damaged one would stop the next start
    trail.open()
    version = current._replace(
        time=wall_clock(trail.zone or None),
        kind=ROLLED_BACK,
        file=trail.write_model(target, (trail.folder / old.file).read_bytes()),
        step=old.step,
        anchor=old.anchor,
        skips_until=old.skips_until if relearn else trail.last_step(),
        restores=number,
    )
    text = f"Back to version {number}. The lab results since then are {'learnt again' if relearn else 'left out'}."
    trail.record([Entries(events=[Event(version.time, target, ROLLED_BACK, text)], versions=[version])])
    return text
