"""The tables and the summary of `mts modes`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mts_torch.automaton.description import Transition, transitions
from mts_torch.automaton.hybrid import HybridAutomaton
from mts_torch.records.clock import describe_duration
from mts_torch.records.table import Table
from mts_torch.report.columns import with_columns

JITTER, UNEVEN_SHARE = 0.5, 0.02  # of the usual step between rows, and of the steps
TOLD_APART = {
    "levels": "the levels at which the tags stay",
    "clock": "the course that the outputs take after each switch",
    "dynamics": "how the outputs follow the inputs and their own past",
}


@dataclass(frozen=True, eq=False)
class ModeStudy:
    """An automaton, and the table and tags that it was fitted on."""

    table: Table
    outputs: list[str]
    inputs: list[str]
    model: HybridAutomaton

    @property
    def tags(self) -> list[str]:
        return self.outputs + self.inputs

    @property
    def watched(self) -> list[str]:
        """The outputs that the automaton reads."""
        return self.model.names or self.outputs

    @cached_property
    def modes(self) -> NDArray[np.int64]:
        return self.model.modes.cpu().numpy()

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        return self.model.visits.starts.clamp_min(0).cpu().numpy()

    @cached_property
    def levels(self) -> pd.DataFrame:
        """Each tag's mean, modes x tags."""
        return self.table.frame[self.tags].groupby(self.modes).mean()

    @cached_property
    def telling(self) -> list[str]:
        """The tags, first those whose means differ most between the modes; with inputs, the outputs lead."""
        frame = self.table.frame[self.tags]
        spread = (self.levels.max() - self.levels.min()) / frame.groupby(self.modes).std().mean()
        ranked = spread.fillna(0).sort_values(ascending=False, kind="stable").index
        return [tag for group in (self.outputs, self.inputs) for tag in ranked if tag in group]

    @cached_property
    def transitions(self) -> list[Transition]:
        return transitions(self.model, self.watched + self.inputs)

    def span(self, rows: float) -> str:
        """So many rows as a time, if the rows are evenly spaced."""
        return f"{rows:,.0f} rows" if self._period is None else describe_duration(int(rows) * self._period)

    def guard(self, transition: Transition) -> str:
        shortest, usual, longest = map(self.span, transition.stays.tolist())
        after = f"after {'about ' * (shortest != longest)}{usual}" + (
            f" ({shortest.removesuffix(' rows')} to {longest})" if shortest != longest else ""
        )
        if transition.condition:
            return f"when {transition.condition}" + (f", {after}" if transition.timed else "")
        return after if transition.timed else f"by chance, {after}"

    def segments(self) -> pd.DataFrame:
        """One row a visit: when, which mode, and each tag's mean."""
        index, lengths = self.table.frame.index, np.diff(self.starts, append=len(self.modes))
        means = self.table.frame[self.tags].groupby(np.arange(len(lengths)).repeat(lengths)).mean()
        own = {"start": index[self.starts], "end": index[self.starts + lengths - 1], "rows": lengths}
        frame = with_columns(means, **own, mode=self.modes[self.starts])
        return frame[[*frame.columns[len(self.tags) :], *self.tags]]

    def rows(self) -> pd.DataFrame:
        """Each row's mode judged from the whole record, and as the causal filter saw it at the time."""
        frame = self.table.frame
        chances = self.model.filter(frame[self.watched], frame[self.inputs] if self.inputs else None)[0].cpu().numpy()
        live = {"live_mode": chances.argmax(1), "live_probability": chances.max(1).round(4)}
        return pd.DataFrame({"mode": self.modes, **live}, frame.index)

    def mode_table(self, tags: int) -> pd.DataFrame:
        visits = pd.Series(np.diff(self.starts, append=len(self.modes))).groupby(self.modes[self.starts])
        own = {
            "Mode": self.levels.index,
            "Share of time": (visits.sum() / len(self.modes)).map("{:.1%}".format),
            "Visits": visits.size(),
            "Usual stay": self._usual_stays() if self._is_uneven else visits.median().map(self.span),
        }
        return pd.concat([pd.DataFrame(own), self.levels[self.telling[:tags]].rename(columns=self.table.label)], axis=1)

    def transition_table(self) -> pd.DataFrame:
        rows = [
            (each.source, each.target, each.seen, f"{each.share:.0%}", self.guard(each)) for each in self.transitions
        ]
        return pd.DataFrame(rows, columns=["From mode", "To mode", "Times seen", "Share of exits", "Condition"])

    def summary(self) -> str:
        count, switches = len(self.levels), len(self.starts) - 1
        if not switches:
            why = (
                "One equation fits all of it."
                if self.model.structure == "dynamics"
                else "No tag moves between separate levels or repeats a course."
            )
            return f"The record has one mode. {why}"
        if count == 1:
            return f"The record has one mode, which starts afresh {_counted(switches, 'time', 'times')}."
        recurring = int((np.bincount(self.modes[self.starts]) > 1).sum())
        recur = (
            "all recur"
            if recurring == count
            else "none recurs"
            if not recurring
            else _counted(recurring, "recurs", "recur")
        )
        found = f"Found {count} modes, of which {recur}, and {_counted(switches, 'switch', 'switches')}."
        return f"{found} They differ in {TOLD_APART[self.model.structure]}."

    def _usual_stays(self) -> pd.Series:
        """Each mode's median stay by the clock."""
        stays = np.add.reduceat(np.append(self._steps, self._steps[-1]), self.starts)
        return pd.Series(stays).groupby(self.modes[self.starts]).median().astype("int64").map(describe_duration)

    @cached_property
    def _steps(self) -> NDArray[np.int64]:
        index = self.table.frame.index
        return np.diff(index.as_unit("ns").asi8) if isinstance(index, pd.DatetimeIndex) else np.empty(0, np.int64)

    @cached_property
    def _is_uneven(self) -> bool:
        """Whether more than the odd outage breaks the rows' beat, as where a historian stores only changes."""
        usual = np.median(self._steps) if len(self._steps) else 0
        return bool(np.count_nonzero(np.abs(self._steps - usual) > JITTER * usual) > UNEVEN_SHARE * len(self._steps))

    @cached_property
    def _period(self) -> int | None:
        return None if self._is_uneven or not len(self._steps) else int(np.median(self._steps)) or None


def _counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"
