"""The `mts` command: finds the subcommand, and turns bad input into one message.

Each subcommand is a module with `add_arguments(parser)` and `run(arguments)`, which may return an exit status.
"""

import argparse
import atexit
import gc
import os
import re
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import mts_torch
from mts_torch.cli.output import has_other_ending
from mts_torch.errors import InputError, out_of_memory
from mts_torch.wildcards import expand_wildcards

COMMANDS = {
    "demo": "simulate a reactor with a late lab, backtest a soft sensor on it and write the report",
    "inspect": "show what the reader finds in files, and every decision that it made",
    "backtest": "fit on the earlier part of a record, replay the rest as if live, and report",
    "fit": "fit a soft sensor and save it",
    "predict": "run a saved soft sensor on files, and write an estimate for every row",
    "serve": "run soft sensors against a plant's tags and lab, and write the estimates back",
    "history": "write the audit trail of a service or a scheduled job as tables, and score what it issued",
    "rollback": "list the versions of a running soft sensor, or go back to one",
    "explain": "split the move of an estimate between two times into each tag's part and the lab's correction",
    "export": "write a model as ONNX, or a soft sensor as a formula for a control system",
    "select": "pick a small, steady and even training set from a long history",
    "check": "find tags that disagree with the others, and what they should read",
    "impute": "fill the gaps in a table, and say how sure each fill is",
    "denoise": "find odd rows and the tags that make them so",
    "modes": "find the operating modes, and what leads from one to the next",
    "lightning": "run the Lightning command line (fit, validate, test, predict), or list its configs",
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._negative_number_matcher = re.compile(r"-(\.?\d|inf$)")  # the stock one takes -1e3 for an option

    def error(self, message: str) -> NoReturn:
        if re.search(r"required: .*\bFILE\b", message):  # an option with a list may have taken them
            message += ". Name the files before the options"
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def parse(self, words: list[str]) -> argparse.Namespace:
        """`parse_args`, with the likely cause of any words that are left over."""
        arguments, rest = self.parse_known_args(words)
        if rest:
            self.error(f"unrecognized arguments: {' '.join(rest)}. {self._advice(rest[0])}")
        return arguments

    def _advice(self, word: str) -> str:
        if not word.startswith("-"):
            return "Name the files first, quote a value that has spaces, and repeat an option for a further value"
        near = get_close_matches(word.partition("=")[0], self._option_string_actions, 1, 0.8)
        return f"The nearest option is {near[0]}" if near else "This command has no such option"


def program() -> None:
    """The `mts` program. It spares the collector torch's objects, and torch its teardown: 0.4 s in all."""
    gc.set_threshold(50_000)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so that drafts and locks are removed
    statuses: list[int] = []
    atexit.register(_leave, statuses)  # registered first, so it runs after every library's own clean-up
    statuses.append(main())
    sys.exit(statuses[0])


def _leave(statuses: list[int]) -> None:
    gc.freeze()
    if statuses and sys.argv[1:2] != ["lightning"]:  # a user's loggers may leave files open
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):  # `main` has told of it
                stream.flush()
        os._exit(statuses[0])


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command; returns its exit status, or 2 after a message."""
    status = None
    try:
        status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if (message := _message(error)) is None:
            raise
        print(f"mts: {message}", file=sys.stderr)
        return 2
    return status or 0


def _message(error: Exception) -> str | None:
    """What to tell the user; None for a fault of the program, which keeps its traceback."""
    if out_of_memory(error):
        return "There is not enough memory for this job. Give it fewer rows or tags, or a smaller model, or free some."
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError):
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        return f"{cause}. Check the path, its permissions and the free space."
    return None


def _dispatch(words: list[str]) -> int | None:
    parser = Parser(prog="mts", description="Soft sensors from fast plant tags and slow, late lab results.")
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    subcommands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, purpose in COMMANDS.items():
        subcommands.add_parser(name, help=purpose, add_help=False)
    first = parser.parse(words[:1])
    if first.version:
        print(f"mts {mts_torch.__version__}")
        return None
    if (name := first.command) is None:
        parser.error(f"Name a command: {', '.join(COMMANDS)}")
    command = import_module(f"mts_torch.cli.{name}")
    if name == "lightning":
        return command.run(words[1:])  # Lightning parses its own arguments
    purpose = COMMANDS[name]
    parser = Parser(prog=f"mts {name}", description=f"{purpose[0].upper()}{purpose[1:]}.", allow_abbrev=False)
    command.add_arguments(parser)
    arguments = parser.parse(words[1:])
    _expand_wildcards(arguments)
    if isinstance(model := getattr(arguments, "model", None), Path) and has_other_ending(model, ".mts"):
        raise InputError(f"{model} is not an mts model. Name the model from `mts fit` first, and then the data files.")
    return command.run(arguments)


def _expand_wildcards(arguments: argparse.Namespace) -> None:
    """Do for MODEL and FILE... what a Unix shell would have done, and those of Windows leave to the program."""
    if isinstance(getattr(arguments, "model", None), Path):  # elsewhere it is the option --model
        first, *arguments.files = expand_wildcards([str(arguments.model), *arguments.files])
        arguments.model = Path(first)
    elif "files" in arguments:
        arguments.files = expand_wildcards(arguments.files)
