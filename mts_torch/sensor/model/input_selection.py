"""Which tags the lab results can support: forward selection by linear marginal likelihood."""

import math
from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor

from mts_torch.kernel.terms import exponential_
from mts_torch.numerics.cholesky import factorise
from mts_torch.sensor.model.members import LabTensors
from mts_torch.sensor.model.nonlinear_terms import LARGEST_EXPONENT

SIGNAL_TO_NOISE = (0.1, 1.0, 10.0, 100.0)
LEAST_LOG_ODDS = 3.0  # 20 to 1, after allowing for the size of the pool
NEWCOMER_LOG_ODDS = 10.0  # the same for a tag that would cost a new fit, and is tried again and again
LATEST_RESULTS, MOST_LEFT = 20, 0.5  # of their squared errors, which such tags may leave
PARTNERS = 4  # supported tags whose products with the others are tried
MOST_FURTHER = 6  # steps of a selection against one tuned member


@dataclass(frozen=True)
class Ranking:
    """Columns from the most useful down.

    Attributes:
        supported: Those that each add more to the earlier ones than the best of the pool would by chance.
        bending: Others that pass that bar through their squares or products.
        telling: Those that pass it on their own. They may repeat the others, and then average out their noise.
        alone: Each candidate's log odds on its own.
    """

    columns: list[int]
    supported: list[int]
    bending: list[int]
    telling: list[int]
    _: KW_ONLY
    alone: list[float]

    def first(self, *groups: list[int]) -> list[int]:
        """The columns of some groups, each once, and no more than were ranked."""
        return list(dict.fromkeys(column for group in groups for column in group))[: len(self.columns)]


class ForwardSelection:
    """A linear model with a drifting bias, to which tags are added one at a time, each with a lag shape and strength.

    Args:
        covariance: Of the results under a model to start from instead, in units of its noise.

    Attributes:
        whitening: Takes the results to what the bias and the believed tags leave of them.
    """

    def __init__(self, labs: LabTensors, columns: list[int], covariance: Tensor | None = None) -> None:
        self.rows, self.window_count = labs.lag_features.shape[:2]
        factor = factorise(bias_covariance(labs) if covariance is None else covariance)
        self.whitening = torch.linalg.solve_triangular(factor, torch.diag(torch.ones_like(labs.time)), upper=False)
        self.table, self.shapes = self.whitening @ labs.value.unsqueeze(1), _lag_shapes(self.window_count, like=factor)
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
        x, y, shapes = self.features[tags], self.left, self.shapes
        spread = (x.mT @ x).unsqueeze(1) * shapes.unsqueeze(-1) * shapes.unsqueeze(-2)
        root = torch.linalg.cholesky(torch.eye(self.window_count, dtype=x.dtype, device=x.device) + spread)
        pull = torch.linalg.solve_triangular(root, ((y @ x).unsqueeze(1) * shapes).unsqueeze(-1), upper=False)
        unexplained = (1 - pull.square().sum((-2, -1)) / y.square().sum()).clamp_min(1e-12)
        gains = -self.rows / 2 * unexplained.log() - root.diagonal(dim1=-2, dim2=-1).log().sum(-1)
        return (gains.logsumexp(1) - math.log(len(shapes))).tolist(), gains.argmax(1).tolist()

    def add(self, tag: int, shape: int, *, believed: bool = False) -> None:
        basis, strengths, _ = torch.linalg.svd(self.features[tag] * self.shapes[shape], full_matrices=False)
        shrunk = basis * (1 - (1 + strengths.square()).rsqrt())
        self.table = self.table - shrunk @ (basis.mT @ self.table)
        if believed:
            self.whitening = self.whitening - shrunk @ (basis.mT @ self.whitening)

    @property
    def features(self) -> Tensor:
        """The whitened lag features, (tags, results, windows)."""
        return self.table[:, :-1].view(self.rows, -1, self.window_count).transpose(0, 1)


def rank_tags(labs: LabTensors, candidates: list[int], *, count: int, pool: int) -> Ranking:
    """Rank `count` of the candidate columns.

    Each step adds the tag, lag shape and strength that most raise the evidence. A tag may be taken again with another
    shape.

    Args:
        pool: How many tags the candidates were themselves chosen from, which sets the bar.
    """
    if not candidates:
        return Ranking([], [], [], [], alone=[])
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
        if not believed and count >= len(candidates):  # all will be ranked, and no caller heeds the order of these
            order += [own for own in range(len(odds)) if own not in order]
            break
        model.add(tag, shapes[tag], believed=believed)
        if believed:
            left = model.left
            signals.append(labs.lag_features[:, :, candidates[tag]] @ model.shapes[shapes[tag]].square())
    curved = _curved_odds(labs.lag_features[:, :, candidates], signals[:PARTNERS], model.whitening, left)
    telling, bending = _passing(alone, bar), [tag for tag in _passing(curved, bar) if tag not in order[:supported]]
    if max(alone) >= math.log(pool):  # the best tag is worth a member's risk at even odds
        telling.append(order[0])
    columns = list(dict.fromkeys(order[:supported] + bending + telling + order))[:count]
    groups = ([candidates[tag] for tag in group] for group in (columns, order[:supported], bending, telling))
    return Ranking(*groups, alone=alone)


def further_tags(
    labs: LabTensors, candidates: list[int], covariance: Tensor, signals: list[Tensor], *, bar: float
) -> tuple[list[int], list[int]]:
    """The columns that add to a member linearly, and others that seem to through their squares or products.

    Args:
        covariance: Of the results under that member, in units of its noise.
        signals: Its tags at the results, the most important first.
    """
    if not candidates:
        return [], []
    model, found = ForwardSelection(labs, candidates, covariance), dict[int, None]()
    for _ in range(MOST_FURTHER):
        odds, shapes = model.odds()
        if not (best := _passing(odds, bar)):
            break
        model.add(best[0], shapes[best[0]], believed=True)
        found[best[0]] = None
    curved = _curved_odds(labs.lag_features[:, :, candidates], signals[:PARTNERS], model.whitening, model.left)
    return [candidates[tag] for tag in found], [candidates[tag] for tag in _passing(curved, bar) if tag not in found]


def log_evidence(labs: LabTensors, covariance: Tensor | None = None) -> float:
    """Of the results under a covariance at its best scale, up to a constant; by default under a drifting bias alone."""
    factor = factorise(bias_covariance(labs) if covariance is None else covariance)
    left = torch.linalg.solve_triangular(factor, labs.value.unsqueeze(1), upper=False)
    return float(-len(left) / 2 * left.square().sum().log() - factor.diagonal().log().sum())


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


def _passing(odds: list[float], bar: float) -> list[int]:
    """The places of those that reach the bar, the best first."""
    return sorted((tag for tag, gain in enumerate(odds) if gain >= bar), key=lambda tag: -odds[tag])


def bias_covariance(labs: LabTensors, drift: float = 1.0) -> Tensor:
    """Of the results under a drifting bias alone, in units of the noise."""
    apart = (labs.time.unsqueeze(1) - labs.time).abs()
    fast, slow = (exponential_(-apart / memory, LARGEST_EXPONENT) for memory in (2, 50))
    bias = 10 + drift * (0.3 * fast + slow) + 10 * torch.minimum(labs.shift_variance.unsqueeze(1), labs.shift_variance)
    return bias + torch.diag(1 + 10 * (labs.outlier_variance + labs.missing_input_variance))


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
