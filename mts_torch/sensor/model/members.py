"""The members of the mixture: Gaussian processes (LSSVMs) whose hyperparameters are tuned on the lab results."""

from collections.abc import Callable, Hashable
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from mts_torch.kernel.evidence import evidence_with_cancellation
from mts_torch.numerics.module import Device, FittedModule
from mts_torch.sensor.model.kernel import Kernel, Pairs
from mts_torch.sensor.model.nonlinear_terms import RBF, NonlinearTerm
from mts_torch.sensor.model.transform import OutputTransform

# Log-normal priors as (median, standard deviation of the logarithm). Variances are shares of the target's,
# and times are in lab intervals.
PRIORS = {
    "fast": (0.05, 2.0),
    "slow": (0.1, 2.0),
    "smooth": (0.03, 2.0),
    "gain": (0.03, 2.0),
    "linear": (0.3, 2.0),
    "radial": (0.2, 2.0),
    "noise": (0.05, 2.0),
    "fast_time": (2.0, 1.0),
    "slow_time": (50.0, 1.0),
    "smooth_time": (2.0, 1.0),
    "gain_time": (50.0, 1.0),
    "radial_rate": (0.25, 1.0),
}
# Where no tag explains the results, a brief drift that is preferred by chance would fall back to the mean in long gaps.
DRIFT_PRIORS = PRIORS | {"slow": (0.3, 2.5), "smooth": (0.02, 1.3), "smooth_time": (4.0, 1.0)}
BRIEF = 0.3  # lab intervals
LEAST_NOISE = 1e-6
ROUNDING = 1e-10  # of the kernel's variances, which a noiseless curve can drive to a million times the target's
ABSENT = -150.0  # a logit that gives no weight, yet keeps ratios of weights finite
BARRED_SHARE = 1e-60  # for none, whose root would have no gradient

# From (rows, windows, tags) to the kernel's features and the prior mean.
FeatureMap = Callable[[Tensor], tuple[Tensor, Tensor]]


class LabTensors(NamedTuple):
    """Lab results as tensors, in order of arrival. See `LabTable`; `time` is in lab intervals."""

    lag_features: Tensor
    time: Tensor
    shift_variance: Tensor
    value: Tensor
    outlier_variance: Tensor
    missing_input_variance: Tensor


class Member(FittedModule):
    """The member that reads no sensor, and the base of the others.

    Hyperparameters are whitened, so their prior is a standard normal. Calling a member gives its tuning loss.
    For that, the members of one `family` lend it their parameters and the buffers in `STACKED`, padded and stacked
    in leading dimensions. `STACKED` gives the value that pads each buffer.
    """

    STACKED: ClassVar[dict[str, float]] = {"priors": 0.0}
    kind = "lab"
    block_rows = 170  # the most results that its tuning takes together
    priors: Tensor

    def __init__(self, name: str, device: Device = None) -> None:
        super().__init__(device)
        self.name = name
        self.tags: list[int] = []
        self.scalars = self.new_parameter(len(PRIORS))
        self.register_buffer("priors", self.as_tensor(list(PRIORS.values())))

    def expect_drift(self) -> Self:
        self.priors = self.as_tensor(list(DRIFT_PRIORS.values()))
        return self

    @torch.no_grad()
    def expect_misfit(self) -> Self:
        """Hand most of the noise to a drift of the gains that is over by the next result, so grows with the inputs."""
        noise = float(self.kernel().noise)
        for name, value in ("gain", noise), ("gain_time", BRIEF), ("noise", noise / 10):
            median, spread = self.priors[place := list(PRIORS).index(name)]
            self.scalars[place] = (value / median).log() / spread
        return self

    @torch.no_grad()
    def unexplained(self) -> float:
        """The variance of its noise and drifts."""
        kernel = self.kernel()
        return float(kernel.noise + kernel.drifts.sum())

    def new_parameter(self, *shape: int) -> nn.Parameter:
        return nn.Parameter(torch.zeros(shape, dtype=torch.float64, device=self.device))

    def family(self) -> Hashable:
        """What it shares with the members that it can be stacked with; None if there are none."""
        return Member if type(self) is Member else None

    def feature_grid(self, features: Tensor) -> Tensor:
        """The features, with a dimension for each way in which members of its family differ in size."""
        return features

    def feature_map(self) -> FeatureMap:
        """The map for the member as it stands, with all that does not depend on the rows worked out."""
        zero = self.as_tensor([0.0])
        return lambda lag_features: (lag_features.new_empty(lag_features.shape[0], 0), zero)

    def feature_weights(self) -> tuple[Tensor, Tensor | None]:
        """Each feature's share of the linear term, and of the RBF distance."""
        return self.scalars.new_empty(*self.scalars.shape[:-1], 0), None

    def kernel(self) -> Kernel:
        medians, spreads = self.priors.unbind(-1)
        drifts, variances, times, rate = (medians * (spreads * self.scalars).exp()).split([4, 3, 4, 1], -1)
        (weights, shares), (linear, variance, noise) = self.feature_weights(), variances.unbind(-1)
        nonlinear = None if shares is None else self.nonlinear_term(variance, rate, weights, shares)
        least = LEAST_NOISE + ROUNDING * (linear + variance + drifts.sum(-1))
        return Kernel(drifts, times.reciprocal(), linear, noise + least, weights, nonlinear)

    def nonlinear_term(self, variance: Tensor, rate: Tensor, weights: Tensor, shares: Tensor) -> NonlinearTerm:
        """The nonlinear term, given both parts of `feature_weights`. `rate` is (..., 1)."""
        return RBF(variance, (shares * rate).clamp_min(BARRED_SHARE).sqrt())

    def transform(self) -> OutputTransform | None:
        """The transform that the kernel sees the target through, if any."""
        return None

    def switching_tags(self) -> list[int]:
        """The tags that switch it between models. It is flat in them otherwise, so its slopes miss them."""
        return []

    def before_tuning(self, labs: LabTensors) -> None:
        """Called with the results that the member is about to be tuned on."""

    def restart(self, labs: LabTensors) -> None:
        """Called when results that were learnt have changed."""

    def forward(self, pairs: Pairs, outlier_variance: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        """The negative log evidence of each block of results, in the precision of the pairs.

        Returns:
            As `evidence_with_cancellation`.
        """
        gram = self.kernel().to(pairs.a.dtype).gram(pairs, outlier_variance)
        return evidence_with_cancellation(gram, residual.to(gram.dtype).unsqueeze(-1))

    def parameters(self, recurse: bool = False) -> Any:
        """The kernel's hyperparameters: a network inside a member is not tuned with them."""
        return super().parameters(recurse)


class WindowMember(Member):
    """An LSSVM on the lag windows of some tags. The learned weights of the windows are each tag's dynamics.

    The weight of window b of tag j is softmax(a)_j softmax(c + o_j)_b, where c is shared and o_j is the tag's own;
    both are smooth over b. The RBF term adds offsets of its own to a and c.

    Args:
        tags: The columns that it reads.
        window_count: How many lag windows a tag has.
        nonlinear: Whether it has an RBF term.
        signs: For each of `tags`, the sign that its steady-state gain must have, or 0. A tag with a sign enters
            only linearly, so that the sign holds everywhere.
    """

    STACKED: ClassVar[dict[str, float]] = Member.STACKED | {"smoothing": 0.0, "recency": ABSENT, "bars": ABSENT}
    kind = "windows"
    pinned: Tensor
    columns: Tensor
    smoothing: Tensor
    recency: Tensor
    bars: Tensor

    def __init__(
        self, name: str, tags: list[int], window_count: int, nonlinear: bool, signs: list[int], device: Device = None
    ) -> None:
        super().__init__(name, device)
        self.tags, self.window_count, self.nonlinear, self.signs = tags, window_count, nonlinear, signs
        self.tag_logits = self.new_parameter(2, len(tags))
        self.lag_logits = self.new_parameter(window_count, 2 + len(tags))
        self.register_buffer("pinned", torch.zeros(len(tags), dtype=torch.bool, device=self.device))
        self.register_buffer("columns", torch.tensor(tags, dtype=torch.long, device=self.device), persistent=False)
        position = torch.arange(window_count, dtype=torch.float64, device=self.device)
        nearness = torch.exp(-(position.unsqueeze(1) - position).square() / 4.5)
        smoothing = torch.linalg.cholesky(0.7 * nearness + 0.3 * torch.diag(torch.ones_like(position)))
        self.register_buffer("smoothing", smoothing, persistent=False)
        recency = torch.linspace(0, -3, window_count, dtype=torch.float64, device=self.device).unsqueeze(1)
        self.register_buffer("recency", recency, persistent=False)
        # Added to the tags' logits, for the linear and the nonlinear term.
        bars = self.as_tensor([[0.0] * len(tags), [ABSENT if sign else 0.0 for sign in signs]])
        self.register_buffer("bars", bars, persistent=False)

    def family(self) -> Hashable:
        return self.kind, self.nonlinear and not all(self.signs)

    def feature_grid(self, features: Tensor) -> Tensor:
        return features.unflatten(-1, (self.window_count, -1))

    def before_tuning(self, labs: LabTensors) -> None:
        self.pinned.fill_(False)

    def feature_map(self) -> FeatureMap:
        zero, columns = self.as_tensor([0.0]), self.columns
        weights = self.feature_weights()[0].detach().view(self.window_count, -1)
        # Taking away a tag's weighted mean conditions its steady-state gain on being zero.
        pinned_shares = self.pinned * weights / weights.sum(0) if any(self.signs) else None

        def features(lag_features: Tensor) -> tuple[Tensor, Tensor]:
            chosen = lag_features.index_select(2, columns)
            if pinned_shares is not None:
                chosen = chosen - (chosen * pinned_shares).sum(1, keepdim=True)
            return chosen.flatten(1), zero

        return features

    def feature_weights(self) -> tuple[Tensor, Tensor | None]:
        logits = self.smoothing @ self.lag_logits
        shared, nonlinear_offset, own = logits.split([1, 1, logits.shape[-1] - 2], dim=-1)
        first, tag_offset = (self.tag_logits + self.bars).split(1, dim=-2)
        lags, tags = torch.add(self.recency, shared, alpha=1.5) + own, 1.5 * first
        linear = (lags.softmax(-2) * tags.softmax(-1)).flatten(-2)
        if not self.nonlinear or all(self.signs):
            return linear, None
        return linear, ((lags + nonlinear_offset).softmax(-2) * (tags + tag_offset).softmax(-1)).flatten(-2)
