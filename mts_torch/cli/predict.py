"""`mts predict`: saved soft sensors and files to estimates."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mts_torch.cli.output import check_endings, describe_failures, progress_bars, protect, say
from mts_torch.cli.reading import add_reading_arguments, read_record
from mts_torch.cli.sensor_options import BOUNDS, add_device_argument, one_each
from mts_torch.errors import InputError
from mts_torch.extras import needing_serve
from mts_torch.files import locked, replacing

if TYPE_CHECKING:
    from mts_torch.records.record import Record
    from mts_torch.sensor.serving.delivery import Export
    from mts_torch.sensor.soft_sensor import SoftSensor
    from mts_torch.service.trail.job import JobTrail


class Job(NamedTuple):
    """One model's part of a run."""

    model: Path
    out: Path
    state: Path | None
    spec: list[Any] | None


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="from `mts fit` or --save-state: a file, several .mts, or a folder")
    add_reading_arguments(parser)
    add("--out", type=Path, required=True, metavar="CSV", help="the estimates to write; a folder for several models")
    add("--save-state", type=Path, metavar="MODEL", help="save the model with what this run has learnt; may be MODEL")
    add("--trail", type=Path, metavar="STATE", help="a folder in which to keep an audit trail, for `mts history`")
    add("--max-age", metavar="DURATION", help="fail if the newest values are older than this: 30min")
    add("--withdraw", action="append", default=[], metavar="TIME", help="take back the lab results of this sample time")
    add("--spec", **BOUNDS, help="specification limits for this run, in place of the model's")
    add_device_argument(parser)


def run(arguments: Namespace) -> int:
    jobs = _jobs(arguments)
    outs, states = [job.out for job in jobs], [job.state for job in jobs if job.state]
    protect([*arguments.files, *(job.model for job in jobs)], outs)
    protect([*arguments.files, *outs], states)
    check_endings(outs, ".csv")
    check_endings(states, ".mts")

    from mts_torch.records.clock import to_duration
    from mts_torch.sensor.group import each_target

    max_age = None if arguments.max_age is None else to_duration(arguments.max_age)
    records: list[tuple[Any, Record]] = []
    # The states go last: a run that is cut short is then simply run again.
    with locked(*states), _trail(arguments.trail) as trail, replacing(*outs, *states) as drafts:
        draft_of = dict(zip([*outs, *states], drafts, strict=True))
        by_name = {str(job.model): job for job in jobs}
        lines, failures = each_target(by_name, lambda job: _serve(job, arguments, max_age, draft_of, records, trail))
        for job in map(by_name.__getitem__, failures):
            for path in filter(None, (job.out, job.state)):
                draft_of[path].unlink()
        if trail:
            trail.commit()
    for line in (line for own in lines.values() for line in own):
        say(line)
    return describe_failures(failures)


@contextmanager
def _trail(folder: Path | None) -> Iterator["JobTrail | None"]:
    if folder is None:
        yield None
        return
    with needing_serve("mts predict --trail"):
        from mts_torch.service.trail.job import JobTrail

    with locked(folder / "service"), closing(JobTrail(folder)) as trail:
        yield trail


def _jobs(arguments: Namespace) -> list[Job]:
    models, arguments.files = _models_and_files(arguments.model, arguments.files)
    specs = one_each("--spec", arguments.spec, len(models)) if arguments.spec else [None] * len(models)
    if models == [arguments.model]:
        return [Job(arguments.model, arguments.out, arguments.save_state, specs[0])]
    if arguments.withdraw and len(models) > 1:
        raise InputError("--withdraw takes back a result of one target. Name its model alone.")
    folder = arguments.save_state
    return [
        Job(model, arguments.out / f"{model.stem}.csv", folder and folder / model.name, spec)
        for model, spec in zip(models, specs, strict=True)
    ]


def _models_and_files(first: Path, words: list[str]) -> tuple[list[Path], list[str]]:
    models = sorted(first.glob("*.mts")) if first.is_dir() else [first]
    further = [Path(word) for word in takewhile(lambda word: word.endswith(".mts"), words)]
    if not models:
        raise InputError(f"There is no model file in {first}. Check the path, or make one with `mts fit`.")
    if len(further) == len(words):
        raise InputError("Only models are named. Give the data files after them.")
    return models + further, words[len(further) :]


def _serve(
    job: Job,
    arguments: Namespace,
    max_age: int | None,
    drafts: dict[Path, Path],
    records: list[tuple[Any, "Record"]],
    trail: "JobTrail | None",
) -> list[str]:
    """Write one model's drafts, and return what to say of them."""
    from mts_torch.cli.job_summary import summary
    from mts_torch.report.csv_file import write_csv
    from mts_torch.sensor.loading import as_sensor, has_sensor
    from mts_torch.sensor.serving.exports import checked_export, refuse_stray_end
    from mts_torch.sensor.stream import Stream
    from mts_torch.storage.model_file import load, to_bytes

    model = load(job.model, device=arguments.device)
    if job.model == arguments.model and not trail and not has_sensor(model):
        from mts_torch.cli.predict_table import predict_table

        return predict_table(model, job.model, arguments, drafts[job.out])
    sensor = as_sensor(model, job.model)
    record = _record(sensor, arguments, records)
    export = checked_export(sensor.state, record)
    if max_age is not None:
        _refuse_stale(export, max_age)
    if job.state:
        refuse_stray_end(sensor.state.config, export)
    run = trail.begin(job.model.read_bytes(), sensor, record) if trail else None
    sensor = run.sensor if run else sensor
    live, spec = Stream(sensor), sensor.spec
    with progress_bars() as progress:
        sensor.spec = job.spec or spec
        estimates = live.feed(record, withdraw=arguments.withdraw, progress=progress)
        sensor.spec = spec
    write_csv(estimates, drafts[job.out])
    saved = to_bytes(sensor) if job.state or run else b""
    if job.state:
        drafts[job.state].write_bytes(saved)
    if trail and run and live.receipt:
        run.finish(estimates, live.receipt, saved)
        trail.add(run)
    return [*(run.notes if run else []), *summary(live, estimates, job.out)]


def _record(sensor: "SoftSensor", arguments: Namespace, records: list[tuple[Any, "Record"]]) -> "Record":
    """The files as the sensor reads them. Those that were fitted on one record share one read."""
    way = (sensor.conventions.options, sensor.conventions.decisions)
    if not any(way == own for own, _ in records):
        records.append((way, read_record(arguments, like=sensor, skip_empty=True)))
    return next(record for own, record in records if own == way)


def _refuse_stale(export: "Export", max_age: int) -> None:
    from mts_torch.records.clock import describe_duration, describe_time, wall_clock

    age = wall_clock(export.record.zone) - export.present
    if abs(age) > max_age:
        what = f"stale: its last values are {describe_duration(age)} old" if age > 0 else "dated in the future"
        raise InputError(
            f"The export is {what} ({describe_time(export.present, export.record.zone)}), and --max-age is "
            f"{describe_duration(max_age)}. Check the job that writes it, its clock and its time zone."
        )
