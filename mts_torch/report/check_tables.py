"""What `mts check` found, as tables and sentences in plant units."""

import numpy as np
import pandas as pd
from torch import Tensor

from mts_torch.records.options import quote
from mts_torch.records.table import Table
from mts_torch.report.columns import with_columns
from mts_torch.report.page import cell
from mts_torch.validation.audit import Audit
from mts_torch.validation.faults import LEAST_ROWS, STEPPED, Fault


def checked_table(table: Table, found: Audit) -> pd.DataFrame:
    """Every row with clear faults corrected. `corrected` names those sensors, and `suspect` any others flagged."""
    frame, replaced = table.frame.copy(deep=False), found.verdict.faulty.new_zeros(found.verdict.faulty.shape)
    for fault in found.faults:
        values = found.corrected[:, fault.column]
        frame[table.sensors[fault.column]] = values.cpu().numpy()
        replaced[fault.first : fault.last + 1, fault.column] = ~values[fault.first : fault.last + 1].isnan()
    suspect = found.verdict.faulty & ~replaced
    return with_columns(frame, corrected=_names(table, replaced), suspect=_names(table, suspect))


def fault_table(table: Table, faults: list[Fault]) -> pd.DataFrame:
    index, tags = table.frame.index, [table.sensors[fault.column] for fault in faults]
    columns = {
        "sensor": pd.array(tags, "str"),
        "start": index[[fault.first for fault in faults]],
        "end": index[[fault.last for fault in faults]],
        "size": np.array([fault.size for fault in faults]),
        "size_at_end": np.array([fault.final_size for fault in faults]),
        "unit": pd.array([table.units[tag] for tag in tags], "str"),
        "kind": pd.array([fault.kind for fault in faults], "str"),
        "rows": np.array([fault.last - fault.first + 1 for fault in faults], int),
        "goes_on": np.array([_goes_on(table, fault) for fault in faults], bool),
    }
    return pd.DataFrame(columns)


def sensor_table(table: Table, found: Audit) -> pd.DataFrame:
    checkable, std = found.checkable.cpu().numpy(), found.std.cpu().numpy()
    spread, clear = found.spread.cpu().numpy(), found.clear.cpu().numpy()
    states = np.select(
        [np.isnan(spread), ~checkable, clear > 1.5 * std],
        ["no: frozen or seldom sampled", "no: too little redundancy", "for large faults only"],
        "yes",
    )
    columns = {
        "Tag": [table.label(tag) for tag in table.sensors],
        "Checked": states,
        "Standard deviation": std,
        "Usual residual": np.where(checkable, spread, np.nan),
        "Smallest fault listed": np.where(checkable, clear, np.nan),
        "Rows flagged, %": np.where(
            checkable, 100 * found.verdict.faulty.sum(0).cpu().numpy() / len(table.frame), np.nan
        ).round(1),
    }
    return pd.DataFrame(columns)


def summary(table: Table, found: Audit) -> list[str]:
    """The headline, then whatever qualifies it."""
    unchecked = [tag for tag, can in zip(table.sensors, found.checkable.tolist(), strict=True) if not can]
    checked, count = len(table.sensors) - len(unchecked), len(found.faults)
    if not checked:
        return ["No tag can be checked: none can be predicted from the others. Add related tags."]
    amount = {0: "No lasting fault", 1: "1 lasting fault"}.get(count, f"{count} lasting faults")
    lines = [f"{amount} among the {checked} tags checked, in {len(table.frame):,} rows."]
    if doubted := list(dict.fromkeys(table.sensors[fault.column] for fault in found.doubtful)):
        lines.append(f"Possible faults, or else changes in the process: {quote(doubted, 12)}.")
    if unchecked:
        lines.append(f"Not checked, because they are frozen or have too little redundancy: {quote(unchecked, 12)}.")
    if (strange := float(found.verdict.strange.double().mean())) > 0.1:
        lines.append(f"{strange:.0%} of the rows are unlike the healthy reference, so faults in them may be missed.")
    return lines


def sentence(table: Table, fault: Fault) -> str:
    tag, index = table.sensors[fault.column], table.frame.index

    def offset(size: float) -> str:
        return " ".join([cell(float(f"{abs(size):.3g}")), *table.units[tag].split(), "high" if size > 0 else "low"])

    what = {
        "bias": f"read {offset(fault.size)}",
        "drift": f"drifted to {offset(fault.final_size)}",
        "stuck": "was stuck",
        "erratic": "was erratic",
    }[fault.kind]
    what = "held a steady value" if fault.doubt == STEPPED else what
    row = "" if isinstance(index, pd.DatetimeIndex) else "row "
    end = "on, and has not recovered" if _goes_on(table, fault) else f"to {index[fault.last]}"
    return f"{tag} {what} from {row}{index[fault.first]} {end}."


def _goes_on(table: Table, fault: Fault) -> bool:
    """Whether too few readings follow the fault to show that it has ended."""
    return bool(table.frame[table.sensors[fault.column]].iloc[fault.last + 1 :].count() < LEAST_ROWS)


def _names(table: Table, marked: Tensor) -> pd.Categorical:
    """Each row's marked sensors, joined by semicolons."""
    rows = marked.any(1).cpu().numpy()
    patterns, codes = np.unique(marked.cpu().numpy()[rows], axis=0, return_inverse=True)
    names, tags = np.full(len(rows), "", object), np.array(table.sensors, object)
    names[rows] = np.array(["; ".join(tags[pattern]) for pattern in patterns], object)[codes]
    return pd.Categorical(names)
