"""The probability of each mode at each row: from the past alone (the filter), or from the whole record."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mts_torch.automaton.guards import UNGUARDED_SHARE, Guards
from mts_torch.automaton.markov import advance, forward, forward_backward
from mts_torch.automaton.mode_models import DEGREES_OF_FREEDOM, ModeModels
from mts_torch.automaton.regressors import LaggedRows
from mts_torch.automaton.semi_markov import DwellTransitions, SemiMarkovChain
from mts_torch.numerics.chunks import chunk_rows

BLOCK = 2**20  # numbers in a working table
TIMED_BLOCK = 2**23  # larger, since each block takes some thousand steps, however few its stretches
LONGEST_TIMED_DWELL = 2000  # beyond this, dwell time tells a filter little that the signals do not
LEAST_SCORE = -300.0  # so that no row rules out all that is believed
FARTHEST = 1e12  # squared standard deviations


class StudentT(NamedTuple):
    """Student's t for residuals r: log density = constant + power * log(1 + |r @ whitener|^2)."""

    whitener: Tensor
    constant: Tensor
    power: Tensor

    def log_density(self, squares: Tensor) -> Tensor:
        return torch.addcmul(self.constant, self.power, squares.clamp_max_(FARTHEST).log1p_())


def student_t(covariance: Tensor, seen: Tensor) -> StudentT:
    """For covariances (modes, w, w), of the outputs that `seen`, (..., w), marks. Missing residuals must be 0."""
    identity = torch.eye(seen.shape[-1], dtype=covariance.dtype, device=seen.device)
    both = (seen.unsqueeze(-1) & seen.unsqueeze(-2)).unsqueeze(-3)
    factor = torch.linalg.cholesky(torch.where(both, DEGREES_OF_FREEDOM * covariance, identity))
    whitener = torch.linalg.solve_triangular(factor, identity, upper=False).mT
    power = -0.5 * (DEGREES_OF_FREEDOM + seen.sum(-1, keepdim=True, dtype=covariance.dtype))
    return StudentT(whitener, -factor.diagonal(dim1=-2, dim2=-1).log().sum(-1), power)


class ModeFilter:
    """The Bayes filter over (mode, dwell time). Beliefs have one column where the dwell time does not matter."""

    def __init__(self, models: ModeModels, guards: Guards, *, timed: bool = True) -> None:
        self.models, self.guards, self.watched = models, guards, models.watched
        longest = guards.dwell.shape[1] if guards.dwell.shape[1] <= LONGEST_TIMED_DWELL else 1
        self.dwell_times = max(models.curves.shape[1], longest) if timed else 1
        dwell_times = torch.arange(self.dwell_times, device=models.device)
        self.curves = models.curves[:, dwell_times.clamp_max(models.curves.shape[1] - 1)]
        self.dwell = guards.dwell[:, dwell_times.clamp_max(guards.dwell.shape[1] - 1)]
        self.covariance = models.covariance[:, self.watched][:, :, self.watched]
        self.whole = student_t(self.covariance, torch.ones_like(self.watched, dtype=torch.bool))
        self.levels = self.curves[:, 0, self.watched]
        self.static = self.dwell_times == 1 and not len(models.regressors) and not guards.sees_signals
        self.transitions = None if guards.sees_signals else guards.transition_matrix(self.levels)

    def unknown(self) -> Tensor:
        """The belief at a moment picked at random."""
        shares = self.guards.occupancy.double() / self.guards.occupancy.sum()
        staying = (-self.dwell - self.guards.base.logsumexp(1, keepdim=True)).sigmoid()
        reached = torch.nn.functional.pad(staying[:, :-1].cumprod(1), (1, 0), value=1.0)
        return shares.unsqueeze(1) * reached / reached.sum(1, keepdim=True)

    def run(self, belief: Tensor, rows: LaggedRows, *, predicting: bool = False) -> tuple[Tensor, Tensor]:
        """Each row's probabilities given itself and the past, (rows, modes), and the last belief.

        With `predicting`, the first result is (rows, 2, outputs): the expected output before and after the row.
        """
        parts = []
        for part in self._blocks(rows):
            result, belief = (self._by_dwell_time if self.dwell_times > 1 else self._by_mode)(belief, part, predicting)
            parts.append(result)
        return torch.cat(parts), belief

    def smooth(self, rows: LaggedRows) -> Tensor:
        """The likeliest mode of each row given the whole record, blind to dwell time."""
        belief, modes = self.unknown().sum(1), []
        spans, starts = _parts(rows, chunk_rows(BLOCK, len(belief) ** 2, belief.device, 64)), [belief]

        def steps_of(span: LaggedRows) -> Tensor:
            return torch.cat([self._steps(part)[1] for part in self._blocks(span)])

        for span in spans[:-1]:
            starts.append(forward(starts[-1], steps_of(span))[-1])
        later = torch.ones_like(belief)
        for span, start in zip(spans[::-1], starts[::-1], strict=True):
            steps = steps_of(span)
            steps[-1] *= later / later.sum()
            before, after = forward_backward(start, steps)
            modes.append((before * after).argmax(1))
            later = steps[0] @ after[0]
        return torch.cat(modes[::-1])

    def _blocks(self, rows: LaggedRows) -> list[LaggedRows]:
        modes, _, outputs = self.curves.shape
        block = TIMED_BLOCK if self.dwell_times > 1 else BLOCK
        width = modes * max(modes, outputs, len(self.watched) ** 2 // 4)
        return _parts(rows, chunk_rows(block, width, rows.y.device, 64))

    def _residuals(self, rows: LaggedRows) -> tuple[Tensor, Tensor]:
        """Watched outputs less each mode's response, (rows, modes or 1, w), and which of them count, (rows, w)."""
        y = rows.y[:, self.watched]
        if not len(self.models.regressors):
            return y.unsqueeze(1), ~y.isnan()
        seen = ~(y.isnan() | rows.gaps[:, self.models.regressors].any(1, keepdim=True))
        return y.unsqueeze(1) - self.models(rows.windows)[..., self.watched], seen

    def _scores(self, rows: LaggedRows) -> Tensor:
        """The log-likelihood of each row in each mode, less that in its likeliest, (rows, modes); without curves."""
        residuals, seen = self._residuals(rows)
        residuals = residuals.transpose(0, 1) - self.levels.unsqueeze(1)
        whitened = self.whole.whitener.mT @ residuals.mT  # rows last, since outputs are too few to vectorise over
        scores = self.whole.log_density(whitened.square_().sum(1).T)
        if not seen.all():
            gappy = (~seen.all(1)).nonzero()[:, 0]
            known = residuals[:, gappy].transpose(0, 1).masked_fill(~seen[gappy].unsqueeze(1), 0)
            partial = student_t(self.covariance, seen[gappy])
            scores[gappy] = partial.log_density(advance(known, partial.whitener).square_().sum(-1))
        return scores.sub_(scores.amax(1, keepdim=True))

    def _steps(self, rows: LaggedRows) -> tuple[Tensor, Tensor]:
        """The probability of each transition, and that times the likelihood of the row."""
        transitions = self.guards.transition_matrix(rows.windows) if self.transitions is None else self.transitions
        return transitions, transitions * self._scores(rows).exp_().unsqueeze(1)

    def _by_mode(self, belief: Tensor, rows: LaggedRows, predicting: bool) -> tuple[Tensor, Tensor]:
        transitions, steps = self._steps(rows)
        probabilities = forward(belief[:, 0], steps)
        last = probabilities[-1].unsqueeze(1).clone()
        if not predicting:
            return probabilities, last
        foreseen = advance(torch.cat([belief.T, probabilities[:-1]]), transitions)
        return torch.stack([foreseen, probabilities], 1) @ (self.curves[:, 0] + self.models(rows.windows)), last

    def _by_dwell_time(self, belief: Tensor, rows: LaggedRows, predicting: bool) -> tuple[Tensor, Tensor]:
        curved, guarded = self.models.curves.shape[1] > 1, self.guards.sees_signals
        odds, unguarded = self.guards(rows.windows), self.guards.unguarded()
        scores = self._scores_by_dwell_time(rows) if curved else self._scores(rows).unsqueeze(-1).__getitem__

        def likelihoods(at: Tensor) -> Tensor:
            return scores(at).movedim(1, -1).contiguous().clamp_min_(LEAST_SCORE).exp_()

        def transitions(at: Tensor) -> DwellTransitions:
            own = odds[at].movedim(1, -1).contiguous() if guarded else odds[None, ..., None]
            exits = (own.logsumexp(2, keepdim=True) + self.dwell.unsqueeze(-1)).sigmoid_().mul_(1 - UNGUARDED_SHARE)
            return DwellTransitions(exits, (1 - unguarded.sum(1))[:, None, None] - exits, own.softmax(2), unguarded)

        width = belief.numel() * len(self.watched) if curved or guarded else len(belief)
        chain = SemiMarkovChain(len(rows.y), width, likelihoods, transitions, self.curves if predicting else None)
        found, belief = chain.run(belief)
        if predicting:
            found = found[..., 1:].sum(2) + found[..., 0] @ self.models(rows.windows)
        return found, belief

    def _scores_by_dwell_time(self, rows: LaggedRows) -> Callable[[Tensor], Tensor]:
        """Like `_scores`, (..., modes, dwell times), for the row numbers that it is given: all at once are too many."""
        residuals, seen = self._residuals(rows)
        residuals = residuals.masked_fill(~seen.unsqueeze(1), 0).expand(-1, len(self.curves), -1)
        gappy = not seen.all()
        each = student_t(self.covariance, seen) if gappy else self.whole
        whiteners = each.whitener * seen[:, None, :, None] if gappy else each.whitener
        curves = self.curves[..., self.watched]

        def scores(at: Tensor) -> Tensor:
            whitener, constant, power = (part[at] if gappy else part for part in (whiteners, *each[1:]))
            squares = ((residuals[at].unsqueeze(-2) - curves) @ whitener).square_().sum(-1)
            own = StudentT(whitener, constant.unsqueeze(-1), power.unsqueeze(-1)).log_density(squares)
            return own.sub_(own.amax((-2, -1), keepdim=True))

        return scores


def _parts(rows: LaggedRows, size: int) -> list[LaggedRows]:
    return [rows.part(slice(first, first + size)) for first in range(0, len(rows.y), size)]


class OneRowFilter:
    """A `static` filter on the CPU, for a caller with one row at a time. NumPy does such small sums five times faster.

    Args:
        mode_filter: The filter.
        mean: (outputs,), in the signals' units.
        factor: (outputs,): what standardises them.
    """

    def __init__(self, mode_filter: ModeFilter, mean: Tensor, factor: Tensor) -> None:
        assert mode_filter.transitions is not None
        whitener, constant, power = mode_filter.whole
        self.mean, self.factor, self.watched = mean.numpy(), factor.numpy(), mode_filter.watched.numpy()
        self.whitener, self.centres = whitener.numpy(), advance(mode_filter.levels, whitener).numpy()
        self.constant, self.power, self.transitions = constant.numpy(), float(power), mode_filter.transitions.numpy()

    def __call__(self, y: NDArray[np.float64], belief: Tensor) -> tuple[Tensor, Tensor, Tensor] | None:
        """The probabilities (1, modes), the belief and the standardised row; None if the row has a gap."""
        if not np.isfinite(y).all():
            return None
        z = (y - self.mean) * self.factor
        residuals = z[self.watched] @ self.whitener - self.centres
        squares = np.minimum(np.vecdot(residuals, residuals), FARTHEST)
        scores = self.constant + self.power * np.log1p(squares)
        probabilities = (belief.numpy()[:, 0] @ self.transitions) * np.exp(scores - scores.max())
        probabilities /= probabilities.sum()
        return (
            torch.from_numpy(probabilities[None]),
            torch.from_numpy(probabilities[:, None].copy()),
            torch.from_numpy(z[None]),
        )
