"""`mts fit`: files to a saved soft sensor."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mts_torch.cli.output import describe_fit, progress_bars, protect, say
from mts_torch.cli.reading import add_reading_arguments, read_record
from mts_torch.cli.sensor_options import add_sensor_arguments, make_sensor
from mts_torch.files import replacing


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="MODEL", help="the model file to write")
    parser.add_argument("--until", metavar="TIME", help="use only what was known by then")
    add_sensor_arguments(parser)
    add_reading_arguments(parser)


def run(arguments: Namespace) -> None:
    protect([*arguments.files, arguments.config, arguments.reference], [arguments.out])
    with replacing(arguments.out) as (draft,):
        record = read_record(arguments)
        sensor, reference = make_sensor(arguments)
        with progress_bars() as progress:
            sensor.fit(record, arguments.until, reference=reference, progress=progress)

        from mts_torch.storage.model_file import to_bytes

        draft.write_bytes(to_bytes(sensor))
    describe_fit(sensor)
    say(f"Model: {arguments.out}")
