"""`mts history`: an audit trail to tables and a report."""

from argparse import ArgumentParser, Namespace
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from mts_torch.cli.output import say
from mts_torch.errors import InputError
from mts_torch.extras import needing_serve
from mts_torch.files import distinct_names, replacing

if TYPE_CHECKING:
    from mts_torch.service.trail.store import Trail


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("state", type=Path, metavar="STATE", help="the state folder of `mts serve`, or the --trail of `mts predict`")
    add("--out", type=Path, required=True, metavar="DIR", help="for estimates.csv, results.csv, report.html and more")
    add("--start", metavar="TIME", help="leave out what is earlier")
    add("--end", metavar="TIME", help="leave out what is later")
    add("--target", action="append", default=[], metavar="NAME", help="only this sensor; repeat for more")


def run(arguments: Namespace) -> None:
    with needing_serve("mts history"):
        from mts_torch.service.trail.store import Trail

    with closing(Trail.at(arguments.state)) as trail:
        from mts_torch.records.clock import to_nanoseconds
        from mts_torch.report.tables import rounded
        from mts_torch.service.trail.history import REPORT, TABLES, History, Span

        span = Span(*(own and to_nanoseconds(own, trail.zone or None) for own in (arguments.start, arguments.end)))
        if span.start is not None and span.end is not None and span.start > span.end:
            raise InputError(f"--start {arguments.start} is after --end {arguments.end}. Swap them.")
        targets = chosen_targets(trail, arguments.target)
        names = [REPORT] if len(targets) == 1 else [f"report-{name}.html" for name in distinct_names(targets)]
        files = list(dict.fromkeys([*TABLES, *names, REPORT]))
        with replacing(*(arguments.out / name for name in files)) as drafts:
            history = History(trail, dict(zip(targets, names, strict=True)), span)
            overviews = history.write(dict(zip(files, drafts, strict=True)))
    for own in overviews:
        score = "" if own.rmse is None else f" RMSE {rounded(own.rmse, 4)} on {own.scored:,} of them: {own.verdict}."
        say(f"{own.target}: {own.estimates:,} estimates and {own.results:,} lab results.{score}")
    say(f"Report: {arguments.out / REPORT}")


def chosen_targets(trail: "Trail", names: list[str]) -> list[str]:
    """Those that are named, or else all."""
    targets = trail.targets()
    for name in names:
        if name not in targets:
            raise InputError(
                f"The audit trail has no target {name!r}. It has {', '.join(map(repr, targets)) or 'none'}."
            )
    return list(dict.fromkeys(names)) or targets
