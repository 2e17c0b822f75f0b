"""The tables of `mts denoise`: the cleaned table, each row's score, and the record of odd values."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mts_torch.cleaning.denoiser import Denoiser
from mts_torch.cleaning.episodes import plant_states
from mts_torch.records.table import Table
from mts_torch.report.tables import rounded

ACTIONS = {"blank": "emptied", "replace": "replaced", "drop": "row dropped", "keep": "kept"}
OUTCOMES = {
    "blank": "Those values are emptied in result.csv",
    "replace": "In result.csv they are replaced by the values expected from the other tags",
    "drop": "Those rows are left out of result.csv",
    "keep": "result.csv keeps them",
}
TELLING_TAGS = 3


@dataclass(frozen=True, eq=False)
class Denoising:
    """A table and what is odd in it.

    Attributes:
        table: As it was read.
        action: What becomes of odd values; one of ACTIONS.
        scores: For every row: score, limit, odd, and regime from 1. Rows without a sensor's value have no score.
            Those of a rare but lasting state of the plant are a regime of their own, and have no limit.
        odd_rows: The places of the odd rows.
        blamed: Their odd values, (odd rows, sensors).
        expected: What the rest of each such row suggests.
        centres: Of the regimes, the largest first.
    """

    table: Table
    action: str
    scores: pd.DataFrame
    odd_rows: NDArray[np.intp]
    blamed: NDArray[np.bool_]
    expected: NDArray[np.float64]
    centres: pd.DataFrame

    @classmethod
    def of(cls, table: Table, denoiser: Denoiser, action: str) -> "Denoising":
        """Fit the denoiser to the table's sensors and judge every row."""
        sensors = table.frame[table.sensors]
        score, limit, regime = (part.cpu().numpy() for part in denoiser.fit(sensors).assess(sensors))
        has_value, order = (
            sensors.notna().any(axis=1).to_numpy(),
            denoiser.shares.argsort(descending=True, stable=True).cpu().numpy(),
        )
        odd = (score > limit) & has_value
        blamed, expected = (part.cpu().numpy() for part in denoiser.explain(sensors[odd]))
        centres, regime = denoiser.centres.cpu().numpy()[order], order.argsort()[regime]
        odd_rows, limit = np.flatnonzero(odd), limit.copy()
        finds_regimes = denoiser.recipe == "default" and denoiser.clusters is None
        for run in plant_states(sensors.to_numpy(), odd_rows, blamed) if finds_regimes else []:
            rows = odd_rows[run]
            odd[rows], regime[rows], limit[rows] = False, len(centres), np.nan
            centres = np.vstack([centres, sensors.iloc[rows].median().to_numpy()])
        blamed, expected = blamed[odd[odd_rows]], expected[odd[odd_rows]]
        columns = {
            "score": np.where(has_value, score, np.nan),
            "limit": np.where(has_value, limit, np.nan),
            "odd": odd,
            "regime": pd.arrays.IntegerArray(regime + 1, odd | ~has_value),
        }
        centres = pd.DataFrame(centres, columns=table.sensors)
        return cls(table, action, pd.DataFrame(columns, sensors.index), np.flatnonzero(odd), blamed, expected, centres)

    @property
    def excess(self) -> pd.Series:
        """Each row's score over its limit. Regimes have limits of their own, so only this compares rows."""
        return self.scores["score"] / self.scores["limit"]

    def cleaned(self) -> pd.DataFrame:
        frame = self.table.frame
        if self.action in ("drop", "keep"):
            return frame[~self.scores["odd"].to_numpy()] if self.action == "drop" else frame
        columns = {tag: frame[tag].to_numpy() for tag in frame}
        for tag, blamed, expected in zip(self.table.sensors, self.blamed.T, self.expected.T, strict=True):
            columns[tag] = columns[tag].copy()
            columns[tag][self.odd_rows[blamed]] = expected[blamed] if self.action == "replace" else np.nan
        return pd.DataFrame(columns, frame.index, copy=False)

    def record(self) -> pd.DataFrame:
        """One line an odd value, in time order."""
        places, tags = self.blamed.nonzero()
        rows = self.odd_rows[places]
        columns = {
            "tag": pd.Categorical.from_codes(tags, self.table.sensors),
            "value": self.table.frame[self.table.sensors].iloc[self.odd_rows].to_numpy()[places, tags],
            "expected": self.expected[places, tags],
            "score": self.scores["score"].to_numpy()[rows],
            "limit": self.scores["limit"].to_numpy()[rows],
            "action": ACTIONS[self.action],
        }
        return pd.DataFrame(columns, self.table.frame.index[rows])

    def episodes(self, count: int) -> pd.DataFrame:
        """The runs of odd rows that are furthest over the limit, each with what its worst row read."""
        index, scores = self.table.frame.index, self.excess.to_numpy()
        ranks = np.isfinite(scores).cumsum()[self.odd_rows]
        firsts, scores = np.flatnonzero(np.diff(ranks, prepend=-1) > 1), scores[self.odd_rows]
        ends, lines = np.append(firsts[1:], len(scores)), []
        for run in np.argsort(-np.maximum.reduceat(scores, firsts), kind="stable")[:count]:
            first, end = firsts[run], ends[run]
            worst, span = first + scores[first:end].argmax(), index[self.odd_rows[[first, end - 1]]].tolist()
            lines.append((*span, int(end - first), float(scores[worst]), self._reason(worst)))
        return pd.DataFrame(lines, columns=["from", "to", "rows", "peak score ÷ limit", "readings at the peak"])

    def regimes(self) -> pd.DataFrame:
        """Each regime's rows, and the tags that most set it apart from the largest."""
        counts, spread = self.scores["regime"].value_counts(), self.table.frame[self.table.sensors].std()
        lines = []
        for place, centre in self.centres.iterrows():
            apart = ((centre - self.centres.iloc[0]).abs() / spread).nlargest(TELLING_TAGS)
            telling = [
                f"{self.table.label(tag)} {centre[tag]:.4g} against {self.centres[tag].iloc[0]:.4g}"
                for tag in apart.index[apart > 0.5 * apart.max()]
            ]
            lines.append((place + 1, int(counts.get(place + 1, 0)), "; ".join(telling)))
        return pd.DataFrame(lines, columns=["regime", "rows", "how it differs from regime 1"])

    def by_tag(self) -> pd.Series:
        """Counts of odd values, the most first."""
        counts = pd.Series(self.blamed.sum(0), self.table.sensors)
        return counts[counts > 0].sort_values(ascending=False, kind="stable")

    def summary(self) -> str:
        kept = int(self.scores["score"].count() - self.scores["limit"].count())
        states = f" {kept:,} rows of rare but lasting states of the plant are kept, and listed as regimes."
        return self._outcome() + states * (kept > 0)

    def _outcome(self) -> str:
        rows, odd, tags = int(self.scores["score"].count()), len(self.odd_rows), self.by_tag()
        if not odd:
            return f"None of the {rows:,} rows is an outlier, so nothing was changed."
        most = ", ".join(f"{tag} ({count:,})" for tag, count in tags.head(TELLING_TAGS).items())
        return (
            f"{odd:,} of {rows:,} rows ({rounded(100 * odd / rows, 2)}%) are outliers. "
            f"In them, {tags.sum():,} values are flagged, most often in {most}. {OUTCOMES[self.action]}."
        )

    def _reason(self, place: int) -> str:
        tags = np.flatnonzero(self.blamed[place])
        row = self.table.frame[self.table.sensors].iloc[self.odd_rows[place]]
        parts = [
            f"{self.table.label(row.index[tag])} read {row.iloc[tag]:.4g}, expected {self.expected[place, tag]:.4g}"
            for tag in tags[:TELLING_TAGS]
        ]
        return "; ".join(parts) + (f"; and {len(tags) - TELLING_TAGS} more" if len(tags) > TELLING_TAGS else "")
