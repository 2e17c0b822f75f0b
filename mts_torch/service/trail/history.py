"""The trail as tables and a report for people: what `mts history` writes."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from mts_torch.report.csv_file import write_csv
from mts_torch.report.history_page import Overview, render_overview, render_target
from mts_torch.service.links import joined
from mts_torch.service.model_clock import ModelClock
from mts_torch.service.trail.entries import Step, Version
from mts_torch.service.trail.fates import ROLLED_BACK
from mts_torch.service.trail.frames import as_frame, merged, with_times
from mts_torch.service.trail.saved_models import SavedModel, latest_model
from mts_torch.service.trail.scoring import scored
from mts_torch.service.trail.store import Trail

TABLES = ("estimates.csv", "results.csv", "events.csv", "versions.csv", "readings.csv", "lab.csv")
REPORT = "report.html"
RESULT_COLUMNS = ["target", "sampled", "value", "fate", "known", "reported", "expected", "withdrawn", "text", "key"]
BATCH_STEPS = 1000


class Span(NamedTuple):
    """Both ends count, and None leaves one open."""

    start: int | None
    end: int | None

    def of(self, table: pd.DataFrame, column: str = "time") -> pd.DataFrame:
        low, high = np.iinfo(np.int64).min, np.iinfo(np.int64).max
        return table[
            table[column].between(low if self.start is None else self.start, high if self.end is None else self.end)
        ]


class History:
    """Some targets' part of a trail. `pages` has the name of each one's report."""

    def __init__(self, trail: Trail, pages: dict[str, str], span: Span) -> None:
        self._trail, self._pages, self._span = trail, pages, span
        self._clock: ModelClock | None = None  # of readings.csv and lab.csv: the first model's
        self._zone: str | None = trail.zone or None
        self._delays: dict[str, int] = {}

    def write(self, paths: dict[str, Path]) -> list[Overview]:
        """Write the TABLES, the REPORT and the pages, each to its path."""
        events = self._span.of(self._trail.events())
        events = self._shown(events[events["target"].isin(["", *self._pages])], "time")
        versions = version_table(self._trail, self._pages)
        overviews, results = [], []
        for place, (target, page) in enumerate(self._pages.items()):
            estimates, own = self._trail.estimates(target, *self._span), self._trail.results(target)
            estimates = self._shown(estimates, "time", "issued")
            estimates.insert(1, "target", target)
            write_csv(estimates, paths["estimates.csv"], append=place > 0)
            results.append(self._span.of(own, "sampled").assign(target=target))
            result = None
            if (model := latest_model(self._trail, target)) is not None:
                self._follow(model)
                learnt = Span(None, self._span.end).of(own, "sampled")
                result = scored(self._trail, model, estimates.set_index("time"), learnt)
            overviews.append(Overview.of(target, page, estimates, len(results[-1]), result))
            concerning = events[events["target"].isin(["", target])], versions[versions["target"] == target]
            up = None if page == REPORT else REPORT
            text = render_target(overviews[-1], result, *concerning, self._trail.zone, up)
            paths[page].write_text(text, encoding="utf-8")
        if REPORT not in self._pages.values():
            paths[REPORT].write_text(render_overview(overviews, events, self._trail.zone), encoding="utf-8")
        if not self._pages:
            none = self._trail.estimates("").assign(target="")
            write_csv(none[["time", "target", *none.columns[1:-1]]], paths["estimates.csv"])
        table = pd.concat(results or [self._trail.results("").assign(target="")], ignore_index=True)
        write_csv(self._shown(table, "sampled", "known", "reported", "withdrawn")[RESULT_COLUMNS], paths["results.csv"])
        write_csv(events, paths["events.csv"])
        write_csv(versions, paths["versions.csv"])
        write_csv(self._lab(table), paths["lab.csv"])
        for place, part in enumerate(self._readings()):
            write_csv(part, paths["readings.csv"], append=place > 0)
        return overviews

    def _shown(self, table: pd.DataFrame, *columns: str) -> pd.DataFrame:
        return with_times(table, self._trail.zone or None, columns)

    def _follow(self, model: SavedModel) -> None:
        if self._clock is None:
            self._clock, self._zone = model.clock, model.config.zone and self._zone
        self._delays = model.config.offer.measured | self._delays

    def _for_models(self, table: pd.DataFrame, *columns: str) -> pd.DataFrame:
        """A model without a zone reads only times without one."""
        if (clock := self._clock) is not None:
            table = table.assign(**{name: clock.to_model(table[name].to_numpy(np.int64)) for name in columns})
        return with_times(table, self._zone, columns)

    def _lab(self, results: pd.DataFrame) -> pd.DataFrame:
        """Each result as reported when the sensor came to know it. A later row corrects one, but cannot void it."""
        listed = results["withdrawn"].isna() | results["fate"].str.startswith("withdrawn: corrected")
        table = results.loc[listed & (results["fate"] != ROLLED_BACK), ["sampled", "known", "target", "value"]]
        table = table.dropna().sort_values("known", kind="stable")
        return self._for_models(table, "sampled", "known").rename(columns={"known": "reported", "target": "analysis"})

    def _readings(self) -> Iterator[pd.DataFrame]:
        """First the header alone, and then the rows in parts, since those of a large site would not fit in memory."""
        tags = self._trail.tags()
        if len(self._pages) < len(self._trail.targets()) and self._delays:
            tags = [tag for tag in tags if tag in self._delays]
        yield pd.DataFrame(columns=["time", *tags])
        start = self._span.start
        steps = self._trail.steps_after(0 if start is None else self._trail.last_step(start - 1))
        while batch := list(islice(steps, BATCH_STEPS)):
            rows = merged(self._dated_back(batch)).reindex(columns=tags)
            rows = rows.loc[start : self._span.end]
            yield rows.set_axis(self._for_models(pd.DataFrame({"time": rows.index}), "time")["time"])

    def _dated_back(self, steps: list[Step]) -> Iterator[pd.DataFrame]:
        """A live reading of a tag with a delay goes where an export would have it."""
        yield from map(as_frame, joined([step.readings for step in steps if step.dated_back]))
        for frame in map(as_frame, joined([step.readings for step in steps if not step.dated_back])):
            late = [tag for tag in frame if self._delays.get(tag)]
            yield frame.drop(columns=late)
            for tag in late:
                yield frame[[tag]].set_axis(frame.index - self._delays[tag]).dropna()


def version_table(trail: Trail, targets: Iterable[str]) -> pd.DataFrame:
    """target, number, time, kind, restores, origin, and file, which is empty once it is dropped."""
    kept, chosen = set(trail.versions(kept=True)), set(targets)
    versions = [own if own in kept else own._replace(file="") for own in trail.versions() if own.target in chosen]
    table = pd.DataFrame(versions, columns=Version._fields).astype({"restores": "Int64"})
    table = table[["target", "number", "time", "kind", "restores", "origin", "file"]]
    return with_times(table, trail.zone or None, ["time"])
