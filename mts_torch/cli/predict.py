"""`mts predict`: saved soft sensors and files to estimates."""

from argparse import ArgumentParser, Namespace
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from mts_torch.cli.output import progress_bars, protect, say
from mts_torch.cli.reading import add_reading_arguments, read_record
from mts_torch.cli.sensor_options import BOUNDS, add_device_argument, as_sensor, one_each
from mts_torch.errors import InputError
from mts_torch.files import replacing

if TYPE_CHECKING:
    import pandas as pd

    from mts_torch.records.record import Record
    from mts_torch.sensor.stream import Stream


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="from `mts fit` or --save-state: a file, several .mts, or a folder")
    add_reading_arguments(parser)
    add("--out", type=Path, required=True, metavar="CSV", help="the estimates to write; a folder for several models")
    add("--save-state", type=Path, metavar="MODEL", help="save the sensor as it stands at the end; may be MODEL itself")
    add("--spec", **BOUNDS, help="specification limits for this run, in place of the model's")
    add_device_argument(parser)


def run(arguments: Namespace) -> None:
    models, arguments.files = _models_and_files(arguments.model, arguments.files)
    outs, states = [arguments.out], [arguments.save_state] if arguments.save_state else []
    if models != [arguments.model]:
        outs = [arguments.out / f"{model.stem}.csv" for model in models]
        states = [folder / model.name for folder in states for model in models]
    specs = one_each("--spec", arguments.spec, len(models)) if arguments.spec else [None] * len(models)
    protect([*arguments.files, *models], outs)
    protect([*arguments.files, *outs], states)

    from mts_torch.records.clock import named_zone
    from mts_torch.report.csv_file import write_csv
    from mts_torch.sensor.playback import refuse_stray_end
    from mts_torch.sensor.soft_sensor import SoftSensor
    from mts_torch.sensor.stream import Stream
    from mts_torch.storage.model_file import load, to_bytes

    loaded = [load(path, device=arguments.device) for path in models]
    if models == [arguments.model] and not isinstance(getattr(loaded[0], "sensor", loaded[0]), SoftSensor):
        from mts_torch.cli.predict_table import predict_table

        predict_table(loaded[0], arguments.model, arguments)
        return
    streams = [Stream.of(as_sensor(model, path)) for model, path in zip(loaded, models, strict=True)]
    records: dict[str | None, Record] = {}  # a model's zone is that of times without an offset
    lines = []
    # The states go last: a run that is cut short is then simply run again.
    with replacing(*outs, *states) as drafts:
        for place, (live, spec) in enumerate(zip(streams, specs, strict=True)):
            facts = live.sensor.state.facts
            live.sensor.spec = spec or facts.spec
            if (zone := named_zone(facts.zone)) not in records:
                records[zone] = read_record(arguments, zone, skip_empty=True)
            if states:
                refuse_stray_end(records[zone], facts)
            with progress_bars() as progress:
                estimates = live.feed(records[zone], progress=progress)
            write_csv(estimates, drafts[place])
            if states:
                live.sensor.spec = facts.spec
                drafts[len(outs) + place].write_bytes(to_bytes(live.sensor))
            lines += _summary(live, records[zone], estimates, outs[place])
    for line in lines:
        say(line)


def _models_and_files(first: Path, words: list[str]) -> tuple[list[Path], list[str]]:
    models = sorted(first.glob("*.mts")) if first.is_dir() else [first]
    further = [Path(word) for word in takewhile(lambda word: word.endswith(".mts"), words)]
    if not models:
        raise InputError(f"There is no model file in {first}. Check the path, or make one with `mts fit`.")
    if len(further) == len(words):
        raise InputError("Only models are named. Give the data files after them.")
    return models + further, words[len(further) :]


def _summary(live: "Stream", record: "Record", estimates: "pd.DataFrame", path: Path) -> list[str]:
    from mts_torch.sensor.playback import find

    target = live.sensor.state.facts.target
    lines = [] if find(record, target) else [f"The files hold no {target}, so no lab result was learnt from them."]
    counts = ", ".join(f"{count} {status}" for status, count in estimates["status"].value_counts().items())
    lines.append(f"Estimated {target} at {len(estimates)} times ({counts}): {path}")
    held_back = live.held_back().loc[estimates.index[0] :].tail(5).itertuples()
    return lines + [f"Held back the lab result {held.value:g} of {held.Index}: {held.reason}." for held in held_back]
