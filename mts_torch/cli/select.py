"""`mts select`: a small, steady and even training set from a long history."""

from argparse import ArgumentParser, Namespace

from mts_torch.cli.output import say
from mts_torch.cli.table_command import REPORT, RESULT, add_table_arguments, name_report, read_table, writing


def add_arguments(parser: ArgumentParser) -> None:
    add_table_arguments(parser)
    add = parser.add_argument
    add("--share", type=float, help="the share of the rows to keep; 0.1 unless --count is given")
    add("--count", type=int, metavar="ROWS", help="the number of rows to keep")
    add("--no-steady", action="store_true", help="keep transients too: for a dynamic model, or rows out of order")
    add("--hold", type=int, default=60, metavar="ROWS", help="the plant's settling time; 60 rows by default")
    add(
        "--stride", type=int, metavar="ROWS", help="how long the noise stays correlated; found from the data by default"
    )
    add("--oversample", action="store_true", default=None, help="add synthetic rows to thin operating regions")


def run(arguments: Namespace) -> None:
    from mts_torch.report.csv_file import write_csv
    from mts_torch.report.select_page import render, selected_table, summary
    from mts_torch.selection.selector import SampleSelector

    names = ("share", "count", "hold", "stride", "oversample", "recipe", "seed", "device")
    selector = SampleSelector(steady=not arguments.no_steady, **{name: getattr(arguments, name) for name in names})
    with writing(arguments) as drafts:
        table = read_table(arguments)
        selection = selector.select(table.frame[table.sensors])
        write_csv(selected_table(table, selection), drafts[RESULT])
        drafts[REPORT].write_text(render(table, selection), encoding="utf-8")
    for line in (summary(selection), *selection.notes):
        say(line)
    name_report(arguments)
