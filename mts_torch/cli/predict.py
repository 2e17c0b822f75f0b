"""`mts predict`: a saved soft sensor and files to estimates."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mts_torch.cli.output import progress_bars, protect, say
from mts_torch.cli.reading import add_reading_arguments, read_record
from mts_torch.cli.sensor_options import BOUNDS, add_device_argument, load_sensor
from mts_torch.files import replacing


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file from `mts fit` or --save-state")
    add_reading_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="CSV", help="the estimates to write")
    parser.add_argument(
        "--save-state", type=Path, metavar="MODEL", help="save the sensor as it stands at the end; may be MODEL itself"
    )
    parser.add_argument("--spec", **BOUNDS, help="specification limits for this run, in place of the model's")
    add_device_argument(parser)


def run(arguments: Namespace) -> None:
    from mts_torch.report.csv_file import write_csv
    from mts_torch.sensor.playback import find, refuse_stray_end
    from mts_torch.storage.model_file import to_bytes

    protect([*arguments.files, arguments.model], [arguments.out])
    protect([*arguments.files, arguments.out], [arguments.save_state])
    live = load_sensor(arguments.model, arguments.device).stream()
    facts = live.sensor.state.facts
    live.sensor.spec = arguments.spec or facts.spec
    # The state goes last: a run that is cut short is then simply run again.
    with replacing(*filter(None, [arguments.out, arguments.save_state])) as drafts:
        record = read_record(arguments, facts.zone, skip_empty=True)
        if arguments.save_state:
            refuse_stray_end(record, facts)
        with progress_bars() as progress:
            estimates = live.feed(record, progress=progress)
        write_csv(estimates, drafts[0])
        if arguments.save_state:
            live.sensor.spec = facts.spec
            drafts[1].write_bytes(to_bytes(live.sensor))
    if find(record, facts.target) is None:
        say(f"The files hold no {facts.target}, so no lab result was learnt from them.")
    counts = ", ".join(f"{count} {status}" for status, count in estimates["status"].value_counts().items())
    say(f"Estimated {facts.target} at {len(estimates)} times ({counts}): {arguments.out}")
    for held in live.held_back().loc[estimates.index[0] :].tail(5).itertuples():
        say(f"Held back the lab result {held.value:g} of {held.Index}: {held.reason}.")
