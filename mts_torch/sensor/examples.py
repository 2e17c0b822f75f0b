"""A record as examples to learn from: lag features beside its lab results, or beside a fill on the fast grid."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mts_torch.errors import InputError
from mts_torch.fuzzy.interpolation import fit_correlation, interpolate
from mts_torch.numerics.chunks import spans
from mts_torch.records.record import Record
from mts_torch.sensor.arrivals import Flags, Floats, LabResult, Rows, Times, row_pieces, union
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.inputs.lag_archive import LagArchive, ScreenedRows
from mts_torch.sensor.inputs.pipeline import InputPipeline
from mts_torch.sensor.inputs.screen import RUNNING, Screened
from mts_torch.sensor.labs.outliers import gross_errors
from mts_torch.sensor.labs.standing import standing_results
from mts_torch.sensor.model.distillation import FAR_FUTURE
from mts_torch.sensor.model.snapshot import MixtureSnapshot
from mts_torch.sensor.samples import with_inputs
from mts_torch.sensor.serving.delivery import as_export, deliver, refuse_slower
from mts_torch.sensor.training_data import FEWEST_RESULTS, training_bounds

FILLED_ROWS = 2048  # at a time
CPU = torch.device("cpu")


class MeanFeatures(NamedTuple):
    """The lag features of composite samples, which are no row's, in the place of a `LagArchive`."""

    table: Tensor

    def lag_features(self, items: Tensor) -> Tensor:
        return self.table[items]


class Examples(NamedTuple):
    """In time order. Values and variances are in standard deviations of the target; a result's variance is zero."""

    times: Times
    values: Tensor
    variance: Tensor
    archive: LagArchive | MeanFeatures


class ScreenedRecord:
    """All that was known of a record at `until`, as a sensor with this config takes it in.

    Args:
        after: Only the results that were sampled later count.
    """

    def __init__(self, config: FittedConfig, record: Record, until: int | None, after: int | None = None) -> None:
        export = as_export(config, record)
        refuse_slower(config, export)
        delivery = deliver(config, {}, export)
        results = standing_results([r for r in delivery.results if until is None or r.known <= until])
        results = [r for r in results if r.sampled <= export.present and (after is None or r.sampled > after)]
        inputs = {tag: delivery.inputs[tag].between(None, until) for tag in config.tags}
        # With no row yet, the first stands in: it comes after every known result, so none is matched with it.
        self._grid = delivery.rows(None, until if until is None else max(until, int(delivery.times[0]))).times
        times = union([self._grid, *(channel.times for channel in inputs.values())])
        longest = int(config.periods(results).max(initial=0))
        pipeline = InputPipeline(config.statistics, config.basis, config.settling, longest, CPU)
        self._config, self._bounds = config, training_bounds(pipeline)
        self._sampled, self._values, self._periods = np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64)
        self._means = np.empty((len(results), config.basis.window_count, len(config.tags))) if longest else None
        pushed = (pipeline.push(piece, raw)[0] for piece, raw, _ in row_pieces(inputs, times))
        pieces = self._taking(sorted(results, key=lambda result: result.sampled), pipeline, pushed, int(times[-1]))
        self._rows = ScreenedRows(times, len(config.tags), pieces)

    def drop_gross_errors(self) -> None:
        """Forget the results that lie far from their neighbours, as a fit does before it has a model to ask."""
        if len(self._values) < FEWEST_RESULTS:
            raise InputError(
                f"Too few lab results: {len(self._values)} of {self._config.target!r} were sampled while a tag was "
                f"alive, and a dataset needs {FEWEST_RESULTS}. Export the same period for both."
            )
        self._keep(~gross_errors(self._sampled, self._values))

    def at_results(self) -> Examples:
        if self._means is None:
            return _examples(self._sampled, self._values, 0 * self._values, self._archive(self._places(self._sampled)))
        return _examples(self._sampled, self._values, 0 * self._values, MeanFeatures(torch.from_numpy(self._means)))

    def at_every_row(self) -> Examples:
        """The rows that get an estimate, with NaN for a result."""
        unknown = np.full(len(self._grid), np.nan)
        return _examples(self._grid, unknown, unknown, self._archive(self._places(self._grid)))

    @torch.no_grad()
    def filled(self, teacher: MixtureSnapshot) -> Examples:
        """The running rows from the first result on.

        The teacher's leading member says what the tags explain. What it leaves of the results, such as drift, is
        interpolated in time, so the fill passes through each result and is least sure halfway between two. What it
        leaves of a composite counts at the middle of its period, and the fill is instantaneous.
        """
        rows, grid = self._rows, self._places(self._grid)
        measured = self._places(self._sampled - self._periods // 2)
        chosen = np.union1d(
            grid[(grid >= measured.min()) & (rows.phase[grid] == RUNNING) & ~rows.blind[grid]], measured
        )
        archive = self._archive(chosen)
        values = _explained(teacher, archive, len(chosen))
        left = self._values - _explained(teacher, self.at_results().archive, len(measured))
        totals, counts = (np.bincount(measured, own, len(rows.times)) for own in (left - left.mean(), None))
        series = torch.from_numpy(np.where(counts > 0, totals / np.maximum(counts, 1), np.nan))[None]
        between, doubt = interpolate(series, fit_correlation(series, causal=False), causal=False)
        values += left.mean() + between[0].numpy()[chosen]
        return _examples(rows.times[chosen], values, doubt[0].numpy()[chosen], archive)

    def _taking(
        self, results: list[LabResult], pipeline: InputPipeline, pieces: Iterator[Screened], end: int
    ) -> Iterator[Screened]:
        """The pieces. While each is the pipeline's latest, the usable results that were sampled on it are kept."""
        sampled, taken = np.array([result.sampled for result in results], np.int64), 0
        values = np.full(len(results), np.nan)
        for piece in pieces:
            due = int(sampled.searchsorted(piece.times[-1], "right")) if piece.times[-1] < end else len(results)
            if due > taken:
                table, refusals = with_inputs(self._config, pipeline, results[taken:due])
                values[taken:due] = np.where((np.array(refusals) == "") & ~table.dead.all(1), table.value, np.nan)
                if self._means is not None:
                    self._means[taken:due] = table.lag_features.clip(*self._bounds)
            taken = due
            yield piece
        self._sampled, self._values, self._periods = sampled, values, self._config.periods(results)
        self._keep(~np.isnan(values))

    def _keep(self, results: Flags) -> None:
        self._sampled, self._values = self._sampled[results], self._values[results]
        self._periods = self._periods[results]
        self._means = None if self._means is None else self._means[results]

    def _places(self, times: Times) -> Rows:
        return self._rows.times.searchsorted(times, "right") - 1

    def _archive(self, places: Rows) -> LagArchive:
        basis = self._config.basis
        return LagArchive.of(basis, self._rows, places, self._bounds, basis.shifts(self._config.tags))


def _explained(teacher: MixtureSnapshot, archive: LagArchive | MeanFeatures, count: int) -> Floats:
    values = np.empty(count)
    for span in spans(count, FILLED_ROWS):
        x = archive.lag_features(torch.arange(span.start, span.stop, device=CPU)).to(teacher.device)
        values[span] = teacher.posteriors[teacher.lead].predict_mean(x, x.new_full((len(x),), FAR_FUTURE)).cpu()
    return values


def _examples(times: Times, values: Floats, variance: Floats, archive: LagArchive | MeanFeatures) -> Examples:
    return Examples(times, torch.from_numpy(values).float(), torch.from_numpy(variance).float(), archive)
