"""One safetensors file for any fitted model: tensors, and JSON for the rest."""

import json
import zlib
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from mts_torch.errors import InputError
from mts_torch.files import replacing
from mts_torch.numerics.module import Device

FORMAT_VERSION = 3
TENSOR = "$tensor"

# Files hold the kind, never an import path, so classes can move.
KINDS = {
    "aann": ("validation.aann", "AANN"),
    "denoiser": ("cleaning.denoiser", "Denoiser"),
    "fuzzy_c_means": ("numerics.fuzzy_c_means", "FuzzyCMeans"),
    "fuzzy_network": ("fuzzy.network", "FuzzyNetwork"),
    "gaussian_imputer": ("cleaning.imputer", "GaussianImputer"),
    "hybrid_automaton": ("automaton.hybrid", "HybridAutomaton"),
    "lssvm": ("kernel.lssvm", "LSSVM"),
    "lssvm_ensemble": ("kernel.ensemble", "LSSVMEnsemble"),
    "multirate_fuzzy": ("fuzzy.multirate", "MultiRateFuzzy"),
    "r_statistic": ("selection.r_statistic", "RStatistic"),
    "sample_selector": ("selection.selector", "SampleSelector"),
    "sensor_validator": ("validation.validator", "SensorValidator"),
    "soft_sensor": ("sensor.soft_sensor", "SoftSensor"),
    "stream": ("sensor.stream", "Stream"),
    "svr": ("kernel.svr", "SVR"),
}


def save(model: Any, path: str | PathLike[str]) -> None:
    """Write a fitted model or a stream to one file. An earlier file is replaced only by a whole new one."""
    with replacing(Path(path)) as (draft,):
        draft.write_bytes(to_bytes(model))


def to_bytes(model: Any) -> bytes:
    """The contents of a model's file."""
    place = (type(model).__module__.removeprefix("mts_torch."), type(model).__name__)
    kind = next((kind for kind, known in KINDS.items() if known == place), None)
    if kind is None:
        raise InputError(f"A {place[1]} cannot be saved. These can: {', '.join(name for _, name in KINDS.values())}.")
    tensors: dict[str, Tensor] = {}
    facts = _without_tensors(model.state_dict(), "", tensors)
    header = json.dumps({"kind": kind, "config": model.config(), "state": facts}, default=lambda number: number.item())
    metadata = {"mts_format": str(FORMAT_VERSION), "model": header, "checksum": _checksum(header, tensors)}
    return safetensors.torch.save(tensors, metadata)


def load(path: str | PathLike[str], *, device: Device = None) -> Any:
    """Read what `save` wrote, onto `device` (the CPU by default). No code in the file is run."""
    header, tensors = _read(Path(path))
    if header["kind"] not in KINDS:
        raise InputError(f"{path} holds a {header['kind']!r} model, which this mts_torch lacks. Upgrade mts_torch.")
    module, name = KINDS[header["kind"]]
    model = getattr(import_module(f"mts_torch.{module}"), name)(**header["config"], device=device)
    model.load_state_dict(_with_tensors(header["state"], tensors))
    return model


def _without_tensors(value: Any, path: str, tensors: dict[str, Tensor]) -> Any:
    """Nested state as JSON, with each tensor moved to `tensors` and a reference left in its place."""
    if isinstance(value, Tensor):
        tensors[path] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
        return {TENSOR: path}
    if isinstance(value, dict):
        return {key: _without_tensors(item, f"{path}/{key}".lstrip("/"), tensors) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_tensors(item, f"{path}/{place}", tensors) for place, item in enumerate(value)]
    return value


def _with_tensors(value: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(value, dict) and isinstance(value.get(TENSOR), str):
        return tensors[value[TENSOR]]
    if isinstance(value, dict):
        return {key: _with_tensors(item, tensors) for key, item in value.items()}
    return [_with_tensors(item, tensors) for item in value] if isinstance(value, list) else value


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if not path.is_file():
        raise InputError(f"There is no model file {path}. Check the path, or make one with `mts fit`.")
    damaged = InputError(f"{path} is damaged, or is not an mts model file. Restore it from a copy, or fit it again.")
    try:
        with safetensors.safe_open(path, framework="pt", device="cpu") as file:
            metadata = file.metadata() or {}
            version = int(metadata["mts_format"])
            with torch.device("cpu"):
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise damaged from error
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, newer than {FORMAT_VERSION}. Upgrade mts_torch.")
    if metadata.get("checksum") != _checksum(metadata.get("model", ""), tensors):
        raise damaged
    return json.loads(metadata["model"]), tensors


def _checksum(header: str, tensors: dict[str, Tensor]) -> str:
    checksum = zlib.crc32(header.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name}{tensor.dtype}{list(tensor.shape)}".encode(), checksum)
        if tensor.numel():
            checksum = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"
