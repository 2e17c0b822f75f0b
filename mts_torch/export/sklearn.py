"""The regressors, the imputer and the denoiser as scikit-learn estimators.

Each takes the options of its method, with `random_state` for `seed`, and keeps the fitted method as `model_`.
scikit-learn reads the options from the constructor's signature, so each is spelt out again here.
"""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from mts_torch.cleaning.denoiser import Denoiser
from mts_torch.cleaning.imputer import GaussianImputer
from mts_torch.errors import InputError
from mts_torch.extras import how_to_install
from mts_torch.fuzzy.multirate import MultiRateFuzzy
from mts_torch.kernel.ensemble import LSSVMEnsemble
from mts_torch.kernel.lssvm import LSSVM
from mts_torch.kernel.svr import SVR
from mts_torch.numerics.module import Device

try:
    from sklearn.base import BaseEstimator, OneToOneFeatureMixin, OutlierMixin, RegressorMixin, TransformerMixin
    from sklearn.metrics import r2_score
    from sklearn.utils.validation import check_array, check_is_fitted, check_random_state, validate_data
except ImportError as error:
    raise ImportError(f"The adapters need scikit-learn 1.6 or later. {how_to_install('sklearn')}") from error

Array = NDArray[Any]

LEAST_SHARE = 0.001


class _Adapter(BaseEstimator):
    method: ClassVar[Any]
    takes_gaps: ClassVar[bool] = True
    model_: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.takes_gaps
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _fit(self, X: Any, *y: Array) -> Self:
        if hasattr(self, "model_"):  # were the fit to fail, the old model would be left with the new names
            del self.model_
        rows = self._checked(X, ensure_min_samples=2)
        options = {name: value for name, value in self.get_params().items() if name != "contamination"}
        state = options.pop("random_state")
        seed = state if isinstance(state, Integral) else check_random_state(state).randint(2**31 - 1)
        table = pd.DataFrame(rows, columns=getattr(self, "feature_names_in_", None), copy=False)
        self.model_ = self.method(**options, seed=seed).fit(table, *y)
        return self

    def _rows(self, X: Any) -> Array:
        check_is_fitted(self)
        return self._checked(X, reset=False)

    def _checked(self, X: Any, **options: Any) -> Array:
        finite = "allow-nan" if self.takes_gaps else True
        return validate_data(self, X, dtype=np.float64, ensure_all_finite=finite, **options)


class _Regressor(RegressorMixin, _Adapter):
    takes_gaps = False  # a kernel model would answer NaN

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """y is (rows,) or (rows, outputs), with NaN where it was not sampled."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return self._fit(X, _targets(y))

    def predict(self, X: Any) -> Array:
        rows = self._rows(X)
        return _array(self.model_.predict(rows))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R2 where y was sampled, averaged over the outputs."""
        estimates, y = self.predict(X), _targets(y)
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight)
        columns = zip(y.reshape(len(y), -1).T, estimates.reshape(len(estimates), -1).T, strict=True)
        sampled = [(true, own, ~np.isnan(true)) for true, own in columns]
        return float(np.mean([r2_score(true[at], own[at], sample_weight=weights[at]) for true, own, at in sampled]))


class MultiRateFuzzyRegressor(_Regressor):
    """`mts_torch.MultiRateFuzzy`. Rows are in time order, and X may have gaps."""

    method, takes_gaps = MultiRateFuzzy, True

    def __init__(
        self,
        rules: int | None = None,
        *,
        consequents: str | None = None,
        transfer: bool = True,
        restarts: int | None = None,
        recipe: str = "default",
        iterations: int | None = None,
        learning_rate: float | None = None,
        precision_rate: float | None = None,
        candidates: int | None = None,
        initial_alpha: float | None = None,
        initial_beta: float | None = None,
        random_state: Any = 0,
        device: Device = None,
    ) -> None:
        self.rules, self.consequents, self.transfer, self.restarts = rules, consequents, transfer, restarts
        self.iterations, self.learning_rate, self.precision_rate = iterations, learning_rate, precision_rate
        self.candidates, self.initial_alpha, self.initial_beta = candidates, initial_alpha, initial_beta
        self.recipe, self.random_state, self.device = recipe, random_state, device


class LSSVMRegressor(_Regressor):
    """`mts_torch.LSSVM`."""

    method = LSSVM

    def __init__(
        self,
        *,
        capacity: int | None = None,
        inducing: int | None = None,
        width: float | None = None,
        gamma: float | None = None,
        recipe: str = "default",
        random_state: Any = 0,
        device: Device = None,
    ) -> None:
        self.capacity, self.inducing, self.width, self.gamma = capacity, inducing, width, gamma
        self.recipe, self.random_state, self.device = recipe, random_state, device


class LSSVMEnsembleRegressor(_Regressor):
    """`mts_torch.LSSVMEnsemble`. Rows are in time order, and each row is estimated as if it came next."""

    method = LSSVMEnsemble

    def __init__(
        self,
        *,
        clusters: int | None = None,
        inputs: int | None = None,
        capacity: int = 2000,
        smooth: bool | None = None,
        tolerance: float = 0.012,
        buffer: int = 10,
        outlier: float = 1.0,
        novelty: float = 1.0,
        spacing: str = "nearest",
        width: float | None = None,
        gamma: float | None = None,
        recipe: str = "default",
        random_state: Any = 0,
        device: Device = None,
    ) -> None:
        self.clusters, self.inputs, self.capacity, self.smooth = clusters, inputs, capacity, smooth
        self.tolerance, self.buffer, self.outlier, self.novelty = tolerance, buffer, outlier, novelty
        self.spacing, self.width, self.gamma = spacing, width, gamma
        self.recipe, self.random_state, self.device = recipe, random_state, device


class SVRRegressor(_Regressor):
    """`mts_torch.SVR`."""

    method = SVR

    def __init__(
        self,
        *,
        C: float | None = None,
        gamma: float | None = None,
        epsilon: float | None = None,
        recipe: str = "default",
        random_state: Any = 0,
        device: Device = None,
    ) -> None:
        self.C, self.gamma, self.epsilon = C, gamma, epsilon
        self.recipe, self.random_state, self.device = recipe, random_state, device


class GaussianImputerTransformer(OneToOneFeatureMixin, TransformerMixin, _Adapter):
    """`mts_torch.GaussianImputer`. With `lags`, rows are in time order."""

    method = GaussianImputer

    def __init__(
        self,
        lags: int | str | Sequence[int] = 0,
        *,
        causal: bool = False,
        gaussians: int | str | None = None,
        search: str | None = None,
        candidates: int | None = None,
        generations: int | None = None,
        burn_in: int | None = None,
        draws: int | None = None,
        recipe: str = "default",
        random_state: Any = 0,
        device: Device = None,
    ) -> None:
        self.lags, self.causal, self.gaussians, self.search = lags, causal, gaussians, search
        self.candidates, self.generations, self.burn_in, self.draws = candidates, generations, burn_in, draws
        self.recipe, self.random_state, self.device = recipe, random_state, device

    def fit(self, X: Any, y: Any = None) -> Self:
        return self._fit(X)

    def transform(self, X: Any) -> Array:
        rows = self._rows(X)
        return _array(self.model_.transform(rows))


class DenoiserDetector(OutlierMixin, _Adapter):
    """`mts_torch.Denoiser`, with scikit-learn's signs: odd rows are -1, and score low.

    Args:
        contamination: The share of the training rows to call odd. "auto" takes the denoiser's own limits, or tighter
            ones if those flag under a thousandth of the rows: scikit-learn requires a detector to find some.

    Attributes:
        offset_: The score under which a row is odd.
    """

    method = Denoiser

    def __init__(
        self,
        clusters: int | None = None,
        *,
        contamination: float | str = "auto",
        recipe: str = "default",
        random_state: Any = 0,
        device: Device = None,
    ) -> None:
        self.clusters, self.contamination = clusters, contamination
        self.recipe, self.random_state, self.device = recipe, random_state, device

    def fit(self, X: Any, y: Any = None) -> Self:
        share = self.contamination
        if share != "auto" and not (isinstance(share, Real) and 0 < float(share) <= 0.5):
            raise InputError(f"contamination must be 'auto' or a share above 0 and up to 0.5, not {share!r}.")
        scores = self._fit(X).score_samples(X)
        lowest = float(np.quantile(scores, LEAST_SHARE if share == "auto" else float(share)))
        self.offset_ = max(lowest, -1.0) if share == "auto" else lowest
        return self

    def score_samples(self, X: Any) -> Array:
        """Minus each row's score as a share of its limit."""
        rows = self._rows(X)
        score, limit, _ = self.model_.assess(rows)
        return _array(-score / limit)

    def decision_function(self, X: Any) -> Array:
        """Negative for an odd row."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Array:
        return np.where(self.decision_function(X) < 0, -1, 1)


def _targets(y: Any) -> Array:
    return check_array(y, dtype=np.float64, ensure_all_finite="allow-nan", ensure_2d=False, input_name="y")


def _array(values: Tensor) -> Array:
    return values.detach().cpu().numpy()
