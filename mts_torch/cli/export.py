"""`mts export`: a saved model to ONNX, or a soft sensor to a plain formula."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from mts_torch.cli.output import progress_bars, protect, say
from mts_torch.cli.reading import add_reading_arguments, read_record
from mts_torch.errors import InputError

if TYPE_CHECKING:
    from mts_torch.export.trial import Exported

FORMULA_SUFFIXES = (".st", ".txt")


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Given FILEs, it backtests what it writes on their lab results after the model's training."
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file from `mts fit`, --save-state or mts.save")
    add_reading_arguments(parser, required=False)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="FILE", help="NAME.onnx, or NAME.st or NAME.txt for a formula")
    add("--form", choices=["linear", "fuzzy"], help="a formula of filtered tags (the default), or one with fuzzy rules")
    add("--terms", type=int, metavar="N", help="the most terms in a formula; default: 8, or 20 if it is fuzzy")


def run(arguments: Namespace) -> None:
    as_onnx = arguments.out.suffix.lower() == ".onnx"
    if not as_onnx and arguments.out.suffix.lower() not in FORMULA_SUFFIXES:
        raise InputError(f"{arguments.out} names no format. End it in .onnx, or in .st or .txt for a formula.")
    if as_onnx and (arguments.form or arguments.terms is not None):
        raise InputError("--form and --terms are for a formula. Leave them out, or end --out in .st.")
    protect([*arguments.files, arguments.model], [arguments.out])

    from mts_torch.export.formula_file import export_formula
    from mts_torch.export.frozen import sensor_of
    from mts_torch.export.onnx_file import export_onnx
    from mts_torch.sensor.loading import has_sensor
    from mts_torch.storage.model_file import load

    model = load(arguments.model)
    record = read_record(arguments, like=sensor_of(model)) if arguments.files else None
    with progress_bars() as progress:
        if as_onnx:
            exported = export_onnx(model, arguments.out, record, progress=progress)
        else:
            options = {"form": arguments.form or "linear", "terms": arguments.terms}
            exported = export_formula(model, arguments.out, record, progress=progress, **options)
    for line in exported.usage.splitlines():
        say(line)
    if has_sensor(model):
        name = "ONNX model with bias update" if as_onnx else "Formula with bias update"
        for line in _findings(exported, name, sensor_of(model).compare):
            say(line)
    say(f"Wrote {arguments.out}")


def _findings(exported: "Exported", name: str, compare: str | None) -> list[str]:
    from mts_torch.report.backtest_text import contest_lines, error_lines, left_out
    from mts_torch.sensor.backtest.advice import estimator_names

    table, judged, judgement = exported.comparison, exported.judged, exported.judgement
    if table is None or judgement is None:
        return [exported.finding, "For one, fit with --until, and give the data files here."]
    names = estimator_names(exported.inferential)
    ours = {name: judgement.rmse, names["estimate"]: exported.rmse()["estimate"]}
    return [
        *error_lines(judgement, ours, names, str(table.index[0])),
        *contest_lines(judgement, "export", names),
        *filter(None, [left_out(exported.left_out, table, judged, "exported")]),
        *[f"The files have no {compare}, so it is no rival here."] * (compare is not None and not exported.inferential),
        exported.finding.splitlines()[0],
    ]
