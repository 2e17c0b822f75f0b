"""What commands show and write: progress bars, summaries and result files."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from mts_torch.cli.reading import printable
from mts_torch.errors import InputError

if TYPE_CHECKING:
    from mts_torch.records.record import Record
    from mts_torch.sensor.backtest import Backtest
    from mts_torch.sensor.playback import Progress
    from mts_torch.sensor.soft_sensor import SoftSensor

BACKTEST_FILES = ("estimates.csv", "metrics.json", "report.html")


def say(line: str) -> None:
    print(printable(line, sys.stdout))


def protect(inputs: Iterable[str | Path | None], outputs: Iterable[Path | None]) -> None:
    """Refuse to write over an input, or to write two outputs to one path."""
    taken = {Path(path).resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise InputError(f"{path} is already an input or an output of this command. Choose another path.")
        taken.add(path.resolve())


@contextmanager
def progress_bars() -> Iterator["Progress"]:
    """A bar for each stage, on a terminal only."""
    from rich.console import Console
    from rich.progress import Progress, TaskID

    console, tasks = Console(stderr=True), dict[str, TaskID]()
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:

        def show(stage: str, done: float) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=1)
            bars.update(tasks[stage], completed=done)

        yield show


def describe_fit(sensor: "SoftSensor") -> None:
    from mts_torch.records.clock import describe_duration

    state = sensor.fitted_state()
    facts, effects = state.facts, state.memory.effects
    used = [sensor.tags[column] for column in effects.argsort()[::-1] if effects[column] > 0.01 * effects.sum()]
    say(f"Fitted {facts.target} on {len(state.memory.labs)} lab results. Main inputs: {', '.join(used) or 'none'}.")
    if modal := [member.name for member in state.members if member.name.endswith(("mode", "modes"))]:
        say(f"The sensors show {modal[0]} of operation{'' if modal[0] == '1 mode' else ', each with a model'}.")
    late = [f"{tag} ({describe_duration(d)})" for tag, d in zip(sensor.tags, facts.delays, strict=True) if d > 1]
    if late:
        say(f"Used only once known: {', '.join(late)}. --delay TAG=0 says that a tag is not late.")


def write_backtest(result: "Backtest", record: "Record", drafts: list[Path], credit: str = "") -> None:
    """Write the three files of BACKTEST_FILES."""
    from mts_torch.report.backtest_page import render
    from mts_torch.report.csv_file import write_csv

    estimates, metrics, page = drafts
    write_csv(result.estimates, estimates)
    metrics.write_text(json.dumps(result.metrics, indent=2) + "\n", encoding="utf-8")
    page.write_text(render(result, record.notes, credit), encoding="utf-8")


def describe_backtest(result: "Backtest", folder: Path) -> None:
    from mts_torch.report.tables import error_rows

    describe_fit(result.sensor)
    metrics = result.metrics
    if metrics["results"]:
        say(f"RMSE on {metrics['results']} later lab results, from {metrics['split']}:")
        for name, rmse, without in error_rows(metrics):
            aside = "" if without is None else f"  ({without:.4g} without the {metrics['held_back']} held back)"
            say(f"  {name:<32}{rmse:.4g}{aside}")
        say(f"The 90% interval held {metrics['coverage']:.0%} of them.")
    else:
        say("No lab result was sampled after the split, so there is nothing to score.")
    say(f"Report: {folder / 'report.html'}")
