"""One safetensors file for any fitted model: tensors, and JSON for the rest."""

import json
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from mts_torch.errors import InputError, NetworkError, out_of_memory
from mts_torch.files import replacing
from mts_torch.numerics.checks import is_factory
from mts_torch.numerics.module import Device, resolve_device
from mts_torch.storage.migrations import FORMAT_VERSION, Saved, migrate
from mts_torch.storage.size_limit import SizeLimit

TENSOR = "$tensor"
# What a header that does not describe a model raises, at one depth or another.
DAMAGE = (
    safetensors.SafetensorError,
    ArithmeticError,
    AttributeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)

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
SENSORS = ("soft_sensor", "stream")
Factories = Mapping[str, Callable[[int], Any]]


def save(model: Any, path: str | PathLike[str]) -> None:
    """Write a fitted model or a stream to one file. An earlier file is replaced only by a whole new one."""
    contents = to_bytes(model)
    with replacing(Path(path)) as (draft,):
        draft.write_bytes(contents)


def kind_of(model: Any) -> str | None:
    """Its name in a model file, or None if no file can hold it."""
    place = (type(model).__module__.removeprefix("mts_torch."), type(model).__name__)
    return next((kind for kind, known in KINDS.items() if known == place), None)


def to_bytes(model: Any) -> bytes:
    """The contents of a model's file."""
    if (kind := kind_of(model)) is None:
        raise InputError(
            f"A {type(model).__name__} cannot be saved. These can: {', '.join(name for _, name in KINDS.values())}. "
            "For any other module, use torch.save(module.state_dict(), path)."
        )
    tensors: dict[str, Tensor] = {}
    facts = _without_tensors(model.state_dict(), "", tensors)
    saved = {"kind": kind, "config": model.config(), "state": facts}
    if kind in SENSORS and (networks := getattr(model, "sensor", model).state.networks):
        saved["networks"] = list(networks)
    header = json.dumps(saved, default=lambda number: number.item())
    metadata = {"mts_format": str(FORMAT_VERSION), "model": header, "checksum": _checksum(header, tensors)}
    return safetensors.torch.save(tensors, metadata)


def load(path: str | PathLike[str], *, networks: Factories | None = None, device: Device = None) -> Any:
    """Read what `save` wrote, onto `device` (the CPU by default). No code in the file is run, and none is imported.

    Args:
        networks: The factories of a soft sensor's own networks, by the names that they were fitted under. Any that the
            file does not ask for are ignored.
    """
    resolve_device(device)  # a wrong one is not the file's fault
    version, header, tensors = _read(Path(path))
    with _as_damage(path):
        saved: Saved = _with_tensors(json.loads(header), tensors)
        names: Any = saved.get("networks", ())
        kind, needed = str(saved["kind"]), [str(name) for name in names]
    if kind not in KINDS:
        raise InputError(f"{path} holds a {kind!r} model, which this mts_torch lacks. Upgrade mts_torch.")
    build = _class_of("soft_sensor" if kind == "stream" else kind)
    factories = _factories(path, needed, networks)
    with _as_damage(path), SizeLimit(tensors.values()):
        migrate(saved, version)
        config: Any = saved["config"]
        own = {"networks": {name: factories[name] for name in config["networks"]}} if factories else {}
        model = build(**config | own, device=device)
        if factories:
            model.state.networks = factories  # a sister unit's too
        model = _class_of(kind)(model) if kind == "stream" else model
        model.load_state_dict(saved["state"])
    return model


def _factories(path: str | PathLike[str], needed: list[str], given: Factories | None) -> Factories:
    if not isinstance(given := {} if given is None else given, Mapping):
        raise InputError(f"networks is {given!r}. Give a factory for each name, such as {{'mine': MyNetwork}}.")
    if lacking := [name for name in needed if not is_factory(given.get(name))]:
        example = ", ".join(f"{name!r}: factory" for name in needed)
        others = f" So does {' and so does '.join(map(repr, lacking[1:]))}." if lacking[1:] else ""
        raise NetworkError(
            lacking[0],
            f"of {path} needs its factory, since a model file holds no code.{others} Open the file in Python, with "
            f"mts.load(path, networks={{{example}}}). A factory takes the number of tags and makes the module.",
        )
    return {name: given[name] for name in needed}


def _class_of(kind: str) -> Any:
    module, name = KINDS[kind]
    return getattr(import_module(f"mts_torch.{module}"), name)


@contextmanager
def _as_damage(path: str | PathLike[str]) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        if out_of_memory(error) or isinstance(error, NetworkError):
            raise
        message = f"{path} is damaged, or is not an mts model file. Restore it from a copy, or fit it again."
        raise InputError(message) from error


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


def _read(path: Path) -> tuple[int, str, dict[str, Tensor]]:
    """The format version, the JSON and the tensors."""
    if not path.is_file():
        raise InputError(f"There is no model file {path}. Check the path, or make one with `mts fit`.")
    path.open("rb").close()  # safetensors would report a file that may not be read as missing
    with _as_damage(path), safetensors.safe_open(path, framework="pt", device="cpu") as file, torch.device("cpu"):
        metadata = file.metadata() or {}
        version = int(metadata["mts_format"])
        if version <= FORMAT_VERSION:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            if version < 1 or metadata["checksum"] != _checksum(metadata["model"], tensors):
                raise ValueError("The version or the checksum is wrong.")
            return version, metadata["model"], tensors
    raise InputError(f"{path} has format version {version}, newer than {FORMAT_VERSION}. Upgrade mts_torch.")


def _checksum(header: str, tensors: dict[str, Tensor]) -> str:
    checksum = zlib.crc32(header.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name}{tensor.dtype}{list(tensor.shape)}".encode(), checksum)
        if tensor.numel():
            checksum = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"
