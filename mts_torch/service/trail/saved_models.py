"""What the model files of a trail know that its tables do not."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mts_torch.errors import InputError
from mts_torch.sensor.arrivals import Floats
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.loading import load_sensor
from mts_torch.sensor.soft_sensor import SoftSensor
from mts_torch.service.model_clock import ModelClock
from mts_torch.service.trail.entries import Version
from mts_torch.service.trail.store import Trail


class SavedModel(NamedTuple):
    version: Version
    sensor: SoftSensor
    clock: ModelClock

    @property
    def config(self) -> FittedConfig:
        return self.sensor.fitted_state().config

    def stored_inputs(self, like: FittedConfig) -> dict[int, Floats]:
        """By the sample time of each stored result, the candidates of `like` on its scale; 0 for one that it lacks."""
        own, labs = self.config.statistics, self.sensor.fitted_state().labs.table
        values, wanted = labs.lag_features[:, 0] * own.scale + own.centre, like.statistics
        table = np.zeros((len(labs), len(like.candidates)))
        for place, column in enumerate(like.candidates):
            if (tag := wanted.tags[column]) in own.tags:
                table[:, place] = (values[:, own.tags.index(tag)] - wanted.centre[column]) / wanted.scale[column]
        return dict(zip(map(self.clock.to_utc, labs.sampled.tolist()), table, strict=True))


def saved_model(trail: Trail, version: Version) -> SavedModel:
    sensor = load_sensor(trail.folder / version.file)
    zone = None if sensor.fitted_state().config.zone else trail.zone or None
    return SavedModel(version, sensor, ModelClock(zone, version.anchor))


def readable(trail: Trail, versions: list[Version]) -> Iterator[SavedModel]:
    """The tables must come out even if a file is damaged, or a running service has just dropped it."""
    for version in versions:
        with suppress(InputError, OSError):
            yield saved_model(trail, version)


def latest_model(trail: Trail, target: str) -> SavedModel | None:
    for count in (1, None):  # a checkpoint that has gone has a successor, so the list is read again
        if model := next(readable(trail, trail.versions(target, kept=True)[::-1][:count]), None):
            return model
    return None
