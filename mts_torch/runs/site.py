"""A whole site: many targets with options of their own, a model file for each, and a summary."""

import inspect
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
from lightning.pytorch import Callback, Trainer

from mts_torch.errors import InputError
from mts_torch.files import destination, distinct_names, locked, replacing
from mts_torch.records.clock import to_nanoseconds
from mts_torch.records.read import read
from mts_torch.report.csv_file import write_csv
from mts_torch.runs.plant import PlantData
from mts_torch.runs.shipped import with_keys
from mts_torch.sensor.group import SensorGroup
from mts_torch.sensor.group_training import GroupTraining
from mts_torch.sensor.soft_sensor import SoftSensor
from mts_torch.simulate.site import site
from mts_torch.training.whole_table import WholeTable

OPTIONS = [name for name in inspect.signature(SoftSensor).parameters if name not in ("target", "networks", "device")]
SUMMARY = "summary.csv"


class SiteTraining(GroupTraining):
    """A `SensorGroup` from plain settings. Its sensors are left in `fitted`, and opened only by `sensor`.

    Args:
        targets: The lab quantities: a list, or a dict with each one's own options. With none, a simulated site's.
        options: Options of `SoftSensor` for all of them, such as lab_delay. A target's own count for more.
        seed: Of every sensor that is given none.
    """

    def __init__(
        self,
        targets: list[str | int] | dict[Any, dict[str, Any] | None] | None = None,
        options: dict[str, Any] | None = None,
        seed: int = 0,
    ) -> None:
        common, self.simulated = dict[str, Any](seed=seed), not targets
        if not targets:
            simulated = site()
            targets, common["lab_delay"] = list(simulated.lab), simulated.lab_delay
        named = targets.items() if isinstance(targets, dict) else [(target, None) for target in targets]
        super().__init__(SensorGroup(_sensor(str(name), common | (options or {}) | (own or {})) for name, own in named))

    def on_train_end(self) -> None:
        """No rank needs another's sensors, since their files are at hand."""

    def cause(self, error: Exception) -> str:
        """With the config's keys in place of the options of `mts fit`."""
        keys = {name: f"model.options.{name}" for name in OPTIONS}
        keys |= {"target": "model.targets", "until": "data.until"}
        return with_keys(super().cause(error), keys)

    def summary(self, files: dict[str, Path]) -> pd.DataFrame:
        """A row for each target."""
        rows: dict[str, dict[str, Any]] = {}
        for target in self.model.sensors:
            status = "fitted" if target in self.fitted else "failed" if target in self.failures else "not reached"
            rows[target] = {"status": status, "reason": str(self.failures.get(target, ""))}
            if own := self.fitted.get(target):
                rows[target] |= {"file": files[target].name, "rank": own["rank"], "results": own["results"]}
                rows[target] |= {"main_inputs": ", ".join(own["inputs"])}
                rows[target] |= {f"test_{kind}": score for kind, score in self.scores.get(target, {}).items()}
        scores = ["test_rmse", "test_mae", "test_coverage"] if self.scores else []
        columns = ["status", "file", "rank", "results", *scores, "main_inputs", "reason"]
        table = pd.DataFrame.from_dict(rows, "index").reindex(columns=columns).rename_axis("target")
        return table.astype({"rank": "Int64", "results": "Int64"})


def _sensor(target: str, options: dict[str, Any]) -> SoftSensor:
    if unknown := [key for key in options if key not in OPTIONS]:
        raise InputError(f"{target!r} has the unknown option {unknown[0]!r}. The options are {', '.join(OPTIONS)}.")
    try:
        return SoftSensor(target, **{key: value for key, value in options.items() if value is not None})
    except InputError as error:
        raise InputError(f"In the options of {target!r}: {error}") from error


class SiteData(PlantData):
    """A site's files for a `GroupTraining`. Training has what was known at `until`, and the test all that came later.

    Args:
        files: Tags and lab results, together or apart. With none, a simulated site.
        until: A time, or a share of each target's lab results. None trains on everything.
        reading: Options of `mts.read`, such as timezone and day_first.
    """

    def __init__(
        self,
        files: list[str] | str | None = None,
        until: float | str | None = None,
        reading: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(files, until=None if until == 1 else until, reading=reading)

    def attach(self, module: Any) -> None:
        if self.module is module:
            return
        if not isinstance(module, GroupTraining):
            raise InputError("SiteData is for a group of sensors. For one model, name mts_torch.runs.plant.PlantData.")
        if self.files and getattr(module, "simulated", False):
            raise InputError("Name the lab quantities with --model.targets '[A, B]'. `mts inspect` lists the channels.")
        self.module, self.record = module, self.read_files() if self.files else read(*site()[:2])

    def train_dataloader(self) -> WholeTable:
        if isinstance(self.until, int | float):
            return WholeTable(self.record, {target: self._end(target) for target in self.module.model.sensors})
        until = None if self.until is None else self._show(to_nanoseconds(self.until, self.record.zone))
        return WholeTable(self.record, until)

    def val_dataloader(self) -> Any:
        return []

    def test_dataloader(self) -> Any:
        return [] if self.until is None else WholeTable(self.record)

    def predict_dataloader(self) -> Any:
        return []

    def describe(self) -> str:
        if self.until is None:
            return "Training on everything, so nothing is left to test on."
        share = isinstance(self.until, float)
        end = f"{self.until:.0%} of each target's results were sampled" if share else self.until
        return f"Training until {end}, and testing after that."

    def _end(self, target: str) -> pd.Timestamp | None:
        """None for a target that is absent or empty, whose fit will say so."""
        if self.record.get(target) is None or not len(sampled := self.record.results(target).times):
            return None
        return self._show(self._time(self.until, sampled))


class WriteSite(Callback):
    """Saves each fitted sensor and the summary, in the folder `out` or else in `models` in the log folder.

    The file of a target that failed is left as it was.
    """

    def __init__(self, out: Path | None) -> None:
        self.out = out
        self.folder: Path | None = None

    @staticmethod
    def paths(folder: Path, module: Any) -> dict[str, Path]:
        """Each target's model file, named as by `mts fit`."""
        targets = list(module.model.sensors)
        return {target: folder / f"{name}.mts" for target, name in zip(targets, distinct_names(targets), strict=True)}

    @classmethod
    def checked_outputs(cls, folder: Path, module: Any) -> list[Path]:
        if folder.is_file():
            raise InputError(f"{folder} is a file, and a site has a model for each target. Give --out a folder.")
        return [destination(path) for path in (*cls.paths(folder, module).values(), folder / SUMMARY)]

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.fast_dev_run and not self.out:  # type: ignore[attr-defined]
            return
        self.folder = self.out or Path(trainer.log_dir or ".") / "models"
        if trainer.is_global_zero:
            paths = self.paths(self.folder, pl_module)
            paths = {target: paths[target] for target in pl_module.fitted}
            with ExitStack() as locks, replacing(*paths.values()) as drafts:
                for target, draft in zip(paths, drafts, strict=True):
                    draft.write_bytes(pl_module.fitted[target]["file"].numpy().data)
                locks.enter_context(locked(*paths.values()))  # or a running job would save the old model over the new
            self._summarise(self.folder, pl_module)

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self.folder and trainer.is_global_zero:
            self._summarise(self.folder, pl_module)

    def describe(self, module: Any) -> list[str]:
        """The summary in brief, and where the files are. Nothing, if none were written."""
        if self.folder is None:
            return []
        table = module.summary(self.paths(self.folder, module)).drop(columns=["file", "main_inputs", "reason"])
        cells = table.reset_index().astype(object).where(table.reset_index().notna(), "")
        lines = cells.to_string(index=False, float_format="{:.4g}".format).splitlines()
        if not module.finished:
            lines.append("Stopped before the last sensor. Carry on with --ckpt_path.")
        return [*lines, f"Saved {len(module.fitted)} of {len(table)} models, and {SUMMARY}, in {self.folder}"]

    def _summarise(self, folder: Path, module: Any) -> None:
        with replacing(folder / SUMMARY) as (draft,):
            write_csv(module.summary(self.paths(folder, module)), draft)
