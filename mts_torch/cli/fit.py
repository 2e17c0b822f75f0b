"""`mts fit`: files to a saved soft sensor for each target."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mts_torch.cli.output import describe_fit, progress_bars, protect, say, target_paths
from mts_torch.cli.reading import add_reading_arguments, read_record
from mts_torch.cli.sensor_options import add_sensor_arguments, make_group, sensor_options
from mts_torch.files import replacing


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, required=True, metavar="MODEL", help="the model file to write; a folder for several targets"
    )
    parser.add_argument("--until", metavar="TIME", help="use only what was known by then")
    add_sensor_arguments(parser)
    add_reading_arguments(parser)


def run(arguments: Namespace) -> None:
    options = sensor_options(arguments)
    paths = target_paths(arguments.out, list(options), ".mts")
    protect([*arguments.files, arguments.config, arguments.reference], paths)
    with replacing(*paths) as drafts:
        record = read_record(arguments, targets=options)
        group, reference = make_group(options, arguments.reference)
        with progress_bars() as progress:
            group.fit(record, arguments.until, reference=reference, progress=progress)

        from mts_torch.storage.model_file import to_bytes

        for sensor, draft in zip(group.sensors.values(), drafts, strict=True):
            draft.write_bytes(to_bytes(sensor))
    for sensor, path in zip(group.sensors.values(), paths, strict=True):
        describe_fit(sensor)
        say(f"Model: {path}")
