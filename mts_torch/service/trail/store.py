"""The audit database and the model files of a state folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from mts_torch.service.links import LabRow
from mts_torch.service.trail.entries import Entries, Step, Version
from mts_torch.service.trail.settings import TrailSettings


class Trail:
    """One thread at a time may write, and any may read. A database or disk that fails raises `Outage`."""

    def __init__(self, folder: Path, settings: TrailSettings, zone: str) -> None:
        self.folder, self.settings, self.zone = folder, settings, zone

    def check(self) -> list[str]:
        """Try the database and the folder without writing."""
        raise NotImplementedError

    def open(self) -> None:
        """Make the folder and the tables if need be, and remove model files that no version names."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def record(self, entries: Sequence[Entries]) -> None:
        """All or nothing, and harmless to repeat. An estimate for a target and time that it has stays as it is."""
        raise NotImplementedError

    def write_model(self, target: str, contents: bytes) -> str:
        """Put a model file on disk under a new name, for a `Version`. Any thread may call it."""
        raise NotImplementedError

    def prune(self, now: int) -> None:
        """Delete a little of what is past its retention."""
        raise NotImplementedError

    def last_step(self, until: int | None = None) -> int:
        """The number of the last step, or of the last one before any row later than `until`; 0 for none."""
        raise NotImplementedError

    def steps_after(self, number: int) -> Iterator[Step]:
        raise NotImplementedError

    def standing(self, since: int) -> list[LabRow]:
        """The results sampled at or after `since` that were entered, whatever their fate, and not withdrawn."""
        raise NotImplementedError

    def current(self, target: str) -> Version | None:
        """The version to carry on from: the last one recorded."""
        raise NotImplementedError

    def estimates(self, target: str, start: int | None = None, end: int | None = None) -> pd.DataFrame:
        """The fields of `Output` and `issued` as columns, in time order. Times are integers."""
        raise NotImplementedError

    def results(self, target: str, start: int | None = None) -> pd.DataFrame:
        """By sample time, a row for each result: sampled, value, text, reported, known, expected, fate, withdrawn.

        `fate` is its latest, and `withdrawn` the time at which it was taken back, if it was.
        """
        raise NotImplementedError

    def events(self, target: str | None = None, start: int | None = None) -> pd.DataFrame:
        """The fields of `Event`, in the order recorded; for a target, its own and the site's."""
        raise NotImplementedError
