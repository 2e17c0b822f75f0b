"""Backtesting an export as it would be deployed: frozen, called once a period, and told each lab result late."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from mts_torch.errors import InputError
from mts_torch.export.bias import BiasUpdate
from mts_torch.export.formula import Formula
from mts_torch.export.frozen import FrozenSensor
from mts_torch.records.clock import to_index
from mts_torch.records.record import Record
from mts_torch.sensor.arrivals import Floats, Times, arrivals
from mts_torch.sensor.backtest.advice import advice
from mts_torch.sensor.backtest.baselines import INFERENTIAL, NAMES
from mts_torch.sensor.backtest.comparison import rehearse, without_outliers
from mts_torch.sensor.backtest.inferential import Inferential
from mts_torch.sensor.backtest.sampling import periods_of
from mts_torch.sensor.backtest.verdict import Judgement, estimator_errors, judge
from mts_torch.sensor.estimates import published
from mts_torch.sensor.progress import Progress
from mts_torch.sensor.serving.delivery import check_record

# From a record, the time of the first call and the numbers of some calls, to `unbiased` at those calls.
Runner = Callable[[Record, int, Times], Floats]


class Exported(NamedTuple):
    """What was written.

    Attributes:
        usage: How to run it. The file holds the same text.
        comparison: Given a record, `Backtest.judged` for its later results, with the column `exported`, and with the
            outliers still in it.
        left_out: Given a record, its later results that are not scored: value and reason.
        inferential: The tag that the sensor's `compare` names, if the record has it.
    """

    usage: str
    comparison: pd.DataFrame | None = None
    left_out: pd.DataFrame | None = None
    inferential: str | None = None

    @property
    def judged(self) -> pd.DataFrame | None:
        """`comparison` without the outliers, which the verdict of a backtest leaves out too."""
        return None if self.comparison is None else without_outliers(self.comparison)

    @property
    def judgement(self) -> Judgement | None:
        """The figures behind the verdict, with the export in the sensor's place."""
        return None if (judged := self.judged) is None else judge(judged, "exported")

    @property
    def verdict(self) -> str | None:
        """The export's own: "better", "not proven" or "worse". None without a record."""
        return None if (judgement := self.judgement) is None else judgement.outcome

    @property
    def finding(self) -> str:
        """The verdict in words, as the file has it under its usage."""
        if (judgement := self.judgement) is None:
            return "It has not been backtested, so it has no verdict. The full sensor's does not hold for it."
        return (
            f"Verdict on this export: {judgement.outcome}. {advice(judgement, self.inferential)}\n"
            f"RMSE on {judgement.results} later lab results: {judgement.rmse:.4g}, "
            f"where the full sensor has {self.rmse()['estimate']:.4g}."
        )

    def rmse(self, *, wild: bool = False) -> dict[str, float]:
        """Of the export, the full sensor (`estimate`) and the rivals; `wild` counts the outliers too."""
        table = self.comparison if wild else self.judged
        return {} if table is None else estimator_errors(table, ("exported", "estimate", *NAMES, INFERENTIAL))


def try_out(
    usage: str, frozen: FrozenSensor, run: Runner, update: BiasUpdate, record: Record | None, progress: Progress
) -> Exported:
    """Backtest on any record. The bias meets every result that is reported after the export, outliers too."""
    if record is None:
        return Exported(usage)
    check_record(record)
    config, start, sensor = frozen.config, frozen.start, frozen.sensor
    # The model never reads that tag, so a later export need not have it.
    rival = Inferential.of(sensor, record) if sensor.compare is not None and record.get(sensor.compare) else None
    rehearsal = rehearse(sensor, record, progress, rival)
    assert rehearsal.delivery is not None
    record, results, table = rehearsal.delivery.record, rehearsal.delivery.results, rehearsal.spared
    table = table[table.index.asi8 >= start]
    if without_outliers(table).empty:
        end = to_index(np.array([start]), config.zone)[0]
        raise InputError(
            f"The data has no result of {config.target!r} to score after {end}, where the model ends. "
            "Give later data, fit with an earlier --until, or export without data."
        )
    first, last = rehearsal.delivery.times[[0, -1]].tolist()
    by_row = {(result.sampled, result.value): result for result in results}
    scored = periods_of(config, [by_row[row] for row in zip(table.index.asi8.tolist(), table["lab"], strict=True)])
    results = [result for result in results if result.known > start and first <= result.sampled <= last]
    sampled, known = np.array([(result.sampled, result.known) for result in results], np.int64).reshape(-1, 2).T
    taught = periods_of(config, results)
    asked = (np.concatenate([taught.times, scored.times]) - first).clip(0) // frozen.period
    distinct, places = np.unique(asked, return_inverse=True)
    logged, unbiased = np.split(run(record, first, distinct)[places], [len(taught.times)])
    levels = update.levels(np.array([result.value for result in results]) - taught.mean(logged))
    calls = scored.times - (scored.times - first) % frozen.period
    # With no delay, a result must not reach the estimate that it scores.
    counts = np.maximum.accumulate(np.maximum(known, sampled + 1)).searchsorted(calls, "right")
    table = table.assign(exported=scored.mean(published(unbiased + levels[counts], config.limits, None)))
    left_out = rehearsal.left_out[rehearsal.left_out.index.asi8 >= start]
    return Exported(usage, table, left_out, None if rival is None else rival.tag)


def run_formula(frozen: FrozenSensor, formula: Formula, record: Record, first: int, calls: Times) -> Floats:
    times = first + frozen.period * np.arange(calls.max() + 1)
    return formula.run(partial(_readings, frozen, record, times), calls)


@torch.no_grad()
def run_frozen(frozen: FrozenSensor, record: Record, first: int, calls: Times) -> Floats:
    times = first + frozen.period * np.arange(1 - frozen.rows, calls.max() + 1)
    table = np.empty((len(times), len(frozen.config.measured)))
    for column, tag in enumerate(frozen.config.measured):
        table[:, column] = _measured(frozen, record, times, tag)
    elapsed, readings = torch.from_numpy((first - frozen.start + calls * frozen.period) / 1e9), torch.from_numpy(table)
    outputs = (
        frozen(readings[call : call + frozen.rows], seconds, torch.zeros_like(seconds))
        for call, seconds in zip(calls, elapsed, strict=True)
    )
    return np.array([float(output["unbiased"]) for output in outputs])


def _readings(frozen: FrozenSensor, record: Record, times: Times, column: int) -> Floats:
    """One watched tag at each time, as an export calculates it from the measured ones."""
    calculations, tags = frozen.config.calculations, [frozen.config.tags[column]]
    parts = {part: _measured(frozen, record, times, part) for part in calculations.measured(tags)}
    return calculations.evaluate(tags, parts)[0]


def _measured(frozen: FrozenSensor, record: Record, times: Times, tag: str) -> Floats:
    """The latest reading of one tag that was known at each time, or NaN."""
    channel = arrivals(record.channel(tag), frozen.config.offer.measured[tag]).present()
    return np.concatenate([[np.nan], channel.values])[channel.times.searchsorted(times, "right")]
