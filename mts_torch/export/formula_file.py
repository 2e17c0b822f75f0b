"""A soft sensor as a formula that a control system can run."""

from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from mts_torch.export import structured_text
from mts_torch.export.frozen import FrozenSensor
from mts_torch.export.reduction import reduce_sensor
from mts_torch.export.trial import Exported, run_formula, try_out
from mts_torch.files import replacing
from mts_torch.records.record import Record
from mts_torch.sensor.progress import Progress, quiet


def export_formula(
    model: Any,
    path: str | PathLike[str],
    record: Record | None = None,
    *,
    form: str = "linear",
    terms: int | None = None,
    progress: Progress = quiet,
) -> Exported:
    """Write a few terms that follow a sensor or a stream, with a bias update, as IEC 61131-3 Structured Text.

    Args:
        record: Data to backtest on, from the end of the model's training. The header then has the verdict.
        form: "linear" sums filtered tags. "fuzzy" may also weigh them by the fuzzy member's rules.
        terms: The most terms; by default 8, or 20 with rules.
    """
    frozen = FrozenSensor(model)
    formula = reduce_sensor(frozen, form, terms)
    usage, run = structured_text.usage(formula, frozen.config, frozen.period), partial(run_formula, frozen, formula)
    exported = try_out(usage, frozen, run, formula.update, record, progress)
    text = structured_text.write(formula, frozen.config, frozen.period, exported.finding)
    with replacing(Path(path)) as (draft,):
        draft.write_text(text, encoding="utf-8")
    return exported
