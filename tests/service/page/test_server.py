import gzip
import math
import re
import time
from datetime import timedelta
from http.client import HTTPConnection
from urllib.error import HTTPError
from urllib.parse import urlsplit

import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from mts_torch.errors import InputError
from mts_torch.service.page.server import check, serving
from mts_torch.service.page.settings import Page
from mts_torch.service.view import LinkView
from tests.manual.examples import PAGES
from tests.service.page.monitors import MARKUP, fetch, level


def metrics(url):
    families = text_string_to_metric_families(fetch(url, "metrics")[1].decode())
    return {(own.name, *own.labels.values()): own.value for family in families for own in family.samples}


def refusal(*arguments, **options):
    with pytest.raises(HTTPError) as caught:
        fetch(*arguments, **options)
    with caught.value as error:
        return error.code


def test_the_sensors_are_listed_with_offsets_and_nulls(url, monitor):
    quality, other = fetch(url, "api/sensors")
    moment = pd.Timestamp(quality["time"])
    assert (moment.as_unit("ns").value, moment.utcoffset() // timedelta(hours=1) in (1, 2)) == (monitor.now, True)
    expected = {"target": "quality", "estimate": level(0), "lower": 5.75, "upper": 6.25, "status": "good", "reason": ""}
    assert quality.items() >= (expected | {"unit": "%", "spec": [None, 7.5], "off_spec": 0.04}).items()
    assert 0 <= quality["age"] <= time.time() - monitor.now / 1e9 + 0.001
    assert (other["target"], other["estimate"], other["health"]["degraded"]) == (MARKUP, None, True)


def test_the_metrics_follow_the_view(url, monitor):
    monitor.change(links={"tags": LinkView("", 0), "lab": LinkView("gone", 0)})
    monitor.issue(status="uncertain")
    found = metrics(url)
    expected = {("mts_missed_cycles_total",): 3, ("mts_cycle_seconds",): 0.25, ("mts_stale",): 0}
    expected |= {("mts_link_up", "tags"): 1, ("mts_link_up", "lab"): 0, ("mts_degraded", MARKUP): 1}
    expected |= {("mts_status", "quality"): 1, ("mts_estimate_upper", "quality"): 6.25}
    assert found.items() >= expected.items()
    assert math.isnan(found["mts_estimate", MARKUP])


def test_the_manual_names_every_metric_and_field(url):
    named = set(re.findall(r"`(\w+)`", PAGES["docs/service/page.md"]))
    assert {key[0] for key in metrics(url)} == {name for name in named if name.startswith("mts_")}
    assert {*fetch(url, "api/sensors")[0], *Page.model_fields} <= named


@pytest.mark.parametrize(
    ("change", "why"), [({"stale_at": 0.0}, "finished no cycle for"), ({"time": None}, "starting")]
)
def test_nothing_is_good_without_a_recent_cycle(url, monitor, change, why):
    monitor.change(**change)
    assert [(own["status"], why in own["reason"]) for own in fetch(url, "api/sensors")] == [("bad", True)] * 2
    found = metrics(url)
    assert (found["mts_status", "quality"], found["mts_stale",]) == (2, 1)


@pytest.mark.parametrize("path", ["", "api/sensors", "metrics"])
def test_it_only_reads_and_only_for_its_own_names(url, path):
    assert [refusal(url, path, method) for method in ("POST", "PUT", "DELETE")] == [405] * 3
    assert refusal(url, path, headers={"Host": "sensors.example"}) == 400
    assert fetch(url, path, headers={"Host": "localhost:1"})


def test_a_proxy_may_pass_on_a_listed_name(monitor):
    with serving(Page(port=0, names=["sensors.example"]), monitor) as url:
        assert len(fetch(url, "api/sensors", headers={"Host": "sensors.example"})) == 2
        assert refusal(url, headers={"Host": "other.example"}) == 400


def test_bad_requests_are_refused(url):
    assert refusal(url, "api/trend", target="nothing") == refusal(url, "server.py") == 404
    assert {refusal(url, "api/move", target="quality", start=own) for own in ("x", "-1", "9" * 19, "9" * 5000)} == {400}


def test_files_come_with_a_policy_and_are_not_sent_twice(url):
    headers, plain = fetch(url, "page.js")
    assert headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
    assert gzip.decompress(fetch(url, "page.js", headers={"Accept-Encoding": "gzip"})[1]) == plain
    assert refusal(url, "page.js", headers={"If-None-Match": headers["ETag"]}) == 304


def test_a_port_in_use_is_one_error(url, monitor):
    page = Page(port=urlsplit(url).port)
    with pytest.raises(InputError, match=f"port {page.port} of 127.0.0.1: it is in use"):
        check(page)
    with pytest.raises(InputError, match="it is in use"), serving(page, monitor):
        pass


def test_a_restart_takes_the_port_while_a_browser_still_holds_a_connection(monitor):
    with serving(Page(port=0), monitor) as url:
        page = Page(port=urlsplit(url).port)
        browser = HTTPConnection(page.host, page.port)
        browser.request("GET", "/api/sensors")
        browser.getresponse().read()
    assert check(page) == [f"The page can listen at {url}, for this machine only."]
    with serving(page, monitor) as again:
        assert fetch(again, "api/sensors")
    browser.close()
