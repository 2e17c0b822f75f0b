"""A soft sensor that has stopped learning, as tensor code from a block of raw readings to an estimate."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mts_torch.errors import InputError
from mts_torch.export.bias import BiasUpdate, recommend
from mts_torch.export.calculated import watched_history
from mts_torch.sensor.arrivals import Floats
from mts_torch.sensor.loading import has_sensor, unwrapped
from mts_torch.sensor.snapshot import SensorSnapshot
from mts_torch.sensor.soft_sensor import SoftSensor

MATTERING_SHARE = 0.01  # of the variance that all tags cause in the estimate
SETTLED_INTERVALS = 20  # between lab results; by then the quick drifts have faded


def sensor_of(model: Any) -> SoftSensor:
    """The model, or the sensor of a stream."""
    if not has_sensor(model):
        raise InputError(
            f"Only a soft sensor has a formula or a backtest, not a {type(model).__name__}. "
            "Export a regressor as ONNX, without data."
        )
    return unwrapped(model)


class SensorModule(nn.Module):
    """What the ONNX file of a sensor computes, with the same inputs and outputs.

    Args:
        mixture: The snapshot's `mixture.frozen()`, which can be exported, or its live `mixture.predict`.
    """

    def __init__(self, snapshot: SensorSnapshot, mixture: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]) -> None:
        super().__init__()
        config, contributions = snapshot.config, snapshot.mixture.contributions
        self.config, self.inputs, self.mixture = config, snapshot.frozen_inputs(), mixture
        self.matters = torch.from_numpy(contributions > MATTERING_SHARE * contributions.sum())
        self.start, self.interval = map(_exact, ((snapshot.now - config.basis.origin) / 1e9, config.interval / 1e9))
        self.mean, self.std, self.factor = map(_exact, (config.mean, config.std, float(snapshot.mixture.factor)))
        self.limits = [None if limit is None else _exact(limit) for limit in config.limits]

    def forward(self, history: Tensor, elapsed: Tensor, bias: Tensor) -> dict[str, Tensor]:
        lag_features, sound = self.inputs(watched_history(self.config, history))
        unbiased, reach = self.unbiased(lag_features, elapsed)
        biased = unbiased + bias
        numbers = {"estimate": biased, "lower": biased - reach, "upper": biased + reach}
        if any(limit is not None for limit in self.limits):
            numbers = {name: values.clamp(*self.limits) for name, values in numbers.items()}
        # With no tags, the graph then leaves the screen out.
        ok = (self.matters & ~sound).sum(1) == 0 if len(self.matters) else torch.ones_like(elapsed, dtype=torch.bool)
        return numbers | {"unbiased": unbiased, "inputs_ok": ok}

    def unbiased(self, lag_features: Tensor, elapsed: Tensor) -> tuple[Tensor, Tensor]:
        """The estimate without the bias, and half the width of its interval, in plant units."""
        mean, variance = self.mixture(lag_features, (elapsed.clamp_min(0) + self.start) / self.interval)
        return mean * self.std + self.mean, variance.clamp_min(0).sqrt() * self.factor * self.std


class FrozenSensor:
    """Works on a snapshot of a sensor or a stream, on the CPU.

    Attributes:
        module: It takes a batch, and computes with the live mixture.
        start: The time from which it stands in for the sensor.
        period: Between rows of readings, in nanoseconds.
        responses: Each window's weight on the reading so many rows before a tag's dead time, (windows, rows).
        shifts: Each tag's dead time in rows, if it has a long one.
        bounds: What each tag's lag features are kept within, in standard deviations, (2, tags).
    """

    def __init__(self, model: Any) -> None:
        self.sensor = sensor_of(model)
        self.snapshot = snapshot = self.sensor.snapshot(ahead=True)
        self.config, self.mixture, self.limits = snapshot.config, snapshot.mixture, snapshot.inputs.limits
        self.start, self.period = snapshot.now, self.config.basis.period
        self.responses, self.bounds = self.config.basis.responses(), np.array(snapshot.bounds)
        self.shifts = self.config.basis.shifts(self.config.tags).tolist()
        self.module = SensorModule(snapshot, self.mixture.predict)

    @property
    def rows(self) -> int:
        return self.config.basis.rows

    @property
    def error(self) -> float:
        """The sensor's recent RMSE, in plant units."""
        return float(self.mixture.mean_square**0.5 * self.config.std)

    def __call__(self, history: Tensor, elapsed: Tensor, bias: Tensor) -> dict[str, Tensor]:
        """The outputs of the ONNX model for one history, (rows, tags), `elapsed` seconds after `start`."""
        outputs = self.module(history.double()[None], elapsed.double().view(1), bias)
        return {name: values[0] for name, values in outputs.items()}

    @torch.no_grad()
    def settled(self, lag_features: Floats) -> Floats:
        """Estimates in plant units for bounded lag features, a good while after `start`."""
        elapsed = _exact(SETTLED_INTERVALS * self.config.interval / 1e9).expand(len(lag_features))
        return self.module.unbiased(torch.from_numpy(lag_features), elapsed)[0].numpy()

    def bias_update(self) -> BiasUpdate:
        """It starts from 0, since the sensor's own bias is part of the estimate until it fades."""
        unbiased = self.settled(self.snapshot.labs.lag_features)
        return recommend(self.snapshot, unbiased, self.error)._replace(start=0.0)


def _exact(number: float) -> Tensor:
    """`torch.onnx.export` would round a Python number to float32."""
    return torch.tensor(number, dtype=torch.float64, device="cpu")
