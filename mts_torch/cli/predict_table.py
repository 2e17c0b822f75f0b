"""`mts predict` for a MultiRateFuzzy, LSSVM or AANN, which take the rows as they are."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from mts_torch.cli.output import say
from mts_torch.cli.reading import read_record
from mts_torch.errors import InputError
from mts_torch.files import replacing
from mts_torch.report.csv_file import write_csv
from mts_torch.runs.tables import TableModel, predict_record


def predict_table(model: Any, path: Path, arguments: Namespace) -> None:
    """Write the outputs of the model from `path` at each sensor time."""
    kind = type(model).__name__
    if not isinstance(model, TableModel):
        raise InputError(f"{path} holds a {kind}, not a soft sensor. Make one with `mts fit`.")
    if arguments.save_state or arguments.spec:
        raise InputError(f"{path} holds a {kind}, which has no state or interval. Leave out --save-state and --spec.")
    with replacing(arguments.out) as (draft,):
        table = predict_record(model, read_record(arguments, skip_empty=True))
        write_csv(table, draft)
    gaps = int(table.isna().any(axis=1).sum())
    lacking = f" ({gaps} are empty, for want of an input)" if gaps else ""
    say(f"The {kind}'s outputs at {len(table)} times{lacking}: {arguments.out}")
