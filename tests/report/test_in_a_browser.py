"""Every command's outputs, for a plant whose names are long, or markup and formulas."""

import csv
import re

import pandas as pd
import pytest

from mts_torch.cli.main import main
from mts_torch.simulate.hybrid import hybrid_record
from mts_torch.simulate.turbine import turbine
from tests.browser import CHROMIUM, chromium
from tests.plants import HOUR, SPLIT, small_plant
from tests.report.layout import layout_faults

SCRIPT, IMAGE, FORMULA = "<script>", "</script><img src=x onerror=console.error(1)>", "=1+1"
LINK = '@<a href="x">&lt;</a>'  # markup that Plotly itself would act on
NAMES = [SCRIPT, IMAGE, FORMULA, LINK]
LONG = "SITE1.UNIT200.REACTOR201.FEED_FLOW_TRANSMITTER.PV_1MIN_AVERAGE"
UNIT = f"%{LINK}{SCRIPT}"
REPORTS = {
    "backtest": [*NAMES, UNIT],
    "impute": NAMES,
    "denoise": NAMES,
    "check": NAMES,
    "select": NAMES,
    "modes": [IMAGE, LINK],
    "history": [*NAMES, UNIT],
}
FOREIGN = "document.querySelectorAll('img, a[href], svg a, tspan i, h1 :not(wbr), td > :not(div, span, wbr)').length"
HOVER = """(() => [...document.querySelectorAll(".plot")].flatMap((box) => box.data.map((trace, curveNumber) => {
  const telling = trace.text || trace.customdata || box === document.querySelector(".plot");
  if (trace.hoverinfo === "skip" || !telling) return "";
  Plotly.Fx.unhover(box);
  const point = { curveNumber, pointNumber: Math.max(trace.y.findIndex((y) => y !== null), 0) };
  Plotly.Fx.hover(box, [point], `x${trace.yaxis ?? "y"}`);
  return box.querySelector(".hoverlayer").textContent + (box.querySelector(".hoverlayer a") ? "A LINK" : "");
})).join(" "))()"""
OUT_OF_SIGHT = """(() => {
  const box = document.querySelector(".plot");
  return box.data.filter((trace) => trace.mode === "markers").flatMap((trace) => {
    const [low, high] = box.layout[(trace.yaxis ?? "y").replace("y", "yaxis")].range;
    return trace.y.filter((y) => y < low || y > high);
  });
})()"""
ZOOM = """(async () => {
  const boxes = [...document.querySelectorAll(".plot")].filter((box) => box.layout.xaxis.type === "date");
  const last = boxes.findLast((box) => box.layout.meta === "linked");
  await Plotly.relayout(last, { "xaxis.range": ["2024-01-14", "2024-01-15"] });
  return boxes.map((box) => box.layout.xaxis.range[0] === "2024-01-14");
})()"""
A_LAB_MARK = """(() => {
  const box = document.querySelector(".plot");
  box.scrollIntoView();
  const mark = [...box.querySelectorAll(".xy .point")].at(5).getBoundingClientRect();
  return { x: mark.x + mark.width / 2, y: mark.y - 30 };
})()"""
CLOSE_UPS = "impute", "check"  # their plots of one gap or fault have times of their own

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

    table = minutely(turbine(1, 6000).x[::4], [*NAMES, "-2", f"+{LONG}"])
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
    names = {"reactor_temperature": FORMULA, "feed_flow": SCRIPT + LONG, "feed_strength": LINK}
    sensors, lab = plant.sensors.rename(columns=names), plant.lab.copy()
    sensors.loc[SPLIT + 50 * HOUR : SPLIT + 52 * HOUR] = 0
    lab.iloc[-8] = 76
    sensors.loc[SPLIT + 9 * HOUR : SPLIT + 20 * HOUR, FORMULA] = None
    sensors.to_csv(folder / "sensors.csv")
    lab.set_axis([f"{IMAGE} [{UNIT}]"], axis=1).to_csv(folder / "lab.csv")
    options = ["sensors.csv", "lab.csv", "--target", IMAGE, "--lab-delay", "2h", "--until", str(SPLIT)]
    run("backtest", *options, "--spec", "5", "8", out="backtest")
    run("fit", *options, "--model", "lssvm", out="model.mts")
    trail = str(folder / "trail")
    keeping = ["--save-state", "model.mts", "--trail", trail]
    run("predict", "model.mts", "sensors.csv", "lab.csv", *keeping, out="predict/estimates.csv")
    run("history", trail, out="history")
    run("history", trail, "--start", "2030-01-01", out="overview")
    return folder


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


def assert_sound(browser, path):
    browser.resize(1280, 720)
    browser.open(path)
    assert browser.evaluate("document.querySelectorAll('.plot').length") > 0
    assert browser.evaluate("[...document.querySelectorAll('.plot')].every((box) => box.querySelector('.trace, .hm'))")
    hovered = browser.evaluate(HOVER)
    assert re.search(r"\d", hovered)
    assert "A LINK" not in hovered
    assert browser.evaluate(FOREIGN) == 0
    assert browser.requests() == [path.as_uri()]
    return hovered


@needs_chromium
@pytest.mark.parametrize("command", REPORTS)
def test_a_report_loads_offline_shows_names_as_text_and_fits_the_screen(browser, outputs, command):
    hovered = assert_sound(browser, outputs / command / "report.html")
    text = browser.evaluate("document.body.innerText")
    assert [name for name in REPORTS[command] if name not in text] == []
    if command == "modes":
        assert LINK in hovered
    if command in ("backtest", "history"):
        assert_the_trend_tells_all(browser)
    assert layout_faults(browser, 1280) == []
    assert layout_faults(browser, 390) == []
    followed = browser.evaluate(ZOOM)
    assert followed.count(True) > 2
    assert all(followed) == (command not in CLOSE_UPS)
    assert browser.complaints() == []


def assert_the_trend_tells_all(browser):
    assert browser.evaluate("document.querySelector('.ytitle').textContent") == UNIT
    assert browser.evaluate("document.querySelector('#answer').getBoundingClientRect().bottom") < 720
    assert browser.evaluate(OUT_OF_SIGHT) == []
    browser.evaluate("Plotly.Fx.unhover(document.querySelector('.plot'))")
    browser.call("Input.dispatchMouseEvent", type="mouseMoved", **browser.evaluate(A_LAB_MARK))
    hover = browser.until("document.querySelector('.hoverlayer').textContent")
    assert re.search(r"Estimate: [\d.]+90% interval: [\d.]+ to [\d.]+Status: (good|uncertain|bad)", hover)
    assert re.search(r"Lab result: [\d.]+Sampled 2024", hover)


@needs_chromium
def test_the_overview_of_a_history_fits_the_screen(browser, outputs):
    browser.open(outputs / "overview" / "report.html")
    assert "Audit trail" in browser.evaluate("document.body.innerText")
    assert layout_faults(browser, 1280) == layout_faults(browser, 390) == browser.complaints() == []


@needs_chromium
def test_the_browser_would_notice(browser, tmp_path):
    cut = '<p style="width: 20px; overflow: hidden">0.2266</p><p style="width: 500px">wide</p>'
    squeezed = '<table style="width: 1px; overflow-wrap: anywhere; line-height: 20px"><tr><td>feed_flow</table>'
    (tmp_path / "page.html").write_text(f"<!doctype html>{IMAGE}{cut}{squeezed}")
    browser.open(tmp_path / "page.html")
    assert browser.evaluate(FOREIGN) == 1
    assert browser.complaints()
    assert (tmp_path / "x").as_uri() in browser.requests()
    faults = {"the page scrolls sideways", "cut off: 0.2266", "cut off: wide", "squeezed: feed_flow"}
    assert set(layout_faults(browser, 390)) == faults


def test_no_cell_of_any_csv_file_is_a_formula(outputs):
    paths, cells = list(outputs.glob("*/*.csv")), set()
    assert {path.parent.name for path in paths} == {*REPORTS, "predict", "overview"}
    for path in paths:
        with path.open(encoding="utf-8-sig", newline="") as file:
            cells |= {cell for row in csv.reader(file) for cell in row}
    assert [cell for cell in cells if re.match(r"\s*([=+@]|-(?![\d.]+(e[-+]?\d+)?$))", cell)] == []
    assert {SCRIPT, IMAGE, f"'{FORMULA}", f"'{LINK}", "'-2", f"no valid reading: {FORMULA}"} <= cells
