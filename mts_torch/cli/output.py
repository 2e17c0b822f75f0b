"""What commands show and write: progress bars and summaries."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from mts_torch.cli.reading import printable
from mts_torch.errors import InputError
from mts_torch.files import distinct_names

if TYPE_CHECKING:
    from mts_torch.sensor.progress import Progress
    from mts_torch.sensor.soft_sensor import SoftSensor

SOME_FAILED = 3  # the exit status
ENDINGS = {".mts", ".csv", ".xlsx", ".xls", ".parquet", ".onnx", ".yaml", ".html"}  # of the files that users have about


def say(line: str) -> None:
    print(printable(line, sys.stdout))


def describe_failures(failures: Mapping[str, Exception]) -> int:
    """Say why each of some targets failed while the others were written, and return the exit status."""
    from mts_torch.sensor.group import describe_failure

    for name, error in failures.items():
        print(printable(f"mts: {describe_failure(name, error)}", sys.stderr), file=sys.stderr)
    return SOME_FAILED if failures else 0


def protect(inputs: Iterable[str | Path | None], outputs: Iterable[Path | None]) -> None:
    """Refuse to write over an input, or to write two outputs to one path."""
    taken = {Path(path).resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise InputError(f"{path} is already an input or an output of this command. Choose another path.")
        taken.add(path.resolve())


def keep_apart(files: Iterable[str], out: Path) -> None:
    """Refuse to write results into a folder of exports, where a later run would take them for measurements."""
    for folder in (Path(file).expanduser() for file in files):
        if folder.is_dir() and out.resolve().is_relative_to(folder.resolve()):
            raise InputError(
                f"{out} lies in the folder {str(folder)!r}, so the next run would read the results as data. "
                "Choose an --out outside it, or name the data files one by one."
            )


def has_other_ending(path: Path, ending: str) -> bool:
    """Whether a file's name says that it is of another kind. An unknown ending, or none, says nothing."""
    return path.suffix.lower() in ENDINGS - {ending} and not path.is_dir()


def check_endings(outputs: Iterable[Path | None], ending: str) -> None:
    """Refuse to write one kind of file under the name of another, which would destroy a model or an export."""
    for path in filter(None, outputs):
        if has_other_ending(path, ending):
            kind = "a model" if ending == ".mts" else "a CSV table"
            raise InputError(f"{path} would hold {kind}, and not what its name says. End it in {ending}.")


def target_paths(out: Path, targets: list[str], suffix: str = "") -> list[Path]:
    """`out` for one target. For several, a path in it for each."""
    if len(targets) == 1:
        return [out]
    return [out / f"{name}{suffix}" for name in distinct_names(targets)]


@contextmanager
def progress_bars() -> Iterator["Progress"]:
    """A bar for each stage, on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda stage, done: None
        return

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

    snapshot = sensor.snapshot()
    config, mixture, used = snapshot.config, snapshot.mixture, snapshot.main_inputs
    say(f"Fitted {config.target} on {len(snapshot.labs)} lab results. Main inputs: {', '.join(used) or 'none'}.")
    # Set points that merely move look like modes too, so only modes that the lab results bear out are told of.
    if (modes := mixture.leading_modes) is not None:
        say(
            f"At the fit, the best member has a model for each of {modes} modes of operation."
            if modes > 1
            else "The tags show 1 mode of operation."
        )
    if dead := [f"{tag} ({describe_duration(time)})" for tag, time in config.dead_times.items()]:
        say(f"Found long dead times: {', '.join(dead)}. --longest-lag caps them.")
    late = [f"{tag} ({describe_duration(d)})" for tag, d in zip(config.tags, config.delays, strict=True) if d > 1]
    if late:
        say(f"Used only once known: {', '.join(late)}. --delay TAG=0 says that a tag is not late.")
