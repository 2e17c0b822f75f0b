"""`mts lightning`: the Lightning command line."""

import warnings
from argparse import ArgumentError

from lightning.pytorch.utilities.exceptions import MisconfigurationException

from mts_torch.errors import InputError
from mts_torch.runs.command_line import CommandLine


def run(words: list[str]) -> None:
    """Hand the words after `mts lightning` to Lightning."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "LightningCLI's args parameter")  # they are the tail of sys.argv
        warnings.filterwarnings("ignore", ".*(LeafSpec|tensorboardX)")  # Lightning's notes on its own dependencies
        try:
            CommandLine(words)
        except (ArgumentError, MisconfigurationException) as error:
            raise InputError(f"{' '.join(str(error).split()).rstrip('.!')}. See `mts lightning fit --help`.") from error
