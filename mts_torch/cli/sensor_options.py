"""The options that `fit` and `backtest` share, from the command line and a YAML file."""

from argparse import ArgumentParser, Namespace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mts_torch.errors import InputError

if TYPE_CHECKING:
    from mts_torch.sensor.group import SensorGroup
    from mts_torch.sensor.soft_sensor import SoftSensor

KEYS = (
    "target",
    "lab_delay",
    "inputs",
    "model",
    "calculated",
    "delays",
    "lab_columns",
    "running",
    "exclude_tags",
    "exclude_periods",
    "gain_signs",
    "limits",
    "spec",
    "longest_lag",
    "compare",
    "composite",
    "seed",
    "device",
)
OWN_KEYS = ("lab_delay", "limits", "spec", "compare", "composite")  # each target may have its own
MODELS = ["auto", "fuzzy", "lssvm", "ensemble", "modes", "gru", "tcn"]


def _limit(value: Any) -> Any:
    return None if str(value).lower() == "none" else value


BOUNDS: dict[str, Any] = {"action": "append", "nargs": 2, "metavar": ("LOW", "HIGH"), "type": _limit}


def add_device_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--device", metavar="DEVICE", help="cpu (the default), cuda, cuda:N, or auto for the faster at the job's size"
    )


def add_sensor_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--target", action="append", metavar="NAME", help="the lab quantity to estimate (required); repeat for more")
    add(
        "--lab-delay",
        action="append",
        metavar="DURATION",
        help="from sample to result: 2h, or 0 (required without reported times); once, or once for each target",
    )
    add("--inputs", nargs="+", metavar="TAG", help="the tags to use; by default it chooses them from the data")
    add("--model", choices=MODELS, help="auto (the default) mixes the methods; gru and tcn are small networks")
    add("--reference", type=Path, metavar="MODEL", help="a sister unit's model, to start from with few results")
    add("--config", type=Path, metavar="YAML", help="a file of these options; the command line overrides it")
    add("--seed", type=int, help="the random seed (default 0)")
    add_device_argument(parser)
    add = parser.add_argument_group("what you know of the plant (in tag names, * and ? are wildcards)").add_argument
    add("--calculate", dest="calculated", action="append", metavar="NAME=EXPRESSION", help="a new input: 'r = a / b'")
    add("--delay", dest="delays", action="append", metavar="TAG=DURATION", help="how late another tag is known")
    add("--lab-columns", nargs="+", metavar="NAME", help="the other columns that come from the lab, or none")
    add("--running", metavar="CONDITION", help="when the unit runs: 'feed > 50'; by default found from the data")
    add("--exclude-tags", nargs="+", metavar="TAG", help="tags never to use")
    add("--exclude", dest="exclude_periods", action="append", nargs=2, metavar=("START", "END"), help="a span to skip")
    add("--gain-sign", dest="gain_signs", action="append", metavar="TAG=+|-", help="the sign of its steady-state gain")
    add("--limits", **BOUNDS, help="the target's physical limits; 'none' leaves a side open")
    add("--spec", **BOUNDS, help="its specification limits; adds off_spec, the chance of being outside them")
    add("--longest-lag", metavar="DURATION", help="caps the dead times that are searched for, and the lag windows")
    add("--composite", action="append", metavar="DURATION", help="each lab sample is collected over this long: 8h")
    add("--compare", action="append", metavar="TAG", help="your present inferential, to compare with; never an input")


def sensor_options(arguments: Namespace) -> dict[str, dict[str, Any]]:
    """The arguments of `SoftSensor`, by target."""
    options = _from_file(arguments.config) if arguments.config else {}
    listed = options.get("target", [])
    listed = [str(name) for name in (listed if isinstance(listed, list) else [listed])]
    given = {key: value for key in KEYS if (value := getattr(arguments, key)) is not None}
    for key, example in (("delays", "--delay analyser=15min"), ("gain_signs", "--gain-sign reflux=+")):
        if key in given:
            given[key] = dict(_pair(text, example) for text in given[key])
    if "calculated" in given:
        given["calculated"] = _formulas(given["calculated"])
    if not (targets := given.get("target", listed)):
        raise InputError("Name the lab quantity with --target. `mts inspect` lists the channels.")
    if len(set(targets)) < len(targets):
        raise InputError(f"A target is named twice among {', '.join(targets)}. Name each target once.")
    own = {target: options | given | {"target": target} for target in targets}
    for key in OWN_KEYS:
        if key in given:
            shared = len(targets) if key in ("lab_delay", "composite") and len(given[key]) == 1 else 1
            values = one_each(f"--{key.replace('_', '-')}", given[key] * shared, len(targets))
        elif isinstance(options.get(key), dict):
            by_target = {str(name): value for name, value in options[key].items()}
            if stray := [name for name in by_target if name not in targets + listed]:
                raise InputError(f"{arguments.config} gives {key} for {stray[0]!r}, which is not a target. Check it.")
            values = [by_target.get(target) for target in targets]
        else:
            continue
        for target, value in zip(targets, values, strict=True):
            own[target][key] = value
    for settings, key in product(own.values(), ("limits", "spec")):
        if isinstance(settings.get(key), list):  # YAML takes `none` for text
            settings[key] = [_limit(value) for value in settings[key]]
    return own


def one_each(option: str, values: list[Any], count: int) -> list[Any]:
    """The values of an option that is given once for each target. With one target, the last one counts."""
    if count > 1 and len(values) != count:
        blank = {"--spec": "none none", "--limits": "none none", "--compare": "none"}.get(option)
        lacking = f", and `{option} {blank}` for a target without one" if blank else ""
        raise InputError(
            f"There are {count} targets and {len(values)} of {option}. Give it once for each, in order{lacking}."
        )
    return values[-count:]


def make_group(options: dict[str, dict[str, Any]], reference: Path | None) -> tuple["SensorGroup", "SoftSensor | None"]:
    """The unfitted sensors, and the reference if one is named."""
    from mts_torch.sensor.group import SensorGroup
    from mts_torch.sensor.loading import load_sensor
    from mts_torch.sensor.soft_sensor import SoftSensor

    group = SensorGroup(SoftSensor(**own) for own in options.values())
    device = next(iter(options.values())).get("device")
    return group, None if reference is None else load_sensor(reference, device=device)


def _pair(text: str, example: str) -> tuple[str, str]:
    tag, _, value = text.rpartition("=")
    if not tag:
        raise InputError(f"Cannot read {text!r}. Write it as in {example}.")
    return tag, value.strip()


def _formulas(texts: list[str]) -> dict[str, str]:
    formulas: dict[str, str] = {}
    for text in texts:
        name, _, expression = (part.strip() for part in text.partition("="))
        if not (name := name.strip("`'\"")) or not expression:
            raise InputError(f"Cannot read {text!r}. Write it as in --calculate 'ratio = reflux / feed'.")
        if formulas.setdefault(name, expression) != expression:
            raise InputError(f"{name!r} is calculated twice. Give each expression its own name.")
    return formulas


def _from_file(path: Path) -> dict[str, Any]:
    import yaml

    try:
        options = yaml.safe_load(path.read_bytes()) or {}
    except (yaml.YAMLError, ValueError) as error:
        cause = str(error)
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            cause = f"{error.problem}, in line {error.problem_mark.line + 1}"
        raise InputError(
            f"{path} is not valid YAML: {' '.join(cause.split())}. Indent with spaces, and put quotes round text that "
            "begins with a symbol or holds a colon."
        ) from error
    if not isinstance(options, dict):
        raise InputError(f"{path} must hold `key: value` lines, such as `target: purity`.")
    options = {str(key).replace("-", "_"): value for key, value in options.items() if value is not None}
    if unknown := [key for key in options if key not in KEYS]:
        raise InputError(f"{path} has the unknown key {unknown[0]!r}. The keys are {', '.join(KEYS)}.")
    return options
