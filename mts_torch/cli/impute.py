"""`mts impute`: fill the gaps in a table."""

from argparse import ArgumentParser, Namespace

from mts_torch.cli.output import say
from mts_torch.cli.table_command import REPORT, RESULT, add_table_arguments, name_report, read_table, writing
from mts_torch.errors import InputError

FILLS = "fills.csv"


def add_arguments(parser: ArgumentParser) -> None:
    add_table_arguments(parser, FILLS)
    add = parser.add_argument
    add("--longest-gap", type=int, metavar="VALUES", help="leave a gap empty if it is longer than this many values")
    add("--no-guesses", action="store_true", help="leave a value empty if its fill is little better than the average")
    add("--every-row", action="store_true", help="fill slower tags between their samples too")


def run(arguments: Namespace) -> None:
    from mts_torch.cleaning.repair import repair
    from mts_torch.numerics.checks import check_count, optional
    from mts_torch.report.csv_file import write_csv
    from mts_torch.report.imputation import Imputation
    from mts_torch.report.impute_page import render

    longest = optional(check_count, "--longest-gap", arguments.longest_gap)
    with writing(arguments, FILLS) as drafts:
        table = read_table(arguments, every_value=True)
        if empty := [tag for tag in table.sensors if not table.frame[tag].count()]:
            raise InputError(f"{empty[0]!r} has no values to fill from. Name the other tags with --tags.")
        fills = repair(
            table.frame.index.astype("int64").to_numpy(),
            table.frame[table.sensors].to_numpy(),
            every_row=arguments.every_row,
            recipe=arguments.recipe,
            seed=arguments.seed,
            device=arguments.device,
        )
        result = Imputation.of(table, fills, longest=longest, guesses=not arguments.no_guesses)
        write_csv(result.filled(), drafts[RESULT])
        write_csv(result.record(), drafts[FILLS])
        drafts[REPORT].write_text(render(result), encoding="utf-8")
    say(result.summary())
    say(f"{FILLS} lists each fill with its 90% interval. Fills read later rows too, so backtest on the original files.")
    name_report(arguments)
