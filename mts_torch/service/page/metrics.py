"""The service's state for Prometheus."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from mts_torch.service.page.present import Json, site_now
from mts_torch.service.view import Monitor

STATUS_CODES = {"good": 0, "uncertain": 1, "bad": 2}
SENSOR_GAUGES: dict[str, tuple[str, Callable[[Json], Any]]] = {
    "estimate": ("The latest estimate.", lambda own: own["estimate"]),
    "estimate_lower": ("The lower end of its interval.", lambda own: own["lower"]),
    "estimate_upper": ("The upper end of its interval.", lambda own: own["upper"]),
    "status": ("0 good, 1 uncertain, 2 bad.", lambda own: STATUS_CODES.get(own["status"], STATUS_CODES["bad"])),
    "estimate_age_seconds": ("Since the time that the estimate is for.", lambda own: own["age"]),
    "off_spec_probability": ("That the target is outside its specification.", lambda own: own["off_spec"]),
    "results_waiting": ("Lab results that are read and not learnt yet.", lambda own: own["waiting"]),
    "degraded": ("1 if the errors are clearly larger than at the fit.", lambda own: own["health"]["degraded"]),
    "running_error": ("Mean absolute error on the latest lab results.", lambda own: own["health"]["running_error"]),
    "fit_error": ("The same at the fit.", lambda own: own["health"]["fit_error"]),
    "lab_only_error": ("The same for lab results alone.", lambda own: own["health"]["lab_only_error"]),
}


class SiteCollector(Collector):
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def collect(self) -> Iterator[Metric]:
        site = site_now(self._monitor.view)
        yield CounterMetricFamily("mts_cycles", "Cycles finished since the start.", site["cycles"])
        yield CounterMetricFamily("mts_missed_cycles", "Cycles skipped since the start.", site["missed"])
        yield GaugeMetricFamily("mts_cycle_seconds", "How long the last cycle took.", _value(site["seconds"]))
        yield GaugeMetricFamily("mts_stale", "1 if no cycle has finished in time.", bool(site["stale"]))
        yield GaugeMetricFamily("mts_faulty_tags", "Tags without a valid reading.", len(site["tag_faults"]))
        yield _gauge("link_up", "1 if the link works.", "link", ((own["name"], own["up"]) for own in site["links"]))
        for name, (meaning, pick) in SENSOR_GAUGES.items():
            yield _gauge(name, meaning, "target", ((own["target"], pick(own)) for own in site["sensors"]))


def _gauge(name: str, meaning: str, label: str, values: Iterable[tuple[str, Any]]) -> Metric:
    family = GaugeMetricFamily(f"mts_{name}", meaning, labels=[label])
    for key, value in values:
        family.add_metric([key], _value(value))
    return family


def _value(value: float | None) -> float:
    return math.nan if value is None else float(value)
