"""Which lab results have been seen, so that repeats are ignored and corrections replace."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from mts_torch.saved_keys import saved
from mts_torch.sensor.arrivals import LabResult


class Novelty(Enum):
    """The values are what users are told."""

    NEW = "learnt"
    REPLICATE = "replicate"
    REPEAT = "repeat"
    CORRECTION = "correction"


@dataclass
class Entry:
    known: int = saved("known")
    value: float = saved("value")
    replaced: bool = saved("replaced", default=False)


@dataclass
class Ledger:
    """Entries by sample time (as text, since it is saved as JSON). Before `start` it lists only some samples."""

    start: int = saved("forgotten_before")
    entries: dict[str, list[Entry]] = saved("by_sample_time", default_factory=dict)

    def enter(self, result: LabResult) -> Novelty:
        """Record a result, and say what it is."""
        earlier = self.entries.setdefault(str(result.sampled), [])
        standing = [entry.value for entry in earlier if not entry.replaced]
        later = result.reported and all(result.known > entry.known for entry in earlier)
        if earlier and (standing != [result.value] if result.replaces else later and result.value not in standing):
            for entry in earlier:
                entry.replaced = True
            earlier.append(Entry(result.known, result.value))
            return Novelty.CORRECTION
        if any(entry.value == result.value for entry in earlier):
            return Novelty.REPEAT
        earlier.append(Entry(result.known, result.value))
        return Novelty.REPLICATE if standing else Novelty.NEW

    def values(self, sampled: int) -> list[float]:
        """All that have come for a sample time."""
        return [entry.value for entry in self.entries.get(str(sampled), [])]

    def standing(self, sampled: int) -> list[float]:
        """The values for a sample time that are neither corrected nor withdrawn."""
        return [entry.value for entry in self.entries.get(str(sampled), []) if not entry.replaced]

    def withdraw(self, sampled: int, value: float, *, for_good: bool) -> None:
        """Take a value back. Unless that is for good, it is new when it comes again."""
        entries = self.entries.get(str(sampled), [])
        for entry in entries:
            entry.replaced |= entry.value == value
        if not for_good:
            entries[:] = [entry for entry in entries if entry.value != value]

    def covers(self, sampled: int) -> bool:
        """Whether it can tell a new result for this sample time from one that has come before."""
        return sampled >= self.start or str(sampled) in self.entries

    def start_of_latest(self, count: int) -> int:
        """The earliest of so many latest sample times."""
        return sorted(map(int, self.entries))[-count:][0]

    def forget_before(self, time: int, sparing: Iterable[int]) -> None:
        self.start, spared = max(self.start, time), set(map(str, sparing))
        self.entries = {key: own for key, own in self.entries.items() if key in spared or int(key) >= self.start}
