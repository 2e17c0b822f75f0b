"""A part's command line, made from its function's parameters. An argument means the same in every part."""

import argparse
import inspect
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any


def folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return Path(text)


def at_least(least: float) -> Callable[[str], float]:
    """A number of the same type as `least`."""

    def number(text: str) -> float:
        if not (value := type(least)(text)) >= least:
            raise argparse.ArgumentTypeError(f"give {least} or more")
        return value

    return number


def option(purpose: str, kind: Callable[[str], Any] = str, metavar: str | None = None, **more: Any) -> dict[str, Any]:
    return {"help": purpose, "type": kind, "metavar": metavar, **more}


def switch(purpose: str) -> dict[str, Any]:
    return {"help": purpose, "action": "store_true"}


ARGUMENTS = {
    "cases": option("the folder of cases, which docs/reference/performance.md describes", folder, "CASES"),
    "data": option("the folder of published tables, which docs/reference/performance.md describes", folder, "DATA"),
    "on": option("the cases to use", metavar="CASE", nargs="+"),
    "simulated": option("the cases whose plants are simulated, for a mean of their own", metavar="CASE", nargs="+"),
    "all_cases": switch("use every case, and not only the quick ones"),
    "only": option("the rows or sections with these names, or whose names hold these", metavar="TEXT", nargs="+"),
    "rules": option("only the rules whose names hold one of these", metavar="WORD", nargs="+"),
    "together": switch("last, switch off all those rules at once"),
    "seed": option("the seed of the simulation, or the first of several", at_least(0)),
    "seeds": option("how many seeds to run", at_least(1)),
    "mode_seeds": option("seeds for the share of runs with the right modes", at_least(0), "SEEDS"),
    "record": option("save each backtest's estimates, statuses and reasons here", Path, "DIR"),
    "against": option("compare each backtest with the one recorded here, and fail if they differ", folder, "DIR"),
    "out": option("the folder for the figures", Path, "DIR"),
    "model": option("the soft sensor's model"),
    "device": option("ours; the peers run on the CPU"),
    "peer": option("prints JSON for a case's folder: its 'seconds', and its RMSE as 'careful'", Path, "SCRIPT"),
    "limit": option("after which either side is stopped; 0 for none", at_least(0.0), "SECONDS"),
    "processor_time": switch("for a busy machine; set OMP_NUM_THREADS=1 too"),
    "repeats": option("report the shortest of this many times", at_least(1)),
    "rows": option("of the table", at_least(1)),
    "tags": option("of the table", at_least(20)),
    "kinds": option("how the tags are related", nargs="+", choices=["independent", "factors", "groups"]),
    "gaps": option("the share of the values that are missing", at_least(0.0), "SHARE"),
    "staggered": switch("give each tag stamps of its own, in a long table"),
    "batch_size": option("rows in a training batch", at_least(1)),
    "epochs": option("passes over the rows", at_least(1)),
    "tables": option("in the batch: 32, or 1,024 on a GPU", at_least(2)),
    "sensors": option("how many there are", at_least(2)),
    "minutes": option("for how long it runs", at_least(1)),
    "looped": option("time only so many fits of the loop, and scale them up; 0 for all", at_least(0)),
    "released": option("a checkout of 0.3.0, whose fits the loop then runs", folder, "DIR"),
    "sizes": option("shares of each job's usual rows", float, "SHARE", nargs="+"),
    "workers": option("CPU jobs at a time, each on two cores of its own", at_least(1)),
    "ratio": option("fast rows for each slow sample", at_least(2)),
    "noise": option("the standard deviation of the noise", at_least(0.0)),
}


def parser_for(part: Callable[..., None], program: str) -> argparse.ArgumentParser:
    """Keyword-only parameters become options, and the others positional arguments."""
    description = inspect.getdoc(part) or inspect.getdoc(inspect.getmodule(part))
    parser = argparse.ArgumentParser(program, description=description, formatter_class=argparse.RawTextHelpFormatter)
    for name, parameter in inspect.signature(part).parameters.items():
        settings, default = dict(ARGUMENTS[name]), parameter.default
        if parameter.kind is parameter.KEYWORD_ONLY:
            settings["help"] += " (default: %(default)s)" if default else ""
            parser.add_argument(f"--{name.replace('_', '-')}", default=default, **settings)
        else:
            parser.add_argument(name, nargs=None if default is parameter.empty else "?", **settings)
    return parser


def chosen(names: Iterable[str], only: Sequence[str]) -> list[str]:
    """What `--only` selects, in the names' order. A text that is a whole name selects that one alone."""
    names, wanted = list(names), set()
    for text in only:
        matches = [text] if text in names else [name for name in names if text.lower() in name.lower()]
        if not matches:
            raise SystemExit(f"--only {text} matches none of: {'; '.join(dict.fromkeys(names))}")
        wanted.update(matches)
    return [name for name in names if name in wanted or not only]
