"""What the trail records."""

from dataclasses import dataclass, field
from typing import NamedTuple

from mts_torch.service.links import LabRow, Output, Readings


class ResultEntry(NamedTuple):
    """A lab result, or its withdrawal, and what became of it.

    Attributes:
        row: Its `analysis` is the target.
        known: The time of the first estimate that took it into account.
        expected: The estimate for its sample time that it was compared with; NaN if it was not.
    """

    row: LabRow
    withdrawn: bool
    known: int
    fate: str
    expected: float


class Event(NamedTuple):
    """Such as a start, a re-tuning or an outage. `target` is "" for the whole site."""

    time: int
    target: str
    kind: str
    text: str


class Version(NamedTuple):
    """A model file in the state folder.

    Attributes:
        kind: "deployed", "re-tuned", "fitted anew" or "rolled back"; or "checkpoint", of which only the latest stays.
        file: Relative to the state folder.
        step: The last step that it has taken in. It carries on with the later ones.
        origin: The SHA-256 of the site's model file that it descends from.
        anchor: The present of that model, which fixes the offset of a model without a zone.
        skips_until: The results that were learnt up to this step are not learnt when it catches up.
        number: Given by the trail. It counts up for each target.
        restores: The number of the version that a rollback went back to.
        job_files: For a scheduled job, the SHA-256 of the model file that it was given, and of the one that it made.
    """

    target: str
    time: int
    kind: str
    file: str
    step: int
    origin: str
    anchor: int
    skips_until: int = 0
    number: int | None = None
    restores: int | None = None
    job_files: str = ""


@dataclass
class Step:
    """Rows that all sensors took, after these results. A saved model and the steps since give the running one.

    Attributes:
        number: Counts up from 1, whatever the clock does.
        dated_back: The rows are dated as an export would be, so each tag's delay applies.
    """

    number: int
    readings: Readings
    dated_back: bool
    results: list[ResultEntry] = field(default_factory=list)


@dataclass
class Entries:
    """What is recorded in one transaction.

    Attributes:
        estimates: Each with its target, and the time at which it was issued.
    """

    steps: list[Step] = field(default_factory=list)
    estimates: list[tuple[str, Output, int]] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    versions: list[Version] = field(default_factory=list)
