"""Which of many tags the nonlinear members should read.

Where the lab's noise is small, what a linear model leaves is mostly its own error. That hides the weaker tags, and lets
idle ones fit its few largest values. So here a tag must add to a tuned nonlinear member.
"""

import math

import torch
from torch import Tensor

from mts_torch.numerics.cholesky import factorise, inverse_from
from mts_torch.sensor.model.input_selection import LEAST_LOG_ODDS, Ranking, further_tags, log_evidence
from mts_torch.sensor.model.kernel import Points
from mts_torch.sensor.model.member_tuning import MemberTuning
from mts_torch.sensor.model.members import LabTensors
from mts_torch.sensor.model.nonlinear_members import ProductsMember
from mts_torch.sensor.model.posterior import tuning_batch

FEWEST_RESULTS, MOST_RESULTS = 60, 300
ROUNDS, STEPS, TOLERANCE = 5, 30, 0.3
MOST_BENDING = 4  # tags on trial at a time that seem to act only through squares or products
TAIL = 2.2  # times the median error; no result's error counts for more
REPEAT_SHARE = 0.1  # of the member's log odds, which a tag needs on its own to count as a repeat of its inputs
OWN_SHARE = 0.1  # of the variance that the member leaves, by which a repeat must differ from each of its inputs


def related_tags(labs: LabTensors, candidates: list[int], ranking: Ranking, *, pool: int) -> list[int]:
    """The columns that add to a nonlinear member, then those that repeat them; no more than were ranked."""
    if len(labs.value) < FEWEST_RESULTS or not (ranking.supported or ranking.bending):
        return ranking.first(ranking.supported, ranking.bending, ranking.telling)
    labs, bar = LabTensors(*(part[-MOST_RESULTS:] for part in labs)), math.log(pool) + LEAST_LOG_ODDS
    tags, new, tried = list[int](), ranking.supported or ranking.bending[:MOST_BENDING], set[int]()
    for _ in range(ROUNDS):
        trial = _Trial(labs, tags + new)
        tags, tried = trial.eliminate(bar), tried.union(new)
        others = [tag for tag in candidates if tag not in tried]
        plain, bending = further_tags(labs, others, trial.covariance(), trial.signals(), bar=bar)
        if not (new := (plain + bending[:MOST_BENDING])[: len(ranking.columns) - len(tags)]):
            break
    if not tags:  # the evidence is thin, and may lie in earlier results
        return ranking.first(ranking.supported, ranking.telling)
    odds = log_evidence(labs, trial.covariance()) - log_evidence(labs)
    repeats = [tag for tag in ranking.telling if ranking.alone[candidates.index(tag)] >= bar + REPEAT_SHARE * odds]
    return ranking.first(_without_copies(labs, tags, repeats, left=math.exp(-2 * max(odds, 0) / len(labs.value))))


def _without_copies(labs: LabTensors, tags: list[int], repeats: list[int], *, left: float) -> list[int]:
    """The tags, and each repeat that has enough noise of its own to average out.

    Near copies, such as neighbouring wavelengths, would only give the tuning more weights to overfit.

    Args:
        left: The share of the results' variance that the tags leave.
    """
    columns = list(dict.fromkeys(tags + repeats))
    own = 1 - torch.atleast_2d(labs.lag_features[:, 0, columns].mT.corrcoef()).abs().nan_to_num(0)
    kept = list(range(len(tags)))
    for place in range(len(tags), len(columns)):
        if own[place, kept].min() >= OWN_SHARE * left:
            kept.append(place)
    return [columns[place] for place in kept]


class _Trial:
    """A nonlinear member that is tuned on some tags, of which any can then be left out."""

    def __init__(self, labs: LabTensors, tags: list[int]) -> None:
        self.labs, self.member = labs, _tuned(labs, tags)
        features, *self._clock, self._extra, _ = tuning_batch(self.member, labs)
        self._features = features.view(len(features), self.member.window_count, -1)
        self._discount_tails()

    def eliminate(self, bar: float) -> list[int]:
        """Leave out the least useful tag until each adds `bar` to the log evidence. Returns those that stay."""
        kept = dict(enumerate(self.member.tags))
        doubted = list(kept)
        while doubted:
            whole = log_evidence(self.labs, self.covariance())
            worth = {place: whole - log_evidence(self.labs, self.covariance(without=place)) for place in doubted}
            if doubted := sorted((place for place in doubted if worth[place] < bar), key=worth.__getitem__):
                self._features[:, :, doubted[0]] = 0
                del kept[doubted.pop(0)]
        return list(kept.values())

    @torch.no_grad()
    def covariance(self, without: int | None = None) -> Tensor:
        """Of the results, in units of the noise."""
        kernel, features = self.member.kernel(), self._features
        if without is not None:
            features = features.clone()
            features[:, :, without] = 0
        return kernel.gram(Points(features.flatten(1), *self._clock), self._extra) / kernel.noise

    @torch.no_grad()
    def signals(self) -> list[Tensor]:
        """Each tag's mean over its lag profile, the one of most effect first."""
        means = (self._features * self.member.feature_weights()[0].view(self._features.shape[1:])).sum(1)
        return list(means[:, means.std(0).argsort(descending=True)].unbind(1))

    @torch.no_grad()
    def _discount_tails(self) -> None:
        """A member errs most at the edges of its data, and among many tags some fit those few errors by chance."""
        for _ in range(2):
            precision = inverse_from(factorise(self.covariance())) / self.member.kernel().noise
            variance = precision.diagonal().reciprocal()
            squares = (precision @ self.labs.value).square() * variance
            excess = squares / (TAIL**2 * squares.quantile(0.5)).clamp_min(1e-12) - 1
            self._extra = self._extra + variance * excess.clamp_min(0)


@torch.inference_mode(False)
@torch.enable_grad()
def _tuned(labs: LabTensors, tags: list[int]) -> ProductsMember:
    member = ProductsMember("trial", tags, labs.lag_features.shape[1], True, [0] * len(tags), labs.value.device)
    member.block_rows = MOST_RESULTS  # tags are judged on all the results together
    stage = MemberTuning.of([member], labs, steps=STEPS, tolerance=TOLERANCE)
    while not stage.done:
        stage.advance()
    return member
