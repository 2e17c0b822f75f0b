"""What the lab has added, corrected, re-timed or voided, from one listing of its results to the next."""

from collections.abc import Iterable
from typing import NamedTuple

from mts_torch.service.links import Identity, LabRow, Listing
from mts_torch.service.settings import SECOND

# A table may keep only its latest days. So an old result that drops off the far end of a listing is not voided.
SHORTEST_TABLE = 86400 * SECOND


class Change(NamedTuple):
    """A result to enter, or to take back.

    Attributes:
        due: The time of the first row that may know it.
        withdrawn: Why the result is taken back; "" if it is new.
        again: It has been entered before, and needs no record if the sensor still has it.
    """

    row: LabRow
    due: int
    withdrawn: str = ""
    again: bool = False


class LabChanges:
    """One target's results that have been entered, and the changes that wait.

    Args:
        delay: The lab's usual one, for results without a reported time.
    """

    def __init__(self, standing: Iterable[LabRow], delay: int) -> None:
        self._standing, self._delay = {row.identity: row for row in standing}, delay
        self._waiting: list[Change] = []
        self._doubted: list[Change] = []
        self._failed: list[Change] = []
        self._withdrawn: dict[Identity, Change] = {}

    def __len__(self) -> int:
        return len(self._waiting) + len(self._failed)

    @property
    def failing(self) -> bool:
        return bool(self._failed)

    def entered(self, key: Identity) -> LabRow | None:
        return self._standing.get(key)

    def expected_in(self, listing: Listing, since: int) -> int:
        """How many of the entered results the listing ought to have."""
        return sum(row.sampled >= since and listing.covers(row) for row in self._standing.values())

    def follow(self, rows: list[LabRow], listing: Listing, since: int, now: int, present: int) -> None:
        """Compare with the target's `rows` of a listing that was read at `now`. The sensor is at `present`."""
        self._standing = {key: row for key, row in self._standing.items() if row.sampled >= since}
        self._withdrawn = {key: change for key, change in self._withdrawn.items() if change.row.sampled >= since}
        listed = {row.identity: row for row in reversed(rows)}
        dues = {change.row.identity: change.due for change in self._waiting}
        new = [
            Change(row, max(row.sampled, row.reported or dues.get(key, min(row.sampled + self._delay, now))))
            for key, row in listed.items()
            if key not in self._standing
        ]
        unread = [c for c in self._waiting if not (c.withdrawn or c.row.identity in listed or listing.covers(c.row))]
        gone = [row for key, row in self._standing.items() if key not in listed and listing.covers(row)]
        if gone and listing.of_table:
            oldest = min([present - SHORTEST_TABLE, *(row.sampled for row in listing.rows)])
            gone = [row for row in gone if row.sampled >= oldest]
        withdrawals = [_withdrawal(row, new) for row in gone]
        self._waiting = sorted([*withdrawals, *new, *unread], key=lambda c: (c.due, not c.withdrawn, c.row.sampled))

    def enter_again(self) -> None:
        """The sensor has gone back to an earlier state, which may lack results, or have withdrawn ones."""
        self._doubted = [Change(row, row.sampled, again=True) for row in self._standing.values()]
        self._doubted[:0] = [change._replace(due=0, again=True) for change in self._withdrawn.values()]

    def try_again(self, changes: Iterable[Change], due: int) -> None:
        """These were taken, and could not be learnt."""
        self._failed += [change._replace(due=due) for change in changes]

    def next_due(self, after: int) -> int | None:
        """When a change can next be taken, for rows that have reached `after`."""
        moments = (max(change.due, change.row.sampled + 1) for change in self._waiting)
        return min((moment for moment in moments if moment > after), default=None)

    def take_due(self, present: int, upcoming: int) -> list[Change]:
        """Those that the row at `upcoming` may know, of samples up to the sensor's `present`. They count as entered."""

        def is_due(change: Change) -> bool:
            return change.due <= upcoming and (change.row.sampled <= present or bool(change.withdrawn))

        news = [change for change in self._waiting if is_due(change)]
        overtaken = {change.row.identity for change in news}
        old = [c for c in (*self._doubted, *self._failed) if is_due(c) and c.row.identity not in overtaken]
        if news or old:
            self._doubted, self._failed, self._waiting = (
                [c for c in own if not (is_due(c) or c.row.identity in overtaken)]
                for own in (self._doubted, self._failed, self._waiting)
            )
        for change in news:
            if change.withdrawn:
                self._standing.pop(change.row.identity, None)
                self._withdrawn[change.row.identity] = change
            else:
                self._standing[change.row.identity] = change.row
                self._withdrawn.pop(change.row.identity, None)
        return old + news


def _withdrawal(row: LabRow, new: list[Change]) -> Change:
    """A result that is replaced stands until its replacement is due."""
    for change in new:
        if change.row.sampled == row.sampled:
            return Change(row, change.due, f"corrected to {change.row.text or format(change.row.value, 'g')}")
    for change in new:
        if row.key and change.row.key == row.key:
            return Change(row, change.due, "re-timed")
    return Change(row, 0, "voided")
