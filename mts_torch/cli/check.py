"""`mts check`: which tags went wrong, when, and what they should have read."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from mts_torch.cli.output import say
from mts_torch.cli.table_command import REPORT, RESULT, add_table_arguments, name_report, read_table, writing
from mts_torch.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

FAULTS = "faults.csv"
MOST_LINES = 10


def add_arguments(parser: ArgumentParser) -> None:
    add_table_arguments(parser, FAULTS)
    add = parser.add_argument
    add("--until", metavar="TIME", help="the last time or row known to be healthy; by default, half the record")
    add("--shortest", type=int, metavar="ROWS", help="how long a fault must last; 1%% of the record by default")
    add("--refit", type=int, metavar="ROWS", help="follow slow changes in the plant by refitting after this many rows")
    add(
        "--false-alarms",
        type=float,
        default=0.03,
        metavar="SHARE",
        help="the share of healthy rows that may name a suspect tag; %(default)s by default",
    )


def run(arguments: Namespace) -> None:
    from mts_torch.report.check_page import render
    from mts_torch.report.check_tables import checked_table, fault_table, sentence, summary
    from mts_torch.report.csv_file import write_csv
    from mts_torch.validation.grouped_audit import audit_in_groups
    from mts_torch.validation.validator import SensorValidator

    names = ("false_alarms", "recipe", "seed", "device")
    validator = SensorValidator(**{name: getattr(arguments, name) for name in names})
    with writing(arguments, FAULTS) as drafts:
        table = read_table(arguments)
        healthy = None if arguments.until is None else _rows_until(table.frame.index, arguments.until)
        options = {"healthy": healthy, "shortest": arguments.shortest, "refit": arguments.refit}
        found = audit_in_groups(validator, table.frame[table.sensors], **options)
        write_csv(checked_table(table, found), drafts[RESULT])
        write_csv(fault_table(table, found.faults), drafts[FAULTS])
        drafts[REPORT].write_text(render(table, found), encoding="utf-8")
    headline, *remarks = summary(table, found)
    for line in (headline, *(f"  {sentence(table, fault)}" for fault in found.faults[:MOST_LINES]), *remarks):
        say(line)
    if healthy == len(table.frame):
        say(f"--until {arguments.until} takes the whole record for healthy, so a long fault can pass for normal.")
    name_report(arguments)


def _rows_until(index: "pd.Index", until: str) -> int:
    import pandas as pd

    from mts_torch.records.clock import to_nanoseconds

    if isinstance(index, pd.DatetimeIndex):
        rows = (index.as_unit("ns").asi8 <= to_nanoseconds(until, index.tz and str(index.tz))).sum()
    elif until.isdecimal():
        rows = (index <= int(until)).sum()
    else:
        raise InputError(f"The rows have no times, so --until {until} means nothing. Give a row number, such as 500.")
    if not rows:
        raise InputError(f"--until {until} is before the record starts, at {index[0]}. Give a later one.")
    return int(rows)
