"""Every command's outputs, for a plant whose names are markup and formulas."""

import csv
import re

import pandas as pd
import pytest

from mts_torch.cli.main import main
from mts_torch.simulate.hybrid import hybrid_record
from mts_torch.simulate.turbine import turbine
from tests.browser import CHROMIUM, chromium
from tests.plants import HOUR, SPLIT, small_plant

SCRIPT, IMAGE, FORMULA = "<script>", "</script><img src=x onerror=console.error(1)>", "=1+1"
LINK = '@<a href="x">&lt;</a>'  # markup that Plotly itself would act on
NAMES = [SCRIPT, IMAGE, FORMULA, LINK]
UNIT = f"%{LINK}{SCRIPT}"
REPORTS = {
    "backtest": [*NAMES, UNIT],
    "impute": NAMES,
    "denoise": NAMES,
    "check": NAMES,
    "select": NAMES,
    "modes": [IMAGE, LINK],
}
FOREIGN = "document.querySelectorAll('img, a[href], svg a, tspan i, h1 *, td > :not(div, span)').length"
HOVER = """(() => [...document.querySelectorAll(".plot")].flatMap((box) => box.data.map((trace, curveNumber) => {
  if (trace.visible === "legendonly" || trace.type === "heatmap" || !trace.y.length) return "";
  Plotly.Fx.unhover(box);
  const point = { curveNumber, pointNumber: Math.max(trace.y.findIndex((y) => y !== null), 0) };
  Plotly.Fx.hover(box, [point], `x${trace.yaxis ?? "y"}`);
  return box.querySelector(".hoverlayer").textContent + (box.querySelector(".hoverlayer a") ? "A LINK" : "");
})).join(" "))()"""

needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="no chromium on the PATH")


def minutely(values, names):
    return pd.DataFrame(values, pd.date_range("2024-03-01", periods=len(values), freq="min", name="time"), names)


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")

    def run(*words, out):
        assert (
            main([*(str(folder / w) if w.endswith((".csv", ".mts")) else w for w in words), "--out", str(folder / out)])
            == 0
        )

    table = minutely(turbine(1, 6000).x[::4], [*NAMES, "-2", "+3"])
    table.iloc[1000:1300, 2] += 0.15
    for column in range(4):
        table.iloc[100 + 50 * column, column] += 30
        table.iloc[500 + 50 * column : 505 + 50 * column, column] = None
    table.to_csv(folder / "table.csv")
    for command in ("impute", "denoise", "check", "select"):
        run(command, "table.csv", out=command)

    y, u, *_ = hybrid_record("input", samples=800)
    minutely(list(zip(y, u, strict=True)), [IMAGE, LINK]).to_csv(folder / "modes.csv")
    run("modes", "modes.csv", "--inputs", LINK, "--modes", "3", out="modes")

    plant = small_plant(days=18)
    sensors = plant.sensors.rename(columns={"reactor_temperature": FORMULA, "feed_flow": SCRIPT, "feed_strength": LINK})
    sensors.loc[SPLIT + 9 * HOUR : SPLIT + 20 * HOUR, FORMULA] = None
    sensors.to_csv(folder / "sensors.csv")
    plant.lab.set_axis([f"{IMAGE} [{UNIT}]"], axis=1).to_csv(folder / "lab.csv")
    options = ["sensors.csv", "lab.csv", "--target", IMAGE, "--lab-delay", "2h", "--until", str(SPLIT)]
    run("backtest", *options, "--spec", "5", "8", out="backtest")
    run("fit", *options, "--model", "lssvm", out="model.mts")
    run("predict", "model.mts", "sensors.csv", "lab.csv", out="predict/estimates.csv")
    return folder


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


def assert_sound(browser, path):
    browser.open(path)
    assert browser.evaluate("document.querySelectorAll('.plot').length") > 0
    assert browser.evaluate("[...document.querySelectorAll('.plot')].every((box) => box.querySelector('.trace, .hm'))")
    hovered = browser.evaluate(HOVER)
    assert re.search(r"\d", hovered)
    assert "A LINK" not in hovered
    assert browser.evaluate(FOREIGN) == 0
    assert browser.evaluate("document.documentElement.scrollWidth") <= 1280
    assert browser.complaints() == []
    assert browser.requests() == [path.as_uri()]
    return hovered


@needs_chromium
@pytest.mark.parametrize("command", REPORTS)
def test_a_report_loads_offline_and_shows_names_as_text(browser, outputs, command):
    hovered = assert_sound(browser, outputs / command / "report.html")
    text = browser.evaluate("document.body.innerText")
    assert [name for name in REPORTS[command] if name not in text] == []
    if command == "modes":
        assert LINK in hovered
    if command == "backtest":
        assert re.search(r"Lab result: [\d.]+Estimate [\d.]+ \([\d.]+ to [\d.]+\)Status: good", hovered)
        assert browser.evaluate("document.querySelector('.ytitle').textContent") == f"{IMAGE} [{UNIT}]"
        assert browser.evaluate("document.querySelector('#answer').getBoundingClientRect().bottom") < 600


@needs_chromium
def test_the_browser_would_notice(browser, tmp_path):
    (tmp_path / "page.html").write_text(IMAGE)
    browser.open(tmp_path / "page.html")
    assert browser.evaluate(FOREIGN) == 1
    assert browser.complaints()
    assert (tmp_path / "x").as_uri() in browser.requests()


def test_no_cell_of_any_csv_file_is_a_formula(outputs):
    paths, cells = list(outputs.glob("*/*.csv")), set()
    assert {path.parent.name for path in paths} == {*REPORTS, "predict"}
    for path in paths:
        with path.open(encoding="utf-8-sig", newline="") as file:
            cells |= {cell for row in csv.reader(file) for cell in row}
    assert [cell for cell in cells if re.match(r"\s*([=+@]|-(?![\d.]+(e[-+]?\d+)?$))", cell)] == []
    assert {SCRIPT, IMAGE, f"'{FORMULA}", f"'{LINK}", "'-2", f"no valid reading: {FORMULA}"} <= cells
