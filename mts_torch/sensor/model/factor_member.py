"""The member that reads all tags, for records such as spectra in which each tag carries a little."""

import torch
from torch import Tensor

from mts_torch.numerics.module import Device
from mts_torch.sensor.model.member_stack import present_loss
from mts_torch.sensor.model.members import PRIORS, FeatureMap, LabTensors, Member

SINGLE_ROWS = 3  # the first windows, which average nothing
LEAST_VARIANCE = 1e-5  # of a factor, where a tag's is 1
USUAL_NOISE = 10.0  # times the variance of the minor factors, which a sound row may have
LAG_SPREAD, TILT_SPREAD = 2.0, 0.5
STARTS = ((0.0, 0.0), (0.0, 2.0), (1.0, 0.0), (1.0, 1.5), (1.0, 3.0), (1.7, 0.5))  # tilt and linear variance, whitened


class FactorMember(Member):
    """A linear member on the principal components of its tags. Only a few numbers are tuned, however many tags.

    The weight of window b of factor k is softmax(c)_b variance_k^-t. With t = 0 that is ridge regression; a larger
    t favours the small differences between tags, and a negative one what they share.

    One wrong, held or clipped tag would swamp those small differences. It shows in the minor factors, as white noise
    would, and each factor of such a row is shrunk by variance / (variance + that noise).

    Args:
        tags, windows: The columns and the lag windows that it reads.

    Attributes:
        centre, loadings, variances: The tags' means, (tags,), the factors, (tags, factors), and their variances.
        minor: Weights that average over the lesser half of the factors that the results can tell apart.
    """

    kind = "factors"
    block_rows = 600  # in a short block, the minor factors could not show what they are worth
    centre: Tensor
    loadings: Tensor
    variances: Tensor
    minor: Tensor
    columns: Tensor
    lags: Tensor

    def __init__(self, name: str, tags: list[int], windows: list[int], device: Device = None) -> None:
        super().__init__(name, device)
        self.tags, self.windows = tags, windows
        self.lag_logits, self.tilt = self.new_parameter(len(windows)), self.new_parameter(1)
        self.register_fitted("centre", "loadings", "variances", "minor")
        self.register_buffer("columns", torch.tensor(tags, dtype=torch.long, device=self.device), persistent=False)
        self.register_buffer("lags", torch.tensor(windows, dtype=torch.long, device=self.device), persistent=False)

    def before_tuning(self, labs: LabTensors) -> None:
        rows = labs.lag_features[:, :SINGLE_ROWS, self.columns].flatten(0, 1)
        variances, loadings = torch.linalg.eigh(rows.mT.cov())
        self.centre, self.loadings, self.variances = rows.mean(0), loadings.contiguous(), variances + LEAST_VARIANCE
        rank, told = torch.arange(len(self.tags), 0, -1, device=self.device), min(len(self.tags), len(labs.value) // 2)
        minor = ((rank > told // 2) & (rank <= told)).to(rows.dtype)
        self.minor = minor / minor.sum()

    def choose_start(self, labs: LabTensors) -> None:
        """From the priors' medians, tuning would not see a signal that lies in the small factors."""

        def loss_at(start: tuple[float, float]) -> float:
            self.tilt[0], self.scalars[list(PRIORS).index("linear")] = start
            return present_loss(self, labs)

        loss_at(min(STARTS, key=loss_at))

    def feature_map(self) -> FeatureMap:
        zero, columns, lags = self.as_tensor([0.0]), self.columns, self.lags
        centre, loadings, variances, minor = self.centre, self.loadings, self.variances, self.minor.unsqueeze(1)
        usual = USUAL_NOISE * variances @ minor

        def features(lag_features: Tensor) -> tuple[Tensor, Tensor]:
            scores = (lag_features.index_select(1, lags).index_select(2, columns) - centre) @ loadings
            noise = (scores.square() @ minor - usual).relu()
            return (scores * variances / (variances + noise)).flatten(1), zero

        return features

    def feature_weights(self) -> tuple[Tensor, Tensor | None]:
        by_lag = (LAG_SPREAD * self.lag_logits - self.lags.to(self.lag_logits.dtype) / 4).softmax(0)
        by_factor = self.variances ** (-TILT_SPREAD * self.tilt)
        return torch.outer(by_lag, by_factor / (by_factor @ self.variances)).flatten(), None
