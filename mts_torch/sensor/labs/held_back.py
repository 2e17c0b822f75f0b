"""Lab results that are not learnt, and why."""

from dataclasses import astuple, dataclass

import numpy as np
import pandas as pd

from mts_torch.records.clock import to_index
from mts_torch.saved_keys import saved
from mts_torch.sensor.labs.outliers import HELD_BACK
from mts_torch.sensor.labs.table import LabTable

OUTLIER_REASON = "far from the estimate for its sample time"
RESTART_REASON = "sampled during a restart"


@dataclass(frozen=True)
class HeldBack:
    """`expected` is None if the result was never compared with an estimate."""

    sampled: int = saved("sampled")
    value: float = saved("value")
    expected: float | None = saved("expected")
    reason: str = saved("reason")


def outliers_in(labs: LabTable) -> list[HeldBack]:
    """The results that are held back because the others contradict them."""
    rows = labs.outlier_variance >= HELD_BACK
    columns = (labs.sampled[rows].tolist(), labs.reading[rows].tolist(), labs.expected[rows].tolist())
    return [
        HeldBack(sampled, value, expected, OUTLIER_REASON) for sampled, value, expected in zip(*columns, strict=True)
    ]


def held_back_table(held_back: list[HeldBack], zone: str | None) -> pd.DataFrame:
    """value, expected and reason, by sample time."""
    table = pd.DataFrame(map(astuple, held_back), columns=["sampled", "value", "expected", "reason"])
    table = table.astype({"expected": float}).sort_values("sampled", kind="stable")
    return table.set_axis(to_index(table.pop("sampled").to_numpy(np.int64), zone))
