"""`mts serve`: a site file to a running service."""

import logging
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from mts_torch.cli.output import say
from mts_torch.extras import needing_serve


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("site", type=Path, metavar="SITE", help="a YAML file: the sensors, and the plant's systems")
    parser.add_argument("--check", action="store_true", help="try every connection, node and query; write nothing")


def run(arguments: Namespace) -> None:
    with needing_serve("mts serve"):
        from mts_torch.service.site import read_site

        site = read_site(arguments.site)  # before torch is imported, so that a slip is told at once

        from mts_torch.service.run import check, serve

    if arguments.check:
        for line in check(site):
            say(line)
        say("All is well, and nothing was written.")
    else:
        log_to_the_terminal()
        serve(site, say=say_now)


def log_to_the_terminal() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("mts_torch").setLevel(logging.INFO)


def say_now(line: str) -> None:
    say(line)
    sys.stdout.flush()
