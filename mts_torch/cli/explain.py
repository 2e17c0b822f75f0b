"""`mts explain`: why a soft sensor's estimate moved between two times."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mts_torch.cli.output import check_endings, progress_bars, protect, say
from mts_torch.cli.reading import add_reading_arguments, read_record
from mts_torch.cli.sensor_options import add_device_argument
from mts_torch.files import replacing


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="from `mts fit` or --save-state")
    add_reading_arguments(parser, first_row="--first-row")
    add("--start", dest="since", required=True, metavar="TIME", help="the earlier time")
    add("--end", required=True, metavar="TIME", help="the later time")
    add("--out", type=Path, metavar="CSV", help="write the parts to this file too")
    add_device_argument(parser)


def run(arguments: Namespace) -> None:
    protect([*arguments.files, arguments.model], [arguments.out])
    check_endings([arguments.out], ".csv")

    from mts_torch.report.csv_file import write_csv
    from mts_torch.sensor.loading import load_sensor

    sensor = load_sensor(arguments.model, device=arguments.device)
    record = read_record(arguments, like=sensor, skip_empty=True)
    with progress_bars() as progress:
        parts = sensor.explain(record, arguments.since, arguments.end, progress=progress)
    if arguments.out:
        with replacing(arguments.out) as (draft,):
            write_csv(parts.to_frame("change"), draft)
    change = f"{parts.sum():+.4g} {sensor.snapshot().config.unit}".rstrip()
    say(f"From {arguments.since} to {arguments.end}, the estimate of {parts.name} moved by {change}.")
    for cause, part in parts[parts != 0].items():
        say(f"{part:+12.4g}  {cause}")
