"""The scores of a backtest, for estimates that a running sensor has issued."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from mts_torch.records.clock import to_index
from mts_torch.sensor.arrivals import Floats, LabResult, Times
from mts_torch.sensor.backtest.baselines import Rivals
from mts_torch.sensor.backtest.comparison import Rehearsal, without_outliers
from mts_torch.sensor.backtest.sampling import EstimatedTimes
from mts_torch.sensor.labs.held_back import OUTLIER_REASON
from mts_torch.sensor.snapshot import SensorSnapshot

NO_ESTIMATE = "no estimate stood when it was sampled"


class Results(NamedTuple):
    """The lab results of a running sensor, on the clock of its estimates.

    Attributes:
        training: Those that it was fitted on and believed.
        later: Those that came since, each with the reason why it was not learnt, or "".
        inputs: By sample time, each tag's standardised value, as far as a saved model has stored it.
    """

    training: list[LabResult]
    later: dict[LabResult, str]
    inputs: Mapping[int, Floats]


def as_issued(end: SensorSnapshot, estimates: pd.DataFrame, results: Results, zone: str | None) -> Rehearsal:
    """Each later result that was sampled within the estimates, beside the one that stood then and did not know it.

    Args:
        estimates: Those that have a number.
    """
    config, times = end.config, estimates.index.asi8
    usable = [result for result, reason in results.later.items() if reason in ("", OUTLIER_REASON)]
    believed = [result for result in usable if not results.later[result]]
    estimated = EstimatedTimes(config, times, np.zeros(len(times), bool))
    scored = [result for result in estimated.scored(usable) if result.known > times[0]]
    scored.sort(key=lambda result: result.sampled)
    periods, rows = estimated.over(scored, None)
    known = np.array([result.known for result in scored], np.int64)
    rows = np.minimum(rows, times.searchsorted(known)[periods.owners] - 1)
    last_rows = rows[np.flatnonzero(np.diff(periods.owners, append=len(scored)))]

    def rivals(later: list[LabResult]) -> dict[str, Floats]:
        return _baselines(results, later, scored, times[last_rows])

    numbers = estimates.select_dtypes("number")
    comparison = pd.DataFrame(periods.mean(numbers.to_numpy()[rows]), _index(scored, zone), numbers.columns).assign(
        lab=np.array([result.value for result in scored], float),
        **rivals(usable),
        held_back=np.array([bool(results.later[result]) for result in scored], bool),
        status=estimates["status"].iloc[last_rows].to_numpy(object),
    )
    spared = comparison.assign(**rivals(believed))
    unscored = [result for result in set(results.later).difference(scored) if result.sampled >= times[0]]
    reasons = [NO_ESTIMATE if results.later[own] in ("", OUTLIER_REASON) else results.later[own] for own in unscored]
    values = np.array([result.value for result in unscored], float)
    left_out = pd.DataFrame({"value": values, "reason": pd.array(reasons, "str")}, _index(unscored, zone))
    return Rehearsal(
        delivery=None,
        end=end,
        estimates=estimates,
        masked=estimated.masked,
        believed=results.training + believed,
        comparison=comparison,
        spared=spared,
        judged=without_outliers(spared),
        left_out=left_out.sort_values(["time", "value"]),
        inferential=None,
    )


def _baselines(results: Results, later: list[LabResult], scored: list[LabResult], knowing: Times) -> dict[str, Floats]:
    """The linear model is NaN for a result whose inputs are not stored, and does not learn from it."""
    taught = results.training + sorted(later, key=lambda result: result.known)
    split, inputs = max((result.known for result in results.training), default=0), results.inputs
    blank = np.full(len(next(iter(inputs.values()), [0])), np.nan)

    def table(own: list[LabResult]) -> Floats:
        return np.reshape([inputs.get(result.sampled, blank) for result in own], (-1, len(blank)))

    stored = [result for result in taught if result.sampled in inputs]
    linear = Rivals(stored, split, knowing).linear(table(stored), table(scored))
    return Rivals(taught, split, knowing).sensor_free() | linear


def _index(results: list[LabResult], zone: str | None) -> pd.DatetimeIndex:
    return to_index(np.array([result.sampled for result in results], np.int64), zone)
