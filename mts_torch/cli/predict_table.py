"""`mts predict` for a MultiRateFuzzy, LSSVM or AANN, which take the rows as they are."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from mts_torch.cli.reading import read_record
from mts_torch.errors import InputError
from mts_torch.report.csv_file import write_csv
from mts_torch.runs.tables import TableModel, predict_record


def predict_table(model: Any, path: Path, arguments: Namespace, draft: Path) -> list[str]:
    """Write the outputs of the model from `path` at each row's time, and return what to say of them."""
    kind = type(model).__name__
    if not isinstance(model, TableModel):
        raise InputError(f"{path} holds a {kind}, not a soft sensor. Make one with `mts fit`.")
    if given := [name for name in ("save_state", "spec", "withdraw", "max_age") if getattr(arguments, name)]:
        option = f"--{given[0].replace('_', '-')}"
        raise InputError(f"{path} holds a {kind}, which has no state or interval. Leave out {option}.")
    table = predict_record(model, read_record(arguments, skip_empty=True))
    write_csv(table, draft)
    gaps = int(table.isna().any(axis=1).sum())
    lacking = f" ({gaps} are empty, for want of an input)" if gaps else ""
    return [f"The {kind}'s outputs at {len(table)} times{lacking}: {arguments.out}"]
