"""`mts modes`: the operating modes of a record, and what leads from one to the next."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from mts_torch.cli.output import say
from mts_torch.cli.reading import print_notes
from mts_torch.cli.table_command import REPORT, RESULT, add_table_arguments, name_report, read_tags, writing
from mts_torch.errors import InputError

if TYPE_CHECKING:
    from mts_torch.automaton.hybrid import HybridAutomaton
    from mts_torch.records.table import Table

ROWS, MODEL = "rows.csv", "automaton.mts"
MOST_LINES = 8
MOST_UNSCREENED = 200  # tags, where no search for levels can choose among them


def add_arguments(parser: ArgumentParser) -> None:
    add_table_arguments(parser, ROWS, MODEL)
    add = parser.add_argument
    add("--outputs", nargs="+", metavar="TAG", help="the tags that show the modes; by default all but the inputs")
    add("--inputs", nargs="+", default=[], metavar="TAG", help="tags that drive the outputs, such as valves")
    add("--modes", type=int, metavar="COUNT", help="the number of modes; without --inputs, the most that may be found")
    add("--lags", type=int, metavar="ROWS", help="how many past rows each mode's model reads; found by default")


def run(arguments: Namespace) -> None:
    from mts_torch.automaton.hybrid import HybridAutomaton
    from mts_torch.numerics.checks import check_count, optional
    from mts_torch.report.csv_file import write_csv
    from mts_torch.report.modes_page import render
    from mts_torch.report.modes_tables import ModeStudy
    from mts_torch.storage.model_file import to_bytes

    if arguments.outputs and arguments.tags:
        raise InputError("--outputs and --tags both name the tags that show the modes. Give one of them.")
    options = {name: getattr(arguments, name) for name in ("lags", "recipe", "seed", "device")}
    model = HybridAutomaton(mode_count=optional(check_count, "--modes", arguments.modes), **options)
    with writing(arguments, ROWS, MODEL) as drafts:
        table, outputs, inputs = _read(arguments)
        model.fit(table.frame[_watched(table, outputs, inputs, model)], table.frame[inputs] if inputs else None)
        study = ModeStudy(table, outputs, inputs, model)
        write_csv(study.segments(), drafts[RESULT])
        write_csv(study.rows(), drafts[ROWS])
        drafts[MODEL].write_bytes(to_bytes(model))
        drafts[REPORT].write_text(render(study), encoding="utf-8")
    say(study.summary())
    if study.transitions:
        for mode, share, visits, stay, *levels in study.mode_table(3).itertuples(index=False):
            means = ", ".join(f"{tag} {level:.4g}" for tag, level in zip(study.telling, levels, strict=False))
            say(f"  Mode {mode}: {share} of the rows; visits: {visits:,}; usual stay: {stay}; means: {means}")
    for each in sorted(study.transitions, key=lambda each: -each.seen)[:MOST_LINES]:
        say(f"  {each.source} -> {each.target} ({each.seen:,} seen): {study.guard(each)}")
    name_report(arguments)


def _watched(table: "Table", outputs: list[str], inputs: list[str], model: "HybridAutomaton") -> list[str]:
    """The outputs that the automaton reads: all, or of very many those that show the modes."""
    from mts_torch.automaton.identify.levels import telling_outputs
    from mts_torch.numerics.column_groups import MOST_UNGROUPED

    if inputs or model.lags is not None or model.recipe == "paper":
        if (count := len(outputs) + len(inputs)) > MOST_UNSCREENED:
            raise InputError(
                f"{count:,} tags are over the limit of {MOST_UNSCREENED} with --inputs, --lags or the paper's recipe. "
                "Name fewer with --outputs."
            )
        return outputs
    if len(outputs) <= MOST_UNGROUPED:
        return outputs
    chosen = telling_outputs(model.as_tensor(table.frame[outputs]), model.seed).tolist()
    note = f"Of the {len(outputs):,} tags, the automaton reads the {len(chosen)} that show the modes best."
    table.notes.append(note)
    print_notes([note])
    return [outputs[column] for column in chosen]


def _read(arguments: Namespace) -> tuple["Table", list[str], list[str]]:
    """The table, and the outputs and inputs as it spells them."""
    from mts_torch.records.table import LEAST_SHARE, tabulate

    record = read_tags(arguments, named=bool(arguments.outputs or arguments.tags))
    inputs, wanted = record.select(arguments.inputs), arguments.outputs or arguments.tags or []
    if set(inputs).intersection(record.select(name for name in wanted if not record.is_pattern(name))):
        raise InputError("A tag is named twice. Name each once, as an output or as an input.")
    outputs = [tag for tag in record.select(wanted) if tag not in inputs]
    table = tabulate(record, [*inputs, *outputs])
    print_notes(table.notes)
    counts = table.frame.count()
    if empty := [tag for tag in table.sensors if not counts[tag]]:
        raise InputError(f"{empty[0]!r} has no values. Name the other tags with --outputs.")
    outputs = outputs or [tag for tag in counts.index[counts >= LEAST_SHARE * counts.max()] if tag not in inputs]
    if not outputs:
        raise InputError("Every tag is an input. Leave at least one for the modes to show in.")
    return table, outputs, inputs
