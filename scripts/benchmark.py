"""Every benchmark of mts_torch. `COMMAND PART --help` gives a part's arguments.

The peers come with `pip install '.[peers,onnx]'`, and the pictures need the extra `dev`. Memory is read from /proc, so
parts that report it need Linux.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import NamedTuple

from benchmarks.harness.arguments import parser_for


class Part(NamedTuple):
    """A function, as `module:name` within its command's package. Its parameters are its arguments."""

    function: str
    purpose: str


class Command(NamedTuple):
    package: str
    purpose: str
    parts: dict[str, Part]


ACCURACY = {
    "cases": Part("sensor:backtests", "`mts backtest` on each case, beside three peers"),
    "damage": Part("damage:damage", "what mistyped results, spikes, shutdowns and faulty tags cost the soft sensor"),
    "status": Part("status:status", "how often each case is `good`, and how often that misleads"),
    "alarms": Part("status:alarms", "the status under upsets, placeholders, a cold unit and wrongly mapped tags"),
    "health": Part("status:health", "how many healthy simulated plants are ever called degraded"),
    "refinery": Part("damage:refineries", "finding the one useful tag among 45, with shutdowns"),
    "many-tags": Part("wide:many_tags", "what the member that reads all tags gains on spectra and on many weak causes"),
    "idle-tags": Part("wide:idle_tags", "what 200 idle tags cost where the lab has little noise"),
    "plants": Part("plants:plants", "the soft sensor on awkward simulated plants"),
    "composites": Part("composites:composites", "composite samples: told of, ignored, and beside grab samples"),
    "dead-times": Part("dead_times:dead_times", "long dead times that are searched for, beside a shift by hand"),
    "transfer": Part("sensor:transfer", "what a sister unit's sensor gives a new reactor"),
    "networks": Part("networks:networks", "a network that is taught on the fill, beside one on the lab rows alone"),
    "joining": Part("networks:joining", "what the GRU and the TCN would add to the default mixture, and cost"),
    "agreement": Part("sensor:agreement", "fit and predict, and a stream, against the backtest"),
    "turbine": Part("pictures:turbine", "the README's picture: a real turbine's NOx between lab results"),
    "mishaps": Part("pictures:mishaps", "a picture of the status through a failed tag, a wrong result and a stop"),
    "export": Part("export:export", "exported sensors beside the full one"),
    "verdicts": Part("report:verdicts", "how often a backtest gives each verdict"),
    "nulls": Part("report:nulls", "the verdicts on targets that are noise or random walks"),
    "leaks": Part("report:leaks", "the tags of each case that seem computed from its lab, and planted ones"),
    "intervals": Part("report:intervals", "how often the verdict's interval says 'better'"),
    "thinning": Part("report:thinning", "the estimated cost of fewer lab results beside the real one"),
    "fuzzy": Part("fuzzy:fuzzy", "MultiRateFuzzy with slow channels, a sister unit, updates and batches"),
    "lssvm": Part("lssvm:lssvm", "LSSVM beside neo-ls-svm and kernel ridge"),
    "imputation": Part("cleaning:imputation", "GaussianImputer beside IterativeImputer"),
    "denoising": Part("cleaning:denoising", "Denoiser beside an isolation forest"),
    "selection": Part("selection:selection", "an AANN trained on selected rows beside one trained on all"),
    "validation": Part("selection:validation", "SensorValidator on a real turbine, beside linear checks"),
    "switches": Part("switches:switches", "change points beside ruptures, and SVR's tuning beside libsvm"),
    "automaton": Part("automaton:automaton", "HybridAutomaton on simulated records and input-driven systems"),
}
ABLATE = {
    "sensor": Part("sensor:sensor", "the soft sensor's members, guards and rules"),
    "automaton": Part("automaton:automaton", "the rules of the change-point search and the automaton"),
}
SPEED = {
    "table": Part("table:table", "every feature beside a peer that does the same job"),
    "csv": Part("table:csv", "only the table's row for a CSV file of 500 MB"),
    "batches": Part("batches:batches", "each batched fit beside a loop over its tables"),
    "cases": Part("sensor:backtests", "the soft sensor's backtest beside the careful engineer's search, in Python"),
    "group": Part("group:group", "a SensorGroup of 32 sensors beside a loop of single fits"),
    "start-up": Part("sensor:start_up", "`mts --help`, and `mts predict` beside importing torch"),
    "live": Part("sensor:live", "a stream's step, at first and a million rows later"),
    "serve": Part("serve:serve", "`mts serve` with 50 sensors at a period of 1 s: its cycles and its memory"),
    "large": Part("large:large", "the sensor, its report, fuzzy, imputer and selection on millions of rows"),
    "wide-tables": Part("wide_tables:wide_tables", "the table commands on 2,000 rows of 2,000 tags, and their answers"),
}
DEVICES = {
    "gpu": Part("cuda:gpu", "each method on a GPU beside two cores, and LSSVM beside GPyTorch"),
    "networks": Part("networks:networks", "a GRU and a TCN on a million rows, on a GPU beside two cores"),
    "ranks": Part("ranks:ranks", "MultiRateFuzzy on one CPU rank beside two"),
    "site": Part("site:site", "a site of 32 sensors on one CPU rank beside two"),
}
PAPERS = {
    "multirate": Part("multirate:multirate", "Liu, Han & Yang: fuzzy transfer on Mackey-Glass"),
    "adaptive": Part("adaptive:adaptive", "Shi & Cheng: static and incremental LSSVM ensembles"),
    "cleaning": Part("cleaning:cleaning", "Li, Yang, Wu, Li, Chen & Fu: imputation and denoising"),
    "selection": Part("selection:selection", "He, Wang, Chen, Ren & Si: choosing the rows for an AANN"),
    "validation": Part("selection:validation", "that paper's AANN beside SensorValidator, when a tag is biased"),
    "automaton": Part("automaton:automaton", "the hybrid automaton beside one SVR"),
}
COMMANDS = {
    "accuracy": Command("benchmarks.accuracy", "errors on published and simulated data", ACCURACY),
    "ablate": Command("benchmarks.ablate", "what each part is worth, by switching it off", ABLATE),
    "speed": Command("benchmarks.speed", "time and peak memory", SPEED),
    "devices": Command("benchmarks.devices", "what a GPU or a second rank gains", DEVICES),
    "papers": Command("papers", "each paper's experiment, with its figures", PAPERS),
}


def load(command: str, part: str) -> Callable[..., None]:
    """Only now are the part's module, torch and its peers imported."""
    return resolve_name(f"{COMMANDS[command].package}.{COMMANDS[command].parts[part].function}")


def listing(name: str) -> str:
    parts = (f"  {own:12}{part.purpose}" for own, part in COMMANDS[name].parts.items())
    return "\n".join([f"{name}: {COMMANDS[name].purpose}", *parts])


def parse(words: list[str] | None = None) -> Callable[[], None]:
    """The part that a command line names, with its arguments."""
    plain = {"formatter_class": argparse.RawDescriptionHelpFormatter}
    parser = argparse.ArgumentParser(description=__doc__, epilog="\n\n".join(map(listing, COMMANDS)), **plain)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        parts = commands.add_parser(name, epilog=listing(name), **plain).add_subparsers(dest="part", required=True)
        for part in command.parts:
            parts.add_parser(part, add_help=False)
    named, rest = parser.parse_known_args(words)
    function = load(named.command, named.part)
    arguments = parser_for(function, f"{parser.prog} {named.command} {named.part}").parse_args(rest)
    return partial(function, **vars(arguments))


if __name__ == "__main__":
    parse()()
