"""The chance of each mode at each row: from the past alone (the filter), or from the whole record."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mts_torch.automaton.age_chain import AgeChain, AgeMoves
from mts_torch.automaton.chains import advance, forward, forward_backward
from mts_torch.automaton.guards import SURPRISE, Guards
from mts_torch.automaton.history import Rows
from mts_torch.automaton.laws import FREEDOM, Laws
from mts_torch.numerics.chunks import chunk_rows

BLOCK = 2**20  # numbers in a working table
MOST_TIMED_AGES = 2000  # beyond this, age tells a filter little that the signals do not
FARTHEST = 1e12  # squared standard deviations


class Metric(NamedTuple):
    """Student's t for residuals r: log density = constant + power * log(1 + |r @ whitener|^2)."""

    whitener: Tensor
    constant: Tensor
    power: Tensor

    def log_density(self, squares: Tensor) -> Tensor:
        return torch.addcmul(self.constant, self.power, squares.clamp_max_(FARTHEST).log1p_())


def metric(covariance: Tensor, seen: Tensor) -> Metric:
    """For covariances (modes, w, w), of the outputs that `seen`, (..., w), marks. Missing residuals must be 0."""
    identity = torch.eye(seen.shape[-1], dtype=covariance.dtype, device=seen.device)
    both = (seen.unsqueeze(-1) & seen.unsqueeze(-2)).unsqueeze(-3)
    factor = torch.linalg.cholesky(torch.where(both, FREEDOM * covariance, identity))
    whitener = torch.linalg.solve_triangular(factor, identity, upper=False).mT
    power = -0.5 * (FREEDOM + seen.sum(-1, keepdim=True, dtype=covariance.dtype))
    return Metric(whitener, -factor.diagonal(dim1=-2, dim2=-1).log().sum(-1), power)


class Filter:
    """Laws and guards, laid out for filtering. Beliefs are (modes, ages), with one age unless age matters."""

    def __init__(self, laws: Laws, guards: Guards, *, by_age: bool = True) -> None:
        self.laws, self.guards, self.watched = laws, guards, laws.watched
        timed = guards.dwell.shape[1] if guards.dwell.shape[1] <= MOST_TIMED_AGES else 1
        self.ages = max(laws.curves.shape[1], timed) if by_age else 1
        ages = torch.arange(self.ages, device=laws.device)
        self.curves = laws.curves[:, ages.clamp_max(laws.curves.shape[1] - 1)]
        self.dwell = guards.dwell[:, ages.clamp_max(guards.dwell.shape[1] - 1)]
        self.covariance = laws.covariance[:, self.watched][:, :, self.watched]
        self.whole = metric(self.covariance, torch.ones_like(self.watched, dtype=torch.bool))
        self.levels = self.curves[:, 0, self.watched]
        self.static = self.ages == 1 and not len(laws.taps) and not guards.sees_signals
        self.moves = None if guards.sees_signals else guards.moves(self.levels)

    def unknown(self) -> Tensor:
        """The belief at a moment picked at random."""
        shares = self.guards.occupancy.double() / self.guards.occupancy.sum()
        staying = (-self.dwell - self.guards.base.logsumexp(1, keepdim=True)).sigmoid()
        reached = torch.nn.functional.pad(staying[:, :-1].cumprod(1), (1, 0), value=1.0)
        return shares.unsqueeze(1) * reached / reached.sum(1, keepdim=True)

    def run(self, belief: Tensor, rows: Rows, *, predicting: bool = False) -> tuple[Tensor, Tensor]:
        """Each row's chances given itself and the past, (rows, modes), and the last belief.

        With `predicting`, the first result is (rows, 2, outputs): the expected output before and after the row.
        """
        parts = []
        for part in self._blocks(rows):
            result, belief = (self._by_age if self.ages > 1 else self._by_mode)(belief, part, predicting)
            parts.append(result)
        return torch.cat(parts), belief

    def smooth(self, rows: Rows) -> Tensor:
        """The likeliest mode of each row given the whole record, blind to age."""
        belief, modes = self.unknown().sum(1), []
        spans, starts = _parts(rows, chunk_rows(BLOCK, len(belief) ** 2, belief.device, 64)), [belief]

        def steps_of(span: Rows) -> Tensor:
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

    def _blocks(self, rows: Rows) -> list[Rows]:
        modes, _, outputs = self.curves.shape
        size = chunk_rows(BLOCK, modes * max(modes, outputs, len(self.watched) ** 2 // 4), rows.y.device, 64)
        return _parts(rows, size)

    def _residuals(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Watched outputs less each mode's response, (rows, modes or 1, w), and which of them count, (rows, w)."""
        y = rows.y[:, self.watched]
        if not len(self.laws.taps):
            return y.unsqueeze(1), ~y.isnan()
        seen = ~(y.isnan() | rows.gaps[:, self.laws.taps].any(1, keepdim=True))
        return y.unsqueeze(1) - self.laws(rows.windows)[..., self.watched], seen

    def _steps(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """The chance of each move, and that times the likelihood of the row."""
        residuals, seen = self._residuals(rows)
        residuals = residuals.transpose(0, 1) - self.levels.unsqueeze(1)
        whitened = self.whole.whitener.mT @ residuals.mT  # rows last, since outputs are too few to vectorise over
        scores = self.whole.log_density(whitened.square_().sum(1).T)
        if not seen.all():
            gappy = (~seen.all(1)).nonzero()[:, 0]
            known = residuals[:, gappy].transpose(0, 1).masked_fill(~seen[gappy].unsqueeze(1), 0)
            partial = metric(self.covariance, seen[gappy])
            scores[gappy] = partial.log_density(advance(known, partial.whitener).square_().sum(-1))
        moves = self.guards.moves(rows.windows) if self.moves is None else self.moves
        return moves, moves * scores.sub_(scores.amax(1, keepdim=True)).exp_().unsqueeze(1)

    def _by_mode(self, belief: Tensor, rows: Rows, predicting: bool) -> tuple[Tensor, Tensor]:
        moves, steps = self._steps(rows)
        chances = forward(belief[:, 0], steps)
        last = chances[-1].unsqueeze(1).clone()
        if not predicting:
            return chances, last
        foreseen = advance(torch.cat([belief.T, chances[:-1]]), moves)
        return torch.stack([foreseen, chances], 1) @ (self.curves[:, 0] + self.laws(rows.windows)), last

    def _by_age(self, belief: Tensor, rows: Rows, predicting: bool) -> tuple[Tensor, Tensor]:
        residuals, seen = self._residuals(rows)
        residuals = residuals.masked_fill(~seen.unsqueeze(1), 0).expand(-1, len(belief), -1)
        gappy = not seen.all()
        each = metric(self.covariance, seen) if gappy else self.whole
        whiteners = each.whitener * seen[:, None, :, None] if gappy else each.whitener
        curves = self.curves[:, : 1 if self.laws.curves.shape[1] == 1 else None, self.watched]
        odds, surprises = self.guards(rows.windows), self.guards.surprises()

        def likelihoods(at: Tensor) -> Tensor:
            whitener, constant, power = (part[at] if gappy else part for part in (whiteners, *each[1:]))
            squares = ((residuals[at].unsqueeze(-2) - curves) @ whitener).square_().sum(-1)
            scores = Metric(whitener, constant.unsqueeze(-1), power.unsqueeze(-1)).log_density(squares)
            return scores.sub_(scores.amax((-2, -1), keepdim=True)).clamp_min_(-300).exp_()

        def moves(at: Tensor) -> AgeMoves:
            own = odds[at] if self.guards.sees_signals else odds
            exits = (own.logsumexp(-1, keepdim=True) + self.dwell).sigmoid_().mul_(1 - SURPRISE)
            parts = exits, 1 - exits - surprises.sum(1, keepdim=True), own.softmax(-1)
            exits, stays, destinations = (part.expand(*at.shape, -1, -1) for part in parts)
            return AgeMoves(exits, stays, destinations, surprises)

        def results(priors: Tensor, posteriors: Tensor) -> Tensor:
            if not predicting:
                return posteriors.sum(-1)
            both = torch.stack([priors, posteriors], -3)
            return torch.cat([both.sum(-1), both.flatten(-2) @ self.curves.flatten(0, 1)], -1)

        chain = AgeChain(len(rows.y), belief.numel() * len(self.watched), likelihoods, moves, results)
        found, belief = chain.run(belief)
        if predicting:
            found = found[..., len(belief) :] + found[..., : len(belief)] @ self.laws(rows.windows)
        return found, belief


def _parts(rows: Rows, size: int) -> list[Rows]:
    return [rows.part(slice(first, first + size)) for first in range(0, len(rows.y), size)]


class OneRow:
    """A `static` filter on the CPU, for a caller with one row at a time. NumPy does such small sums five times faster.

    Args:
        tracker: The filter.
        mean: (outputs,), in the signals' units.
        factor: (outputs,): what standardises them.
    """

    def __init__(self, tracker: Filter, mean: Tensor, factor: Tensor) -> None:
        assert tracker.moves is not None
        whitener, constant, power = tracker.whole
        self.mean, self.factor, self.watched = mean.numpy(), factor.numpy(), tracker.watched.numpy()
        self.whitener, self.centres = whitener.numpy(), advance(tracker.levels, whitener).numpy()
        self.constant, self.power, self.moves = constant.numpy(), float(power), tracker.moves.numpy()

    def __call__(self, y: NDArray[np.float64], belief: Tensor) -> tuple[Tensor, Tensor, Tensor] | None:
        """The chances (1, modes), the belief and the standardised row; None if the row has a gap."""
        if not np.isfinite(y).all():
            return None
        z = (y - self.mean) * self.factor
        residuals = z[self.watched] @ self.whitener - self.centres
        squares = np.minimum(np.vecdot(residuals, residuals), FARTHEST)
        scores = self.constant + self.power * np.log1p(squares)
        chances = (belief.numpy()[:, 0] @ self.moves) * np.exp(scores - scores.max())
        chances /= chances.sum()
        return torch.from_numpy(chances[None]), torch.from_numpy(chances[:, None].copy()), torch.from_numpy(z[None])
