"""A soft sensor or a regressor as one ONNX file, in raw plant units, that says how to use it."""

import json
from functools import partial
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mts_torch.export.bias import BiasUpdate, composite_usage
from mts_torch.export.conversion import Reference, check_packages, convert
from mts_torch.export.frozen import SETTLED_INTERVALS, FrozenSensor, SensorModule
from mts_torch.export.regressors import freeze
from mts_torch.export.trial import Exported, run_frozen, try_out
from mts_torch.files import replacing
from mts_torch.records.clock import describe_duration, to_index
from mts_torch.records.record import Record
from mts_torch.sensor.backtest.json_values import as_json
from mts_torch.sensor.loading import has_sensor
from mts_torch.sensor.progress import Progress, quiet

COMPARED_HISTORIES, COMPARED_READINGS = 32, 2**20  # the most, of each

SENSOR_USAGE = """\
Estimates {target}. Inputs are float64, with a batch dimension first:
  history (batch, {rows}, {count}): raw readings, a row every {period}, the oldest first and the present last.
    Each cell is the latest reading known at its row's time, or NaN if there is none or it is bad.
    Columns: {tags}.{dead_times}
  elapsed (batch): seconds from {start} to the last row.
  bias (batch): 0 at first.
Outputs, each (batch): estimate; lower and upper, its 90% interval; unbiased, the estimate without the bias, which you
  log; inputs_ok, false if a tag that matters has no recent valid reading or is far outside its known range.
When a lab result arrives, take the unbiased that you logged at its sample time, and unless either is NaN or infinite:
  bias += {gain:g} * clip(lab - unbiased - bias, -{limit:g}, {limit:g}){composite}
It refuses spikes, holds the last valid reading and bounds each input. It does not learn, find shutdowns or
  frozen or faulty tags, fill in for a dead one or widen the interval for any of these."""
DEAD_TIMES_USAGE = "\n    Shift no column: the model itself goes back by each tag's dead time."

REGRESSOR_USAGE = """\
A fitted {kind}. Inputs are float64, with a batch dimension first:
  x (batch, {count}): raw values. Columns: {columns}.{times}
Output: y, in the units and shape of the model's own answer. A row with NaN gives NaN."""
TIMES_USAGE = "\n  times (batch): in the unit that fit was given; datetimes as nanoseconds since 1970."


class Plan(NamedTuple):
    """What to export, what it must answer, and what the file says of itself. The metadata's values become JSON."""

    module: nn.Module
    reference: Reference
    metadata: dict[str, Any]
    usage: str


@torch.inference_mode(False)
@torch.no_grad()
def export_onnx(
    model: Any, path: str | PathLike[str], record: Record | None = None, *, progress: Progress = quiet
) -> Exported:
    """Write a soft sensor, a stream or a regressor as one self-contained file. The model stays as it is.

    The file is written only once onnxruntime has given the model's own answers with it.

    Args:
        record: For a soft sensor, data to backtest on, from the end of its training. The metadata then has the
            verdict; the graph is the same.
    """
    check_packages()
    if record is None and not has_sensor(model):
        plan = regressor_plan(model)
        exported = Exported(plan.usage)
    else:
        frozen = FrozenSensor(model)
        update = frozen.bias_update()
        plan = sensor_plan(frozen, update)
        exported = try_out(plan.usage, frozen, partial(run_frozen, frozen), update, record, progress)
        verdict = {"verdict": exported.verdict, "judged": as_json(exported.judgement)}
        plan = plan._replace(metadata=plan.metadata | verdict, usage=f"{plan.usage}\n{exported.finding}")
    proto = convert(plan.module, plan.reference, type(model).__name__)
    proto.producer_name, proto.producer_version, proto.doc_string = "mts_torch", version("mts_torch"), plan.usage
    for key, value in plan.metadata.items():
        proto.metadata_props.add(key=key, value=json.dumps(value))
    with replacing(Path(path)) as (draft,):
        draft.write_bytes(proto.SerializeToString())
    return exported


def sensor_plan(frozen: FrozenSensor, update: BiasUpdate) -> Plan:
    config, tags = frozen.config, frozen.config.measured
    delays = [config.offer.measured[tag] for tag in tags]
    start = to_index(np.array([frozen.start]), config.zone)[0].isoformat()
    metadata = {
        "target": config.target,
        "unit": config.unit,
        "tags": tags,
        "tag_units": [config.conventions.tags[tag].unit for tag in tags],
        "tag_delays_s": [delay / 1e9 for delay in delays],
        "tag_dead_times_s": [config.dead_times.get(tag, 0) / 1e9 for tag in tags],
        "period_s": frozen.period / 1e9,
        "rows": frozen.rows,
        "start": start,
        "bias_gain": update.gain,
        "bias_limit": update.limit,
    }
    named = [
        f"{tag!r} (known {describe_duration(delay)} after sampling)" if delay > 1 else repr(tag)
        for tag, delay in zip(tags, delays, strict=True)
    ]
    usage = SENSOR_USAGE.format(
        target=repr(config.target),
        rows=frozen.rows,
        count=len(tags),
        period=f"{frozen.period / 1e9:.9g} s",
        tags=", ".join(named) or "none",
        dead_times=DEAD_TIMES_USAGE if any(frozen.shifts) else "",
        start=start,
        gain=update.gain,
        limit=update.limit,
        composite=composite_usage(config.composite),
    )
    if calculated := {own.name: own.text for own in config.calculations.behind(config.tags)}:
        metadata["calculated"] = calculated
        usage += f"\nFrom those columns it calculates {', '.join(f'{n!r} = {t!r}' for n, t in calculated.items())}."
    inputs = _like_training(frozen)
    reference = Reference(inputs, frozen.module(**inputs), config.std)
    return Plan(SensorModule(frozen.snapshot, frozen.mixture.frozen()), reference, metadata, usage)


def regressor_plan(model: Any) -> Plan:
    (module, reference), names = freeze(model), getattr(model, "names", None)
    usage = REGRESSOR_USAGE.format(
        kind=type(model).__name__,
        count=reference.inputs["x"].shape[1],
        columns=", ".join(map(repr, names)) if names else "as in fit",
        times=TIMES_USAGE if "times" in reference.inputs else "",
    )
    return Plan(module, reference, {"columns": names}, usage)


def _as_measured(frozen: FrozenSensor, history: np.ndarray) -> np.ndarray:
    """Histories of the watched tags, as those of the measured ones. A part that is not watched wanders at random."""
    config, noise = frozen.config, np.random.default_rng(0)
    if config.measured == config.tags:
        return history
    parts = config.calculations.parts.items()
    columns = {tag: noise.normal(part.centre, part.spread / 2, history.shape[:2]) for tag, part in parts}
    columns |= {tag: history[..., column] for column, tag in enumerate(config.tags)}
    return np.stack([columns[tag] for tag in config.measured], -1)


def _like_training(frozen: FrozenSensor) -> dict[str, Tensor]:
    """Histories with the lag features of stored results. The last has gaps, spikes and a dead tag too."""
    config, stored = frozen.config, frozen.snapshot.labs.lag_features
    most = np.clip(COMPARED_READINGS // (frozen.rows * len(config.tags) or 1), 2, COMPARED_HISTORIES)
    values = np.linalg.pinv(frozen.responses[:, ::-1]) @ stored[np.linspace(0, len(stored) - 1, most, dtype=int)]
    values[-1, 1::5], values[-1, 3::7], values[-1, values.shape[1] // 2 :, :1] = np.nan, 50, np.nan
    values = np.pad(values, ((0, 0), (frozen.rows - values.shape[1], 0), (0, 0)), mode="edge")
    for column, shift in enumerate(frozen.shifts):
        values[:, :, column] = np.roll(values[:, :, column], -shift, 1)
    scale = np.where(np.isfinite(config.statistics.scale), config.statistics.scale, 0)
    steps = np.linspace(0, 1, most) ** 2
    inputs = {
        "history": _as_measured(frozen, config.statistics.centre + scale * values),
        "elapsed": steps * SETTLED_INTERVALS * config.interval / 1e9,
        "bias": steps * frozen.error,
    }
    return {name: torch.from_numpy(array) for name, array in inputs.items()}
