"""Which tags the lab results can support: forward selection by linear marginal likelihood."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from mts_torch.kernel.terms import exponential_
from mts_torch.sensor.model.members import LabTensors
from mts_torch.sensor.model.nonlinear_terms import LARGEST_EXPONENT

SIGNAL_TO_NOISE = (0.1, 1.0, 10.0, 100.0)
LEAST_LOG_ODDS = 3.0  # 20 to 1, after allowing for the size of the pool
NEWCOMER_LOG_ODDS = 10.0  # the same for a tag that would cost a new fit, and is tried again and again
LATEST_RESULTS, MOST_LEFT = 20, 0.5  # of their squared errors, which such tags may leave
PARTNERS = 4  # supported tags whose products with the others are tried


@dataclass(frozen=True)
class Ranking:
    """Columns from the most useful down.

    Attributes:
        supported: So many each add more to the earlier ones than the best of the pool would by chance.
        related: So many pass that bar at least nonlinearly, or on their own; those repeat the others, and average
            out their noise.
        alone: Each candidate's log odds on its own.
    """

    columns: list[int]
    supported: int
    related: int
    alone: list[float]


class ForwardSelection:
    """A linear model with a drifting bias, to which tags are added one at a time, each with a lag shape and strength.

    Attributes:
        whitening: Takes the results to what the bias and the believed tags leave of them.
    """

    def __init__(self, labs: LabTensors, columns: list[int]) -> None:
        self.rows, self.window_count = labs.lag_features.shape[:2]
        apart = (labs.time.unsqueeze(1) - labs.time).abs()
        fast, slow = (exponential_(-apart / memory, LARGEST_EXPONENT) for memory in (2, 50))
        base = 10 + 0.3 * fast + slow
        base = base + 10 * torch.minimum(labs.shift_variance.unsqueeze(1), labs.shift_variance)
        noise = 1 + 10 * (labs.outlier_variance + labs.missing_input_variance)
        factor = torch.linalg.cholesky(base + torch.diag(noise))
        self.whitening = torch.linalg.solve_triangular(factor, torch.diag(torch.ones_like(labs.time)), upper=False)
        self.table, self.shapes = self.whitening @ labs.value.unsqueeze(1), _lag_shapes(self.window_count, like=base)
        self.offer(labs.lag_features[:, :, columns])

    def offer(self, lag_features: Tensor) -> None:
        """Put these tags in the place of those that it chooses from. All that were added must have been believed."""
        self.table = torch.cat([self.whitening @ lag_features.mT.flatten(1), self.table[:, -1:]], dim=1)

    @property
    def left(self) -> Tensor:
        """What the tags so far leave of the results."""
        return self.table[:, -1]

    def odds(self, tags: slice = slice(None)) -> tuple[list[float], list[int]]:
        """How far each tag would raise the log evidence, and its best shape."""
        x, y, shapes = self._features()[tags], self.left, self.shapes
        spread = (x.mT @ x).unsqueeze(1) * shapes.unsqueeze(-1) * shapes.unsqueeze(-2)
        root = torch.linalg.cholesky(torch.eye(self.window_count, dtype=x.dtype, device=x.device) + spread)
        pull = torch.linalg.solve_triangular(root, ((y @ x).unsqueeze(1) * shapes).unsqueeze(-1), upper=False)
        unexplained = (1 - pull.square().sum((-2, -1)) / y.square().sum()).clamp_min(1e-12)
        gains = -self.rows / 2 * unexplained.log() - root.diagonal(dim1=-2, dim2=-1).log().sum(-1)
        return (gains.logsumexp(1) - math.log(len(shapes))).tolist(), gains.argmax(1).tolist()

    def add(self, tag: int, shape: int, *, believed: bool = False) -> None:
        basis, strengths, _ = torch.linalg.svd(self._features()[tag] * self.shapes[shape], full_matrices=False)
        shrunk = basis * (1 - (1 + strengths.square()).rsqrt())
        self.table = self.table - shrunk @ (basis.mT @ self.table)
        if believed:
            self.whitening = self.whitening - shrunk @ (basis.mT @ self.whitening)

    def _features(self) -> Tensor:
        return self.table[:, :-1].view(self.rows, -1, self.window_count).transpose(0, 1)


def rank_tags(labs: LabTensors, candidates: list[int], *, count: int, pool: int) -> Ranking:
    """Rank `count` of the candidate columns.

    Each step adds the tag, lag shape and strength that most raise the evidence. A tag may be taken again with another
    shape.

    Args:
        pool: How many tags the candidates were themselves chosen from, which sets the bar.
    """
    if not candidates:
        return Ranking([], 0, 0, [])
    model, order = ForwardSelection(labs, candidates), list[int]()
    supported, bar = 0, math.log(pool) + LEAST_LOG_ODDS
    believed, alone, signals, left = True, list[float](), list[Tensor](), model.left
    while len(order) < min(count, len(candidates)):
        odds, shapes = model.odds()
        alone = alone or odds
        odds = [-math.inf if tag in order and gain < bar else gain for tag, gain in enumerate(odds)]
        tag = max(range(len(odds)), key=odds.__getitem__)
        if tag not in order:
            order.append(tag)
            believed = believed and odds[tag] >= bar
            supported += believed
        model.add(tag, shapes[tag], believed=believed)
        if believed:
            left = model.left
            signals.append(labs.lag_features[:, :, candidates[tag]] @ model.shapes[shapes[tag]].square())
    curved = _curved_odds(labs.lag_features[:, :, candidates], signals[:PARTNERS], model.whitening, left)
    telling = sorted((tag for tag, gain in enumerate(alone) if gain >= bar), key=lambda tag: -alone[tag])
    bending = sorted((tag for tag, gain in enumerate(curved) if gain >= bar), key=lambda tag: -curved[tag])
    if max(alone) >= math.log(pool):  # the best tag is worth a member's risk at even odds
        telling.append(order[0])
    related = list(dict.fromkeys(order[:supported] + bending + telling))[:count]
    columns = list(dict.fromkeys(related + order))[:count]
    return Ranking([candidates[tag] for tag in columns], supported, len(related), alone)


def newcomers(labs: LabTensors, inputs: int, *, most: int) -> list[int]:
    """Of the columns after the first `inputs`, the places of up to `most` that add to all that those can explain.

    There are none unless they explain the latest results' errors, since any tag that moves only while an unknown cause
    does gains some evidence.
    """
    count = labs.lag_features.shape[2]
    model, found = ForwardSelection(labs, list(range(count))), dict[int, None]()
    groups = [(0, inputs, LEAST_LOG_ODDS), (inputs, count, math.log(count) + NEWCOMER_LOG_ODDS)][not inputs :]
    before = model.left
    while len(found) < most:
        for first, end, bar in groups:
            odds, shapes = model.odds(slice(first, end))
            if odds[best := max(range(len(odds)), key=odds.__getitem__)] >= bar:
                before = before if found else model.left
                model.add(first + best, shapes[best])
                found |= {best: None} if end > inputs else {}
                break
        else:
            break
    left, earlier = (own[-LATEST_RESULTS:].square().sum() for own in (model.left, before))
    return list(found) if left < MOST_LEFT * earlier else []


def _curved_odds(lag_features: Tensor, signals: list[Tensor], whitening: Tensor, left: Tensor) -> list[float]:
    """Each tag's log odds of explaining what is `left` by its square, or its product with a supported tag."""
    shares = _lag_shapes(lag_features.shape[1], like=lag_features).square().chunk(len(SIGNAL_TO_NOISE))[0]
    means = (lag_features.mT @ shares.mT).flatten(1)
    means, gains = means - means.mean(0), []
    for partner in (means, *((signal - signal.mean()).unsqueeze(1) for signal in signals)):
        products = means * partner
        columns = whitening @ (products / products.std(0).clamp_min(1e-12))
        spread = 1 + columns.square().sum(0)
        unexplained = (1 - (left @ columns).square() / (spread * left.square().sum())).clamp_min(1e-12)
        gains.append((-len(left) / 2 * unexplained.log() - spread.log() / 2).view(lag_features.shape[2], -1))
    every = torch.cat(gains, dim=1)
    return (every.logsumexp(1) - math.log(every.shape[1])).tolist()


def _lag_shapes(window_count: int, like: Tensor) -> Tensor:
    """Prior standard deviations over the windows: the latest row, bumps along the lags, and all; at each strength."""
    position = torch.arange(window_count, dtype=like.dtype, device=like.device)
    bumps = torch.exp(-(position - position[::2].unsqueeze(1)).square() / 3)
    shares = torch.cat([(position == 0).unsqueeze(0), torch.exp(-position / 4).unsqueeze(0), bumps])
    shares = shares / shares.sum(1, keepdim=True)
    return torch.cat([(strength * shares).sqrt() for strength in SIGNAL_TO_NOISE])
