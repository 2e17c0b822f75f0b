"""docs/reference/commands.md and docs/reference/api.md name all that the code offers, and nothing else."""

import dataclasses
import inspect
import re
from functools import cached_property
from importlib import import_module

import pytest

import mts_torch as mts
from mts_torch.cli.main import COMMANDS
from mts_torch.cli.sensor_options import KEYS
from mts_torch.export import sklearn as adapters
from mts_torch.numerics.module import FittedModule
from mts_torch.records.options import Options
from mts_torch.sensor import status
from tests.manual.examples import PAGES
from tests.manual.options import options

# Torch's and scikit-learn's hooks, and what one module of the package calls on another.
HOOKS = {"config", "stages", "method", "set_score_request"}
INTERNAL = {
    "AANN": {"reconstruct", "linearise", "training_set", "restart", "visible", "reorder"},
    "FuzzyNetwork": {"from_vector", "in_chunks", "vector", "complete_rows", "dtype"},
    "MultiRateFuzzy": {"from_standardised"},
    "Record": {"with_lab_columns", "is_pattern", "nearest", "filling"},
    "SensorGroup": {"conventions", "fits"},
    "SoftSensor": {"fitted_state", "conventions", "snapshot"},
    "Stream": {"conventions"},
    "Verdict": {"of_columns"},
}


def sections(name, level):
    """The text under each heading of a level, up to the next heading."""
    return dict(re.findall(rf"^{level} ([^\n]*)\n(.*?)(?=^#+ |\Z)", PAGES[name], re.DOTALL | re.MULTILINE))


def first_cells(text):
    """The code spans in the first column of a text's tables."""
    return [span for cell in re.findall(r"^\| (.*?) \|", text, re.MULTILINE) for span in re.findall("`(.*?)`", cell)]


COMMAND_SECTIONS, API_SECTIONS = sections("docs/reference/commands.md", "##"), sections("docs/reference/api.md", "###")
SHARED = {
    title.lower().replace(" ", "-"): text for title, text in COMMAND_SECTIONS.items() if title.endswith("options")
}


@pytest.mark.parametrize("command", sorted(COMMANDS.keys() - {"lightning"}))
def test_a_command_has_the_options_of_its_section(command):
    text = COMMAND_SECTIONS[f"mts {command}"]
    text += "".join(shared for anchor, shared in SHARED.items() if f"(#{anchor})" in text)
    listed = {span.split()[0]: span.partition(" ")[2] for span in first_cells(text) if span.startswith("--")}
    assert listed.keys() == options(command).keys()
    for flag, choices in options(command).items():
        assert not choices or sorted(listed[flag].split(r"\|")) == sorted(choices)


def test_the_commands_and_their_keys_are_listed():
    assert {title for title in COMMAND_SECTIONS if title.startswith("mts ")} == {f"mts {name}" for name in COMMANDS}
    keys = {anchor: set(re.findall(r"^\| .*? \| `(\w+)` \|", text, re.MULTILINE)) for anchor, text in SHARED.items()}
    assert keys["sensor-options"] == set(KEYS)
    assert keys["reading-options"] == {field.name for field in dataclasses.fields(Options)} - {"decisions"}


def signature(name, function):
    """As the page writes it: without annotations and `self`, and with a function as a default by its name."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    text = str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))
    return name + re.sub(r"<function (\w+) at \w+>", r"\1", text).replace("'", '"')


def find(path):
    module, _, name = path.rpartition(".")
    return getattr(import_module("mts_torch" if module == "mts" else module), name)


def own_classes(kind):
    return [each for each in kind.__mro__ if each.__module__.startswith("mts_torch") and each is not FittedModule]


def overridden(kind):
    """The hooks of torch and Lightning that a class fills in."""
    return {
        name for base in kind.__mro__ if base.__module__.startswith(("torch.", "lightning.")) for name in vars(base)
    }


def test_every_public_name_has_a_section():
    estimators = [name for name, value in vars(adapters).items() if hasattr(value, "method") and name[0] != "_"]
    assert estimators
    assert {*mts.__all__, *estimators} <= API_SECTIONS.keys()


@pytest.mark.parametrize("name", API_SECTIONS)
def test_a_section_matches_the_code(name):
    text = API_SECTIONS[name]
    opening = re.search("`(.*?)`", text)[1]
    path, called, _ = opening.partition("(")
    thing = find(path)
    assert thing.__name__ == name
    if called or (name in mts.__all__ and name not in ("InputError", "PartialFailure", "Record")):
        assert opening == signature(path, thing)
    if not inspect.isclass(thing):
        return
    if name.endswith("Regressor"):
        text = API_SECTIONS["SVRRegressor"]  # one table serves the four

    listed = {span.partition("(")[0]: span for span in first_cells(text)}
    offered = {
        member
        for kind in own_classes(thing)
        for member, value in vars(kind).items()
        if member[0] != "_"
        and (inspect.isfunction(value) or isinstance(value, property | cached_property | classmethod))
    }
    if name not in mts.__all__ and (dataclasses.is_dataclass(thing) or issubclass(thing, tuple)):
        offered |= thing.__annotations__.keys()
    assert offered - HOOKS - overridden(thing) - INTERNAL.get(name, set()) <= listed.keys()
    source = "".join(map(inspect.getsource, own_classes(thing)))
    for member, span in listed.items():
        if inspect.isfunction(method := getattr(thing, member, None)):
            assert span == signature(member, method)
        else:
            assert span == member
            assert hasattr(thing, member) or re.search(rf"self\.{member}\b|^    {member}: ", source, re.MULTILINE)


def test_the_soft_sensors_page_explains_every_reason():
    listed = " ".join(first_cells(PAGES["docs/methods/soft-sensor.md"]))
    reasons = [*status.TAG_REASONS.values(), *status.LAB_REASONS.values(), *status.PHASE_REASONS.values()]
    assert [reason for reason in reasons if reason not in listed] == []
