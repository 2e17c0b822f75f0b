"""LagDataset: what a soft sensor learns from, for a training loop of the user's own."""

import math
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from mts_torch.errors import InputError
from mts_torch.fuzzy.default_recipe import FIRST_NOISE
from mts_torch.numerics.checks import check_count, check_seed
from mts_torch.numerics.module import Device, resolve_device
from mts_torch.numerics.nested import map_nested
from mts_torch.records.clock import Duration, Time, to_index, to_nanoseconds
from mts_torch.records.record import Record
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.examples import CPU, Examples, ScreenedRecord
from mts_torch.sensor.inputs.statistics import FOREVER
from mts_torch.sensor.progress import quiet
from mts_torch.sensor.serving.delivery import check_record
from mts_torch.sensor.soft_sensor import SoftSensor
from mts_torch.sensor.training_data import prepare_training_data


class LagDataset(Dataset[tuple[Tensor, Tensor]]):
    """Pairs of lag features, (lags, tags), and a lab result, in time order. Both are standardised, and float32.

    The features are those that a network in a `SoftSensor` is given: screened, causal, and the oldest first. They are
    made when they are asked for, so a long record takes little memory. A slice or a list of indices gives a batch.

    Args:
        target: The lab quantity.
        lab_delay: From sample to result, such as "2h" or 0. Needed unless the results have reported times.
        until: Only what was known by then is used, for the scaling and the fill too. By default all.
        fill: Give every row on which the unit ran, with the target filled in between the results.
        options: Those of `SoftSensor` that say how to read the plant, such as `inputs`, `delays` and `running`.
            With `composite`, a result's features are their mean over its period.
    """

    def __init__(
        self,
        record: Record,
        target: str,
        lab_delay: Duration | None = None,
        until: Time | None = None,
        *,
        fill: bool = False,
        **options: Any,
    ) -> None:
        check_record(record)
        options["model"] = "lssvm"  # the fill needs only the kernel members
        sensor, end = SoftSensor(target, lab_delay, **options), _moment(until, record)
        teacher = sensor.fit(record, until).snapshot().mixture if fill else None
        config = (teacher or prepare_training_data(sensor.config(), record, end, {}, CPU, quiet, grid_rows=0)).config
        if not config.candidates:
            raise InputError(
                f"No tag beside {config.target!r} varies in the training rows. Check the files and inputs."
            )
        screened = ScreenedRecord(config, record, end)
        screened.drop_gross_errors()
        self._take(config, screened.at_results() if teacher is None else screened.filled(teacher), end)

    def _take(self, config: FittedConfig, examples: Examples, until: int | None) -> None:
        self.config, self._examples, self._end = config, examples, FOREVER if until is None else until
        self._columns = torch.tensor(config.candidates, device=CPU)

    def __len__(self) -> int:
        return len(self._examples.times)

    def __getitem__(self, index: Any) -> tuple[Tensor, Tensor]:
        examples, device = self._examples, self._examples.values.device
        places = np.arange(*index.indices(len(self))) if isinstance(index, slice) else index
        items = torch.as_tensor(places, device=device)
        items = items.nonzero()[:, 0] if items.dtype == torch.bool else items.long()
        y, x = examples.values[items.flatten()], examples.archive.lag_features(items.flatten()).float()
        x = x.flip(1).index_select(2, self._columns)
        return x.reshape(*items.shape, *x.shape[1:]), y.reshape(items.shape)

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
        """A DataLoader's batch, whose windows are made together."""
        return list(zip(*self[indices], strict=True))

    def batches(self, batch_size: int = 128, *, device: Device = None, seed: int = 0) -> DataLoader[Any]:
        """Shuffled batches for training, which are made on `device`. A fill's rows are drawn by their `weights`."""
        placed, device = copy(self), resolve_device(device)
        placed.__dict__ = map_nested(Tensor, lambda tensor: tensor.to(device), vars(self))
        weights, draws = self.weights if self.variance.any() else None, torch.Generator().manual_seed(check_seed(seed))
        order = _Shuffled(len(self), check_count("batch_size", batch_size), weights, draws, device)
        return DataLoader(placed, batch_size=None, sampler=order, generator=torch.Generator())

    @property
    def tags(self) -> list[str]:
        """The features' last axis."""
        return [self.config.tags[column] for column in self.config.candidates]

    @property
    def lags(self) -> pd.TimedeltaIndex:
        """The features' first axis: how long ago each window peaks, on top of its tag's dead time."""
        basis = self.config.basis
        return pd.to_timedelta(basis.lags[-2::-1] * basis.period)

    @property
    def dead_times(self) -> pd.TimedeltaIndex:
        """Each tag's long dead time, by which all its windows lie further back; zero for most."""
        basis = self.config.basis
        return pd.to_timedelta(basis.shifts(self.tags) * basis.period)

    @property
    def times(self) -> pd.DatetimeIndex:
        """When each result was sampled; in a fill, the rows' times."""
        return to_index(self._examples.times, self.config.zone)

    @property
    def target_mean(self) -> float:
        return self.config.mean

    @property
    def target_std(self) -> float:
        return self.config.std

    @property
    def variance(self) -> Tensor:
        """Of each filled value, in the target's standard deviations squared. It is zero at the results."""
        return self._examples.variance.cpu()

    @property
    def weights(self) -> Tensor:
        """What each item is worth: 1 for a result, and less for a filled value."""
        return FIRST_NOISE / (FIRST_NOISE + self.variance)

    def in_plant_units(self, values: Tensor) -> Tensor:
        """Standardised results or estimates in the target's own units, in float64."""
        return values.double() * self.target_std + self.target_mean

    def later(self, record: Record, until: Time | None = None) -> "LagDataset":
        """The results that were sampled after this dataset's `until` and known by the given one, on the same scales.

        They are never filled, and none is left out for its value, so they can score a model.
        """
        check_record(record)
        start = int(self._examples.times[-1]) if self._end == FOREVER and len(self) else self._end
        return held_out(self.config, record, start, _moment(until, record))


class _Part(LagDataset):
    """Examples on the scales of an earlier dataset."""

    def __init__(self, config: FittedConfig, examples: Examples, until: int | None) -> None:
        self._take(config, examples, until)


@dataclass
class _Shuffled:
    """An epoch's batches of indices. They are drawn on the CPU, and sent to the device in one copy."""

    rows: int
    batch_size: int
    weights: Tensor | None
    draws: torch.Generator
    device: torch.device

    def __len__(self) -> int:
        return math.ceil(self.rows / self.batch_size)

    def __iter__(self) -> Iterator[Tensor]:
        order = torch.randperm(self.rows, generator=self.draws, device=CPU)
        if self.weights is not None:  # evenly along the summed weights, so that each row comes as often as is its due
            totals, start = self.weights.double().cumsum(0), torch.rand((), generator=self.draws, device=CPU)
            steps = (torch.arange(self.rows, dtype=torch.float64, device=CPU) + start) * (totals[-1] / self.rows)
            order = torch.searchsorted(totals[:-1], steps)[order]
        return iter(order.to(self.device).split(self.batch_size)[: len(self)])


def held_out(config: FittedConfig, record: Record, start: int, until: int | None) -> LagDataset:
    """The results that were sampled after `start` and known by `until`."""
    return _Part(config, ScreenedRecord(config, record, until, start).at_results(), until)


def every_row(config: FittedConfig, record: Record) -> LagDataset:
    """All rows of a record, with NaN for a result."""
    return _Part(config, ScreenedRecord(config, record, None).at_every_row(), None)


def _moment(time: Time | None, record: Record) -> int | None:
    return None if time is None else to_nanoseconds(time, record.zone)
