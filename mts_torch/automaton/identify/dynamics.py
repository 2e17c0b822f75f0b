"""Modes as linear dynamics: a switching ARX model, and the guards under which it runs freely best."""

import itertools
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from mts_torch.automaton.guards import Guards
from mts_torch.automaton.identify.candidates import Option, best_candidate
from mts_torch.automaton.identify.em import ArxFits, SwitchingArx
from mts_torch.automaton.identify.identified import Identified
from mts_torch.automaton.identify.lags import (
    USUAL_LAGS,
    delayed_regressors,
    look_back,
    search_sample,
    select_regressors,
)
from mts_torch.automaton.identify.mode_count import likeliest_segments, search_mode_counts
from mts_torch.automaton.identify.output_error import SimulationTrials, tune_in_known_modes
from mts_torch.automaton.identify.relabelling import relabelled, under_univariate_guards
from mts_torch.automaton.mode_models import ModeModels
from mts_torch.automaton.regressors import LaggedRows, regressors_within
from mts_torch.automaton.segments import Segments, one_segment
from mts_torch.errors import InputError


def by_dynamics(rows: LaggedRows, columns: int, lags: int | None, mode_count: int | None, seed: int) -> Identified:
    """Fit switching ARX models to a sample of the record, label all of it by each, and keep the best in free runs."""
    search = _DynamicsSearch(rows, columns, lags)
    em = _switching_arx(search.sample, search.searched, mode_count)
    fits = search_mode_counts(
        em, mode_count, lambda fit: search.simulation_error(search.sample, likeliest_segments(fit))
    )
    options = (option for fit in fits for option in search.options(fit))
    return Identified("dynamics", *best_candidate(options, rows, columns, seed))


class _DynamicsSearch:
    """A record, and the regressors that its modes may read.

    Attributes:
        sample: The rows that EM runs on.
        core: The first lags of every signal.
        searched: Those, and the inputs after their dead times: what EM reads.
        offered: Those, and further lags: what BIC chooses from. Empty if the lags were given.
    """

    def __init__(self, rows: LaggedRows, columns: int, lags: int | None) -> None:
        self.rows, self.columns, self.outputs, self.device = rows, columns, rows.y.shape[1], rows.y.device
        self.sample = rows.part(search_sample(len(rows.y), self.device))
        order, delay = look_back(len(rows.y), self.outputs, columns, lags)
        usual = lags if lags is not None else min(USUAL_LAGS if columns <= 6 else 1, order)
        self.core = regressors_within(usual, usual, self.outputs, columns)
        delayed = delayed_regressors(self.sample, self.core, delay if lags is None else 0, columns)
        self.searched = sorted({*self.core, *delayed})
        further = regressors_within(order, order, self.outputs, columns)
        self.offered = sorted({*self.searched, *further}) if lags is None else []

    def simulation_error(self, rows: LaggedRows, segments: Segments) -> float:
        """Of free runs that are told each row's mode."""
        models = self._models(rows, segments, self._indices(self.searched))
        return tune_in_known_modes(models, SimulationTrials(rows, segments, self.columns))

    def options(self, fit: ArxFits) -> Iterator[Option]:
        """Labellings of the whole record with their models and guards, the simplest first. Each is made on demand."""
        rows, chosen = self.rows, self.core
        if self.offered:
            chosen = select_regressors(self.sample, self.offered, self.core, fit.posteriors[:, 0], self.columns)
        regressors, near, gated = self._indices(chosen), self._near(chosen), self._near(self.core + chosen)
        segments = likeliest_segments(fit)
        if segments.mode_count == 1:
            segments = one_segment(len(rows.y), self.device)
        else:
            guards = Guards(self.device).fit(self.sample, segments, gated)
            tried = (regressors, near) if len(near) < len(regressors) else (regressors,)
            found = [relabelled(rows, self._models(self.sample, segments, each), guards) for each in tried]
            segments = min(found, key=partial(self.simulation_error, rows)) if len(found) > 1 else found[0]
            simple = under_univariate_guards(rows, segments, near, gated)
            simple_guards = self._guards(simple, gated, univariate=True)
            first = next(simple_guards)
            if first.sees_signals or not guards.sees_signals:
                yield simple, self._models(rows, simple, regressors), itertools.chain([first], simple_guards)
        yield segments, self._models(rows, segments, regressors), self._guards(segments, gated, univariate=False)

    def _models(self, rows: LaggedRows, segments: Segments, regressors: Tensor) -> ModeModels:
        return ModeModels(self.device).fit_arx(rows, segments, regressors)

    def _guards(self, segments: Segments, regressors: Tensor, *, univariate: bool) -> Iterator[Guards]:
        """The likeliest guards, then regions of the signals if those are others."""
        yield (guards := Guards(self.device).fit(self.rows, segments, regressors, univariate=univariate))
        regions = Guards(self.device).fit_regions(self.rows, segments, regressors, univariate=univariate)
        if not regions.base.equal(guards.base):
            yield regions

    def _indices(self, regressors: list[int]) -> Tensor:
        return torch.tensor(sorted(set(regressors)), dtype=torch.long, device=self.device)

    def _near(self, regressors: list[int]) -> Tensor:
        """Without the outputs' far lags, which average measurement noise but blur the rows after a switch."""
        return self._indices([each for each in regressors if each in self.core or each % self.columns >= self.outputs])


def _switching_arx(rows: LaggedRows, searched: list[int], mode_count: int | None) -> SwitchingArx:
    outputs = rows.y.shape[1]
    regressors = torch.tensor(searched, dtype=torch.long, device=rows.y.device)
    complete = rows.complete(regressors)
    if complete.sum() < (2 + (mode_count or 0)) * (len(searched) + 1 + outputs):
        raise InputError(
            f"Only {int(complete.sum())} rows, with the rows before them, are free of gaps: too few to fit "
            f"{len(searched)} regressors. Give a longer record, fewer signals or fewer lags, or fill the gaps."
        )
    return SwitchingArx(rows.windows[:, regressors], rows.y.nan_to_num(0), complete)
