"""Every page that fits a soft sensor runs, and gives what its text says."""

import copy
import io
import shutil
from contextlib import chdir, redirect_stdout
from functools import cache

import pandas as pd
import pytest

import mts_torch as mts
from mts_torch.cli.main import main
from mts_torch.export import conversion
from tests.manual.examples import PAGES, pages, run


def readme(names, folder):
    assert (names["estimates"] - names["y"][150:]).std() < 0.2 * names["y"].std()
    assert mts.load(folder / "mts-demo/sensor.mts").target == "unconverted"


def live(names, folder):
    assert names["now"].lower < names["now"].estimate < names["now"].upper
    assert names["said"].startswith("held back")
    assert mts.load(folder / "mts-demo/live.mts").held_back().empty


def walkthrough(names, folder):
    estimates = pd.read_csv(folder / "estimates.csv")
    assert list(estimates) == ["time", "estimate", "lower", "upper", "status", "reason", "off_spec"]
    assert estimates["status"].iloc[[0, -1]].tolist() == ["training", "good"]


def commands(names, folder):
    assert mts.load(folder / "mts-demo/sensor.mts").gain_signs == {"feed_flow": 1}


def export(names, folder):
    sensor, record = mts.load(folder / "mts-demo/sensor.mts"), mts.read(folder / "mts-demo/demo_sensors.csv")
    assert names["estimate"].item() == pytest.approx(sensor.predict(record)["estimate"][names["now"]], abs=1e-6)
    assert names["bias"] != 0
    formula = (folder / "mts-demo/sensor.st").read_text(encoding="utf-8")
    assert [tag for tag in record.channels if tag not in formula] == ["agitator_current", "ambient_temperature"]  # idle


def lightning(names, folder):
    assert (folder / "estimates.csv").read_text().startswith("time,estimate,lower,upper,status,reason")
    assert (folder / "early.mts").is_file()
    assert (names["estimate"].numpy() - names["data"].y_test).std() < 0.01


def report(names, folder):
    assert names["result"].verdict == "better"
    assert [key for key in names["result"].metrics if f"`{key}`" not in PAGES["docs/using/report.md"]] == []


def networks(names, folder):
    assert names["result"].verdict == "better"
    assert names["errors"].square().mean().sqrt() < 0.5 * names["train"].target_std
    assert (folder / "estimates.csv").read_text().startswith("time,estimate\n2024-01-01")


CHECKS = live, walkthrough, commands, export, lightning, report, networks
CLAIMS = {next(name for name in PAGES if name.endswith(f"/{check.__name__}.md")): check for check in CHECKS}
CLAIMS["README.md"] = readme


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Runs `mts demo` at the first call; gives its folder, what it printed and its status."""

    @cache
    def once():
        with chdir(folder := tmp_path_factory.mktemp("demo")), redirect_stdout(printed := io.StringIO()):
            status = main(["demo"])
        return folder, printed.getvalue(), status

    return once


@pytest.fixture(autouse=True)
def one_demo(demo, monkeypatch):
    """Many pages start with `mts demo`, which reads nothing and always writes the same files."""

    def shared_main(words):
        if words != ["demo"]:
            return main(words)
        folder, printed, status = demo()
        shutil.copytree(folder, ".", dirs_exist_ok=True)
        print(printed, end="")
        return status

    monkeypatch.setattr("tests.manual.examples.main", shared_main)


@pytest.fixture(autouse=True)
def one_conversion(monkeypatch):
    """A page that exports one model twice traces it once. Both times the graph is run and compared with the model."""
    graphs, exported = {}, conversion._exported

    def shared_exported(module, reference, kind):
        tensors = *module.state_dict().items(), *reference.inputs.items(), *reference.outputs.items()
        key = kind, *((name, values.numpy().tobytes()) for name, values in tensors)
        if key not in graphs:
            graphs[key] = exported(module, reference, kind)
        return copy.deepcopy(graphs[key])

    monkeypatch.setattr(conversion, "_exported", shared_exported)


@pytest.mark.parametrize("name", sorted({*pages(of_the_sensor=True), *CLAIMS}))
def test_the_page_runs(name, tmp_path):
    names = run(PAGES[name], tmp_path, name)
    if name in CLAIMS:
        CLAIMS[name](names, tmp_path)
