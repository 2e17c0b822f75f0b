"""`mts rollback`: list the versions of a running sensor, or go back to one."""

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from mts_torch.cli.history import chosen_targets
from mts_torch.cli.output import say
from mts_torch.errors import InputError
from mts_torch.extras import needing_serve
from mts_torch.files import InUseError, locked

if TYPE_CHECKING:
    from mts_torch.service.trail.store import Trail


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("state", type=Path, metavar="STATE", help="the state folder of `mts serve`, or the --trail of `mts predict`")
    add("--target", metavar="NAME", help="the sensor, if there are several")
    add("--to", type=int, metavar="N", help="the version to go back to; without it they are listed")
    add("--relearn", action="store_true", help="learn the lab results since that version again; else they are left out")


def run(arguments: Namespace) -> None:
    with needing_serve("mts rollback"):
        from mts_torch.service.trail.store import Trail

    if arguments.relearn and arguments.to is None:
        raise InputError("--relearn needs a version. Give --to.")
    with closing(Trail.at(arguments.state)) as trail:
        targets = chosen_targets(trail, [] if arguments.target is None else [arguments.target])
        if arguments.to is None:
            _list(trail, targets)
        elif len(targets) == 1:
            _roll_back(trail, targets[0], arguments)
        else:
            raise InputError(f"Name the sensor with --target. The trail has {', '.join(map(repr, targets)) or 'none'}.")


def _list(trail: "Trail", targets: list[str]) -> None:
    import pandas as pd

    for target in targets:
        say(f"Versions of {target}:")
        for version in trail.restorable(target):
            time = pd.Timestamp(version.time, tz=trail.zone or None).as_unit("s")
            say(
                f"{version.number:>5}  {time}  {version.kind}" + (f" to {version.restores}" if version.restores else "")
            )


def _roll_back(trail: "Trail", target: str, arguments: Namespace) -> None:
    with ExitStack() as held:
        try:
            held.enter_context(locked(trail.folder / "service", wait=0))
        except InUseError:
            raise InputError(
                f"A service or job is running on {trail.folder}. Stop it, roll back, and start it again."
            ) from None
        from mts_torch.service.trail.rollback import roll_back

        said = roll_back(trail, target, arguments.to, relearn=arguments.relearn)
        trail.close()
    say(f"{target}: {said} The next start of the service, or run of the job, carries on from there.")
