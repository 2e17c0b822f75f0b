"""The tables of `mts impute`: the filled table, the record of fills, and summaries by tag and by gap."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mts_torch.cleaning.repair import Fills
from mts_torch.cleaning.series import NORMAL_90
from mts_torch.records.table import Table

# A fill's standard deviation as a share of its tag's own: below the first it is good, from the second a guess.
GOOD, GUESS = 0.35, 0.8
GRADES = ("good", "rough", "guess")


@dataclass(frozen=True, eq=False)
class Imputation:
    """A table and what was filled into it.

    Attributes:
        table: As it was read.
        fills: For each of its sensors, the fills that were made.
        left: For each, the number of gap cells that were left empty on request.
    """

    table: Table
    fills: dict[str, Fills]
    left: dict[str, int]

    @classmethod
    def of(cls, table: Table, fills: list[Fills], *, longest: int | None, guesses: bool) -> "Imputation":
        """Keep the fills of gaps of at most `longest` values, and guesses only if `guesses`."""
        kept, left = {}, {}
        for tag, own in zip(table.sensors, fills, strict=True):
            keep = (np.bincount(own.gaps)[own.gaps] <= (longest or np.inf)) & (guesses | (grades(own) < 2))
            kept[tag] = Fills(own.rows[keep], own.values[keep], own.std[keep], own.gaps[keep], own.spread, own.least)
            left[tag] = int((~keep).sum())
        return cls(table, kept, left)

    def filled(self) -> pd.DataFrame:
        columns = {tag: self.table.frame[tag].to_numpy() for tag in self.table.frame}
        for tag, own in self.fills.items():
            columns[tag] = columns[tag].copy()
            columns[tag][own.rows] = own.values
        return pd.DataFrame(columns, self.table.frame.index, copy=False)

    def record(self) -> pd.DataFrame:
        """One line a fill, tag by tag."""
        fills = list(self.fills.values())
        rows, values, std = (np.concatenate([own[field] for own in fills]) for field in range(3))
        lower, upper = np.concatenate([own.interval() for own in fills], 1)
        tags = np.repeat(np.arange(len(fills)), [len(own.rows) for own in fills])
        columns = {
            "tag": pd.Categorical.from_codes(tags, list(self.fills)),
            "value": values,
            "std": std,
            "lower": lower,
            "upper": upper,
            "grade": pd.Categorical.from_codes(np.concatenate([grades(own) for own in fills]), GRADES),
            "gap_length": np.concatenate([np.bincount(own.gaps)[own.gaps] for own in fills]),
        }
        return pd.DataFrame(columns, self.table.frame.index[rows], copy=False)

    @cached_property
    def by_tag(self) -> pd.DataFrame:
        """The tags with gaps, the most filled first."""
        measured = self.table.frame.count()
        lines = [
            {
                "tag": tag,
                "measured": int(measured[tag]),
                "filled": len(own.rows),
                **dict(zip(GRADES, np.bincount(grades(own), minlength=3).tolist(), strict=True)),
                "left empty": self.left[tag],
                "longest gap (values)": int(np.bincount(own.gaps).max(initial=0)),
                "typical 90% interval, ±": NORMAL_90 * pd.Series(own.std).median(),
                "the tag's 90% spread, ±": NORMAL_90 * own.spread,
            }
            for tag, own in self.fills.items()
        ]
        frame = pd.DataFrame(lines).sort_values("filled", ascending=False, kind="stable")
        return frame[frame["filled"] + frame["left empty"] > 0]

    def longest_gaps(self, count: int) -> pd.DataFrame:
        index, lines = self.table.frame.index, []
        longest = pd.Series({tag: np.bincount(own.gaps).max(initial=0) for tag, own in self.fills.items()})
        for tag in longest.index[longest.rank(method="first", ascending=False) <= count]:
            own = self.fills[tag]
            _, firsts, lengths = np.unique(own.gaps, return_index=True, return_counts=True)
            for gap in np.argsort(-lengths, kind="stable")[:count]:
                run = slice(firsts[gap], firsts[gap] + lengths[gap])
                ends = index[own.rows[run][[0, -1]]].tolist()
                worst = GRADES[grades(own, run).max()]
                lines.append((self.table.label(tag), *ends, int(lengths[gap]), NORMAL_90 * own.std[run].max(), worst))
        frame = pd.DataFrame(lines, columns=["tag", "from", "to", "values", "widest 90% interval, ±", "worst grade"])
        return frame.sort_values("values", ascending=False, kind="stable").head(count)

    def summary(self) -> str:
        tags = self.by_tag
        filled, good, rough, guess, left = (int(tags[name].sum()) for name in ("filled", *GRADES, "left empty"))
        if not filled + left:
            return f"None of the {len(self.fills)} tags has a gap, so nothing was changed."
        return (
            f"Filled {filled:,} missing values in {(tags['filled'] > 0).sum()} of {len(self.fills)} tags: "
            f"{good:,} good, {rough:,} rough, and {guess:,} guesses that are little better than the tag's average. "
            + (f"Left {left:,} empty, as asked. " if left else "")
            + "No measured value was changed."
        )


def grades(fills: Fills, run: slice = slice(None)) -> np.ndarray:
    """Places in GRADES. An unknown std is a guess."""
    std = fills.std[run]
    return 2 - (std <= GOOD * fills.spread).astype(np.int8) - (std <= GUESS * fills.spread)
