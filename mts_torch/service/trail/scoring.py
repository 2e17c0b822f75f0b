"""A target's estimates and results in the trail, as the result of a backtest."""

from dataclasses import replace

import pandas as pd

from mts_torch.sensor.arrivals import Floats, LabResult
from mts_torch.sensor.backtest.issued import Results, as_issued
from mts_torch.sensor.backtest.result import Backtest, backtest_of
from mts_torch.sensor.labs.held_back import OUTLIER_REASON, held_back_table
from mts_torch.service.trail.saved_models import SavedModel, readable
from mts_torch.service.trail.store import Trail

LEARNT = ("learnt", "replicate", "correction", "repeat")


def scored(trail: Trail, model: SavedModel, estimates: pd.DataFrame, results: pd.DataFrame) -> Backtest | None:
    """None if no estimate has a number.

    Args:
        estimates: By time, in the trail's zone.
        results: As `Trail.results` gives them, from the very first: the baselines learn from them all.
    """
    columns = ["estimate", "lower", "upper", "status", "reason", *["off_spec"] * bool(model.sensor.spec)]
    if (estimates := estimates[columns].dropna(subset="estimate")).empty:
        return None
    versions = trail.versions(model.version.target, kept=True)
    # The baselines are fitted on the results that the first model was.
    first = next(readable(trail, [version for version in versions if version.kind == "deployed"]), model)
    fitted, end, zone = first.sensor.snapshot(), model.sensor.snapshot(), trail.zone or None
    labs = fitted.labs[fitted.believed]
    training = [
        LabResult(first.clock.to_utc(sampled), first.clock.to_utc(known), value)
        for sampled, known, value in zip(labs.sampled.tolist(), labs.known.tolist(), labs.reading.tolist(), strict=True)
    ]
    held_back = [replace(own, sampled=model.clock.to_utc(own.sampled)) for own in end.held_back]
    stored = zip(map(model.clock.to_utc, end.labs.sampled.tolist()), end.labs.reading.tolist(), strict=True)
    results = results.assign(fate=results["own_fate"])  # a rollback changes no score of what was issued
    results = results[(results["fate"] != "repeat") | (results["sampled"] > first.clock.to_utc(first.version.anchor))]
    later = _later(results, training, dict(zip(stored, end.believed.tolist(), strict=True)))
    inputs = _inputs(trail, model, first, {result.sampled for result, reason in later.items() if not reason})
    run = as_issued(end, estimates, Results(training, later, inputs), zone)
    result = backtest_of(run, model.sensor, first.version.anchor, model.config.zone)
    return replace(result, held_back=held_back_table(held_back, zone))


def _later(
    results: pd.DataFrame, training: list[LabResult], believed: dict[tuple[int, float], bool]
) -> dict[LabResult, str]:
    """Each with the reason why it was not learnt. The model may have changed its mind about an outlier since."""
    trained, later = {result.sampled for result in training}, {}
    for row in results.dropna(subset=["value", "known"]).itertuples():
        reason = "" if row.fate in LEARNT else row.fate.removeprefix("held back: ")
        if reason in ("", OUTLIER_REASON) and (key := (row.sampled, row.value)) in believed:
            reason = "" if believed[key] else OUTLIER_REASON
        if row.sampled not in trained:
            period = None if pd.isna(row.period) else int(row.period)
            later[LabResult(row.sampled, int(row.known), row.value, period=period)] = reason
    return later


def _inputs(trail: Trail, latest: SavedModel, first: SavedModel, wanted: set[int]) -> dict[int, Floats]:
    """The readings are pruned after days, but each version has stored the inputs of its own results."""
    inputs = latest.stored_inputs(first.config) | first.stored_inputs(first.config)
    others = readable(trail, trail.versions(latest.version.target, kept=True))
    while not wanted <= inputs.keys() and (model := next(others, None)):
        inputs = model.stored_inputs(first.config) | inputs
    return inputs
