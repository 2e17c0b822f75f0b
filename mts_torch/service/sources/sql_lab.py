"""Lab results from a SQL query."""

import math
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from mts_torch.errors import InputError
from mts_torch.records.options import quote
from mts_torch.service.links import LabRow, Listing, Needs
from mts_torch.service.sources.cells import Names, decimal_mark, is_blank, moments, to_datetime, to_number
from mts_torch.service.sources.queries import Runner, safely_before
from mts_torch.service.sources.results import checked_windows, findings, uncorrected
from mts_torch.service.sources.settings import Query


class Cells(NamedTuple):
    """One row of the query, with None for a column that it lacks."""

    id: Any
    sampled: Any
    reported: Any
    started: Any
    analysis: Any
    value: Any


class SqlLab:
    """Reads the whole window at each poll, since no watermark shows a late commit, an update or a deletion."""

    def __init__(self, query: Query, needs: Needs, zone: str) -> None:
        self._runner, self._zone = Runner(query, "lab results"), ZoneInfo(zone)
        self._analyses, self._names = needs.analyses, Names(needs.analyses, needs)
        self._targets = list({config.target for config in needs.configs} or needs.analyses)
        self._parsed: dict[Cells, LabRow | None] = {}  # the rows of the last read; None if the time is unreadable
        self._mark: str | None = None

    def check(self) -> list[str]:
        rows = next(filter(None, (self.read(since).rows for since in checked_windows())), list[LabRow]())
        lines = findings(rows, self._analyses, self._runner.name, self._zone.key)
        if others := sorted({str(cells.analysis) for cells in self._parsed if not self._analysis(cells)}):
            lines.append(f"No sensor reads its other analyses: {quote(others, 12)}.")
        return lines + list(self.faults().values())

    def read(self, since: int) -> Listing:
        table = self._fetch(since)
        if self._mark is None and (mark := decimal_mark(cells.value for cells in table)):
            self._mark, self._parsed = mark, {}
        self._parsed = {cells: self._parsed.get(cells) or self._row(cells) for cells in table}
        rows = [row for cells in table if (row := self._parsed[cells])]
        unreadable = self._unreadable()
        if unreadable and not rows:
            raise InputError(self._runner.unreadable("sampled", [cells.sampled for cells in unreadable]))
        wanted = (row for row in rows if row.analysis and row.sampled >= since)
        results = [row for row in wanted if row.text or not math.isnan(row.value)]
        unsure = {str(cells.id) for cells in unreadable if cells.id is not None}
        return Listing(uncorrected(results), lambda row: row.sampled >= since and row.key not in unsure, of_table=True)

    def faults(self) -> dict[str, str]:
        """What the last read had to leave out."""
        times = [cells.sampled for cells in self._unreadable()]
        return {"sampled": self._runner.unreadable("sampled", times)} if times else {}

    def close(self) -> None:
        self._runner.close()

    def _fetch(self, since: int) -> list[Cells]:
        with self._runner.run(safely_before(since)) as result:
            needed = ["sampled", "value"] + ["analysis"] * (len(self._targets) > 1)
            names = self._runner.columns(result, needed)
            columns = dict(zip(names, zip(*result, strict=True), strict=False))
        count = len(columns.get("sampled", ()))
        columns.setdefault("analysis", (self._targets[0],) * count)
        return list(map(Cells, *(columns.get(name, [None] * count) for name in Cells._fields)))

    def _analysis(self, cells: Cells) -> str:
        return self._names.find(str(cells.analysis)) or ""

    def _unreadable(self) -> list[Cells]:
        lost = (cells for cells, row in self._parsed.items() if row is None)
        return [cells for cells in lost if self._analysis(cells) and not is_blank(cells.value)]

    def _row(self, cells: Cells) -> LabRow | None:
        """Its analysis is "" if it is not wanted. Without a result yet, it has neither value nor text."""
        sampled, reported, started = (
            moments(written, self._zone) if (written := to_datetime(cell)) else None for cell in cells[1:4]
        )
        if sampled is None:
            return None
        # The later run of the autumn's repeated hour cannot leak a result, unless that was reported before it.
        known = reported[1] if reported else None
        taken = sampled[0] if known is not None and known < sampled[1] else sampled[1]
        period = taken - started[0] if started and started[0] <= taken and started != sampled else None
        analysis = self._analysis(cells)
        value = to_number(cells.value, self._mark, self._names.units.get(analysis, ""))
        text = str(cells.value).strip() if math.isnan(value) and not is_blank(cells.value) else ""
        key = "" if cells.id is None else str(cells.id)
        return LabRow(analysis, taken, value, known, key, 0 if started == sampled else period, text)
