"""The soft sensor in a model or a model file, either of which may be a stream."""

from pathlib import Path
from typing import Any

from mts_torch.errors import InputError
from mts_torch.numerics.module import Device
from mts_torch.sensor.model.network_member import Factories
from mts_torch.sensor.soft_sensor import SoftSensor
from mts_torch.sensor.stream import Stream
from mts_torch.storage.model_file import load


def has_sensor(model: Any) -> bool:
    return isinstance(model, SoftSensor | Stream)


def unwrapped(model: SoftSensor | Stream) -> SoftSensor:
    return model.sensor if isinstance(model, Stream) else model


def as_sensor(model: Any, path: Path) -> SoftSensor:
    """The soft sensor that a model from `path` is or holds."""
    if not has_sensor(model):
        raise InputError(f"{path} holds a {type(model).__name__}, not a soft sensor. Make one with `mts fit`.")
    return unwrapped(model)


def load_sensor(path: Path, *, networks: Factories | None = None, device: Device = None) -> SoftSensor:
    return as_sensor(load(path, networks=networks, device=device), path)
