"""`mts inspect`: what the reader finds in files, and every decision that it made."""

import json
import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from mts_torch.cli.reading import add_reading_arguments, printable, read_files

HEADINGS = ["channel", "count", "period", "min", "mean", "max", "unit", "gaps", "first", "last", "looks like"]
RIGHT_ALIGNED = {"count", "period", "min", "mean", "max"}


def add_arguments(parser: ArgumentParser) -> None:
    add_reading_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")


def run(arguments: Namespace) -> None:
    from mts_torch.records.summary import summarise

    summary = summarise(read_files(arguments))
    if arguments.json:
        print(json.dumps(summary, indent=2))
        return
    zone = [f"Times are in {summary['zone']}."] if summary["zone"] else []
    notes = [f"- {note}" for note in zone + summary["notes"]] or ["Everything was read as it stands."]
    for line in [*_table(summary["channels"]), "", *notes]:
        print(printable(line, sys.stdout))


def _table(channels: dict[str, dict[str, Any]]) -> list[str]:
    """Aligned lines that are never cut to the terminal's width, since a cut name cannot be typed as --target."""
    from rich.cells import cell_len

    rows = [list(HEADINGS), *(_row(name, figures) for name, figures in channels.items())]
    for j, heading in enumerate(HEADINGS):
        width = max(cell_len(row[j]) for row in rows)
        for row in rows:
            padding = " " * (width - cell_len(row[j]))
            row[j] = padding + row[j] if heading in RIGHT_ALIGNED else row[j] + padding
    return ["  ".join(row).rstrip() for row in rows]


def _row(name: str, figures: dict[str, Any]) -> list[str]:
    from mts_torch.records.clock import describe_duration

    kind = "tag" if figures["kind"] == "sensor" else figures["kind"]  # the JSON keeps the word that programs know
    if figures.get("results", figures["count"]) != figures["count"]:
        kind += f", {figures['results']:,} results"
    if figures["delay_s"] is not None:
        kind += f", reported after {describe_duration(figures['delay_s'] * 1e9)}"
    if "states" in figures:
        kind += f": {', '.join(figures['states'])}"
    return [
        name,
        f"{figures['count']:,}",
        describe_duration(figures["period_s"] * 1e9) if figures["period_s"] else "",
        *("" if figures[figure] is None else f"{figures[figure]:.5g}" for figure in ("min", "mean", "max")),
        figures["unit"],
        f"{figures['gaps']:,}, up to {describe_duration(figures['longest_gap_s'] * 1e9)}" if figures["gaps"] else "",
        *((figures[end] or "")[:16].replace("T", " ") for end in ("first", "last")),
        kind,
    ]
