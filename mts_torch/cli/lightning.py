"""`mts lightning`: the Lightning command line, and the configs that come with it."""

import logging
import os
import re
import sys
import traceback
import warnings
from argparse import ArgumentError
from contextlib import suppress
from pathlib import Path

from mts_torch.cli.output import describe_failures, protect, say
from mts_torch.cli.reading import print_notes
from mts_torch.errors import InputError
from mts_torch.runs.shipped import copy_configs, purpose, shipped, with_keys, with_shipped_paths

USAGE = """usage: mts lightning fit|validate|test|predict --config NAME|YAML [--KEY VALUE ...]
       mts lightning configs [DIR]

The first is Lightning's own command line; `mts lightning fit --help` lists its options.
The second lists the shipped configs, or copies them into DIR."""
# Lightning's notes on its own dependencies, and on what these runs do by design.
NEEDLESS_WARNINGS = (
    ".*(LeafSpec|tensorboardX|args parameter|length of `list` across|transfer_batch|dirpath|will be overridden by)"
)


def run(words: list[str]) -> int:
    """Act on the words after `mts lightning`; returns the exit status."""
    if words in ([], ["-h"], ["--help"]) or words[:2] in (["configs", "-h"], ["configs", "--help"]):
        print(USAGE)
    elif words[0] == "configs":
        _configs(words[1:])
    elif os.environ.get("LOCAL_RANK", "0") == "0":
        return _lightning(with_shipped_paths(words), first=True)
    else:
        # The machine's first rank tells of bad input and of SIGTERM. A failure here would have it killed first.
        with suppress(InputError):
            _lightning(with_shipped_paths(words), first=False)
    return 0


def _configs(words: list[str]) -> None:
    if len(words) > 1 or any(word.startswith("-") for word in words):
        raise InputError("`mts lightning configs` takes one folder, or nothing. See `mts lightning --help`.")
    if words:
        say(f"Copied {len(copy_configs(Path(words[0])))} configs to {words[0]}")
        return
    for name, path in shipped().items():
        say(f"{name:<20}{purpose(path)}")


def _lightning(words: list[str], first: bool) -> int:
    from lightning.pytorch.utilities.exceptions import MisconfigurationException

    from mts_torch.runs.command_line import CommandLine
    from mts_torch.training.trainer import TERMINATED

    announcer = logging.getLogger("lightning.pytorch.utilities.rank_zero")
    announcer.addFilter(_is_no_advertisement)
    sys.path.append(folder := str(Path.cwd()))  # for the user's own classes; last, so that they hide no library
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", NEEDLESS_WARNINGS)
        try:
            lines, failures = CommandLine(words, protect, print_notes if first else lambda notes: None).site_report()
        except SystemExit as leaving:
            if leaving.code != TERMINATED:
                raise
            return TERMINATED
        except InputError as error:
            raise InputError(_with_keys(str(error))) from error
        except (ArgumentError, MisconfigurationException) as error:
            raise InputError(_in_brief(error)) from error
        except (ImportError, RuntimeError, ValueError) as error:
            if not _raised_by_lightning(error):
                raise
            raise InputError(_in_brief(error)) from error
        finally:
            announcer.removeFilter(_is_no_advertisement)
            sys.path.remove(folder)
    for line in lines:
        say(line)
    return describe_failures(failures)


def _with_keys(message: str) -> str:
    from mts_torch.records.options import Options

    keys = {name: f"data.reading.{name}" for name in Options.__annotations__}
    keys |= {name: f"data.{name}" for name in ("target", "lab_delay", "inputs", "until")}
    keys |= {"day_first": "data.reading.day_first true", "month_first": "data.reading.day_first false"}
    return with_keys(message, keys)


def _is_no_advertisement(record: logging.LogRecord) -> bool:
    return "Tip: " not in str(record.msg)


def _raised_by_lightning(error: Exception) -> bool:
    """Then it is about a setting. One from a model or from the user's own code keeps its traceback."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals.get("__name__", "").startswith("lightning.")


def _in_brief(error: Exception) -> str:
    """The cause and the remedy, from a page of the type checks that jsonargparse tried."""
    message = " ".join(str(error).split()).rstrip(".!")
    if message.startswith("Early stopping conditioned on"):
        return f"{message}. A val_ metric needs data between data.until and data.test_from."
    if re.search("No supported gpu|accelerator is not available|torch_xla", message):
        return "That accelerator is not on this machine, or not in this torch. Give --trainer.accelerator cpu."
    if found := re.search(
        r".*Problem with given class_path '[\w.]*?(\w+)': (.*?)(?: - Expected a <class 'None|$)", message
    ):
        owner, cause = found.groups()
        if unknown := re.fullmatch("Option (.*) is not accepted", cause):
            return f"{owner} has no key {unknown[1]}. Add --print_config to a command without it to list the keys."
        message = f"{owner}: {cause.rstrip('.')}"
    return f"{message}. See `mts lightning fit --help`."
