"""Lab results from a SQL query."""

import math
from zoneinfo import ZoneInfo

from mts_torch.records.names import bare_name
from mts_torch.service.links import LabRow, Listing, Needs
from mts_torch.service.sources.cells import is_blank, moments, to_datetime, to_number
from mts_torch.service.sources.queries import Runner, safely_before
from mts_torch.service.sources.settings import Query


class SqlLab:
    def __init__(self, query: Query, needs: Needs, zone: str) -> None:
        self._runner, self._zone = Runner(query, "lab results"), ZoneInfo(zone)
        self._analyses = {bare_name(name): name for name in needs.analyses}

    def check(self) -> list[str]:
        return [f"{len(self.read(0).rows)} lab results"]

    def read(self, since: int) -> Listing:
        rows = []
        with self._runner.run(safely_before(since)) as result:
            names = list(self._runner.positions(result, ["sampled", "value"]))
            for cells in (dict(zip(names, row, strict=True)) for row in result):
                analysis = self._analyses.get(bare_name(str(cells.get("analysis", next(iter(self._analyses))))))
                sampled, reported = (to_datetime(cells.get(name)) for name in ("sampled", "reported"))
                if analysis and sampled and not is_blank(cells["value"]):
                    value = to_number(cells["value"], None)
                    times = moments(sampled, self._zone)[1], reported and moments(reported, self._zone)[1]
                    text = str(cells["value"]) if math.isnan(value) else ""
                    rows.append(LabRow(analysis, times[0], value, times[1], str(cells.get("id", "")), text=text))
        return Listing([row for row in rows if row.sampled >= since], lambda row: row.sampled >= since)

    def close(self) -> None:
        self._runner.close()
