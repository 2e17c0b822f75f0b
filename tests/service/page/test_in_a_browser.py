import threading
import time
from urllib.parse import urlsplit

import pytest

from mts_torch.service.page.server import serving
from mts_torch.service.page.settings import Page
from mts_torch.service.view import LinkView
from tests.browser import CHROMIUM, chromium
from tests.service.page.monitors import MARKUP, fetch, level

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no chromium on the PATH")
OVERFLOWS = "document.documentElement.scrollWidth > document.documentElement.clientWidth"
CHART_FITS = "document.querySelector('.main-svg')?.clientWidth === chart.clientWidth"
PLACE = """(() => {
  chart.scrollIntoView({block: "center"});
  const box = document.querySelectorAll(".scatterlayer .trace:has(.point)")[%d];
  const { x, y, width, height } = box.querySelector(".point").getBoundingClientRect();
  return { x: x + width / 2, y: y + height / 2 };
})()"""
HELD = 1  # among the kinds of results


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.fixture
def browser(tab):
    yield tab
    tab.visit("about:blank")


def text(browser, selector, having=""):
    """An element's text, once it has these words."""
    own = f"document.querySelector({selector!r})?.innerText"
    return browser.until(f"{own}?.includes({having!r}) && {own}")


def test_the_list_follows_the_service_and_keeps_text_as_text(browser, url, monitor):
    browser.visit(url)
    assert text(browser, ".card", "6.00").split()[:6] == ["quality", "good", "6.00", "%", "5.75", "to"]
    assert text(browser, ".card.bad", "degraded").count(MARKUP) == 3
    monitor.issue(estimate=7.125001, status="uncertain", reason="frozen: feed")
    monitor.change(links={"lab": LinkView(MARKUP, monitor.now)}, tag_faults={MARKUP: "BadSensorFailure"})
    assert "frozen: feed" in text(browser, ".card.uncertain", "7.13")
    assert MARKUP in text(browser, "#troubles", "Trouble with lab results since")
    assert MARKUP in text(browser, "#faults", "No valid reading")
    for width in (390, 1280):
        browser.resize(width, 720)
        assert not browser.evaluate(OVERFLOWS)
    browser.evaluate("document.querySelector('.card.bad').click()")
    assert text(browser, "#move") == "There is no estimate yet."
    assert "No estimate was issued" in text(browser, "#readout")
    browser.until(CHART_FITS)
    assert (browser.evaluate("document.images.length"), browser.complaints()) == (0, [])


def test_the_trend_can_be_read_with_a_mouse_and_with_a_finger(browser, url, monitor):
    browser.visit(f"{url}#quality")
    assert MARKUP in text(browser, "#causes", "lab correction")
    browser.evaluate("[...spans.children].find((own) => own.innerText === '15 min').click()")
    text(browser, "#thinned", "Thinned")
    browser.until("document.querySelector('#plot').layout?.xaxis.range.reduce((a, b) => b - a) === 900000")
    for width in (1280, 390):
        browser.resize(width, 720)
        browser.until(CHART_FITS)
        place = browser.evaluate(PLACE % HELD)
        if width == 1280:
            browser.call("Input.dispatchMouseEvent", type="mouseMoved", **place)
        else:
            browser.call("Input.dispatchMouseEvent", type="mouseMoved", x=0, y=0)
            text(browser, "#readout", "Point at the trend")
            browser.call("Input.dispatchTouchEvent", type="touchStart", touchPoints=[place])
            browser.call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])
            text(browser, "#move", f"from {level(80):.2f} to 6.00")
        readout = text(browser, "#readout", "lab 60 · held back")
        assert all(word in readout for word in ("estimate 7.1", "interval 6.", "good"))
        assert not browser.evaluate(OVERFLOWS)
    assert MARKUP in text(browser, "#results", "withdrawn")
    assert MARKUP in text(browser, "#events")
    assert (browser.evaluate("document.images.length"), browser.complaints()) == (0, [])
    assert all(address.startswith(url) for address in browser.requests())


def test_nothing_is_good_while_the_service_is_stale_or_gone(browser, monitor):
    with serving(Page(port=0), monitor) as url:
        browser.visit(url)
        text(browser, "#counts", "1 good")
        monitor.change(stale_at=0.0)
        text(browser, "#alarm", "finished no cycle")
        assert "good" not in text(browser, "body")
        monitor.reset()
        text(browser, "#counts", "1 good")
    text(browser, "#alarm", "does not answer")
    assert "good" not in text(browser, "body", "Tags unknown")
    with serving(Page(port=urlsplit(url).port), monitor):
        text(browser, "#counts", "1 good")
        assert browser.evaluate("alarm.hidden")


def test_the_page_keeps_the_deadline_itself_when_the_service_hangs(browser, monitor):
    freed = threading.Event()

    class Hanging:
        asked = False

        @property
        def view(self):
            """The first answer is fresh for a moment, and there is no second."""
            if self.asked:
                freed.wait()
            self.asked = True
            monitor.change(stale_at=time.monotonic() + 0.5)
            return monitor.view

    with serving(Page(port=0), Hanging()) as url:
        # Or the request's own time limit would give the service away.
        patient = browser.call("Page.addScriptToEvaluateOnNewDocument", source="AbortSignal.timeout = () => null")
        try:
            browser.visit(url)
            text(browser, "#alarm", "Not current")
            assert text(browser, "#counts") == "2 bad"
        finally:
            freed.set()
            browser.call("Page.removeScriptToEvaluateOnNewDocument", **patient)
        assert fetch(url, "api/sensors")[0]["target"] == "quality"
