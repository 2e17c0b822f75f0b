"""A plant's own files as a DataModule, split by time."""

from dataclasses import fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from lightning.pytorch import LightningDataModule

from mts_torch.errors import InputError
from mts_torch.fuzzy.multirate import MultiRateFuzzy
from mts_torch.records.clock import to_index, to_nanoseconds
from mts_torch.records.options import Options
from mts_torch.records.read import read
from mts_torch.records.record import Record
from mts_torch.records.table import tabulate
from mts_torch.runs.tables import input_table, target_column
from mts_torch.sensor import options
from mts_torch.sensor.arrivals import LabResult, Times, between, lab_results, sensor_times
from mts_torch.sensor.labs.standing import standing_results
from mts_torch.sensor.soft_sensor import SoftSensor
from mts_torch.sensor.tag_roles import TagRoles, assign_roles
from mts_torch.simulate.reactor import reactor
from mts_torch.simulate.turbine import TAGS, turbine
from mts_torch.training.whole_table import WholeTable
from mts_torch.validation.aann import AANN
from mts_torch.wildcards import expand_wildcards

FIRST, LAST = np.iinfo(np.int64).min, np.iinfo(np.int64).max
TURBINE_ROWS = 4000


class PlantData(LightningDataModule):
    """Tags and lab results, in the form that the module's model takes: training, then validation, then test.

    Training has what was known at `until`. Validation has the results that were sampled after that and known at
    `test_from`, and the test those sampled later still. Prediction has every row.

    Args:
        files: Tags and lab results, together or apart. With none, a simulated reactor, or turbine for an AANN.
        target: The lab quantity. It, `lab_delay` and `inputs` take the place of a soft sensor's own.
        lab_delay: From sample to result, such as 2h or 0. Needed unless the results have reported times.
        inputs: The tags to use. By default all that are not from the lab; a soft sensor chooses among them.
        lab_columns: The other columns that come from the lab, or none, where a table has a result on nearly every row.
        until: A time, or a share of the lab results (for an AANN, of the rows). None trains on everything.
        test_from: Likewise. None is halfway through the rest.
        reading: Options of `mts.read`, such as timezone and day_first.
    """

    def __init__(
        self,
        files: list[str] | str | None = None,
        target: str | int | None = None,
        lab_delay: str | int | None = None,
        inputs: list[str | int] | None = None,
        until: float | str | None = 0.6,
        test_from: float | str | None = None,
        reading: dict[str, Any] | None = None,
        lab_columns: list[str | int] | str | None = None,
    ) -> None:
        super().__init__()
        self.files, self.reading = [files] if isinstance(files, str) else list(files or ()), reading or {}
        known = [option.name for option in fields(Options) if option.name != "decisions"]
        if unknown := [key for key in self.reading if key not in known]:
            raise InputError(f"data.reading has the unknown key {unknown[0]!r}. The keys are {', '.join(known)}.")
        for name, share in ("until", until), ("test_from", test_from):
            if isinstance(share, int | float) and not 0 < share <= 1:
                raise InputError(f"data.{name} is {share}. Give a time, or a share above 0 and up to 1.")
        # YAML reads a tag such as 101 as a number.
        target, tags = None if target is None else str(target), None if inputs is None else list(map(str, inputs))
        given = {
            "target": target,
            "lab_delay": lab_delay,
            "inputs": tags,
            "lab_columns": options.lab_columns(lab_columns),
        }
        self.given: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        self.until, self.test_from = until, test_from
        self.module: Any = None

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        self.attach(self.trainer.lightning_module)

    def attach(self, module: Any) -> None:
        """Read the files, and give a soft sensor its target or an AANN its number of tags.

        Where that changes its options, the module gets a new model.
        """
        if self.module is module:
            return
        self.module, model = module, module.model
        self.record, defaults = (self.read_files(), {}) if self.files else _simulated(model)
        own = model.arguments() if isinstance(model, SoftSensor) else {}
        self.options = own | {key: value for key, value in defaults.items() if not own.get(key)} | self.given
        changed = {"sensors": len(self.tags)} if isinstance(model, AANN) else self.options if own else {}
        if (arguments := own or model.config()) | changed != arguments:
            module.model = type(model)(**arguments | changed, device=model.device)

    def read_files(self) -> Record:
        return read(*expand_wildcards(self.files), **self.reading)

    def train_dataloader(self) -> WholeTable:
        until = self.cuts[0]
        if isinstance(self.module.model, SoftSensor):
            return WholeTable(self.record, None if until == LAST else self._show(until))
        if (table := self._part(FIRST, until)) is None:
            raise InputError("No row of tags, or no lab result on one, was known by data.until. Give a later one.")
        return table

    def val_dataloader(self) -> Any:
        return self._part(*self.cuts) or []

    def test_dataloader(self) -> Any:
        return self._part(self.cuts[1], LAST) or []

    def predict_dataloader(self) -> WholeTable:
        return WholeTable(self.record if isinstance(self.module.model, SoftSensor) else self.table)

    @cached_property
    def cuts(self) -> tuple[int, int]:
        """The ends of training and of validation, on the record's clock."""
        moments = self._moments()
        until = self._time(self.until, moments)
        later = moments[moments.searchsorted(until, "right") :]
        test_from = self._time(0.5, later) if self.test_from is None else self._time(self.test_from, moments)
        if test_from < until:
            raise InputError(
                "data.test_from is before the end of training. Give a later one, or an earlier data.until."
            )
        return until, test_from

    def describe(self) -> str:
        """Where the parts begin and end."""
        until, test_from = self.cuts
        if until == LAST:
            return "Training on everything, so nothing is left to validate or test on."
        later = "" if test_from == LAST else f", validating until {self._show(test_from)} and testing after that"
        return f"Training until {self._show(until)}{later}."

    @cached_property
    def tags(self) -> list[str]:
        """The inputs of a model that takes a table."""
        model, record = self.module.model, self.record
        if isinstance(model, AANN):
            return tabulate(record, self.given.get("inputs")).sensors
        roles, named = self.roles, "inputs" in self.given
        if named and (late := [tag for tag in roles.candidates if roles.delays[tag]]):
            raise InputError(
                f"{late[0]!r} comes from the lab, and a table has no delays. Leave it out, or use a soft sensor."
            )
        timely = {tag: roles.record.channel(tag) for tag in roles.candidates if not roles.delays[tag]}
        if not timely:
            raise InputError(f"The data has no tag beside {roles.lab_tags[0]!r}. Give the file of tags too.")
        return list(timely) if named or isinstance(model, MultiRateFuzzy) else tabulate(Record(timely)).sensors

    @cached_property
    def table(self) -> pd.DataFrame:
        model = self.module.model
        record = self.record if isinstance(model, AANN) or not self.options.get("target") else self.roles.record
        return input_table(model, record, model.names or self.tags)

    @cached_property
    def roles(self) -> TagRoles:
        if not self.options.get("target"):
            raise InputError("Name the lab quantity with --data.target. `mts inspect` lists the channels.")
        config = SoftSensor(**self.options).config()
        if config["lab_delay"] is None and self.record.results(config["target"]).known is None:
            raise InputError(
                f"How long after sampling is {config['target']!r} known? A guess would flatter the scores. "
                "Give --data.lab_delay, such as 2h or 0, or add a reported-time column."
            )
        return assign_roles(config, self.record, None)

    @cached_property
    def results(self) -> list[LabResult]:
        return lab_results(self.record, self.roles.lab_tags[0], self.roles.lab_delay)

    def _moments(self) -> Times:
        """The times that shares are taken of: when each result became known, or for an AANN the rows'."""
        if isinstance(self.module.model, AANN):
            return self.table.index.asi8
        times = sensor_times(self.record, self.roles.lab_tags, self.roles.lab_tags[0])
        return np.array([r.known for r in self.results if len(times) and times[0] <= r.sampled <= times[-1]], np.int64)

    def _time(self, moment: float | str | None, moments: Times) -> int:
        if moment is None or moment == 1 or not len(moments):
            return LAST
        if isinstance(moment, int | float):
            return int(moments[int(moment * (len(moments) - 1))])
        return to_nanoseconds(moment, self.record.zone)

    def _part(self, start: int, end: int) -> WholeTable | None:
        """What was sampled after `start` and known at `end`, if there is anything."""
        model = self.module.model
        if isinstance(model, AANN):
            x = self._rows(start, end)
            return WholeTable(x) if len(x) else None
        results = [r for r in standing_results([r for r in self.results if r.known <= end]) if r.sampled > start]
        if isinstance(model, SoftSensor):
            sampled = to_index(np.array([result.sampled for result in results], np.int64), self.record.zone)
            return WholeTable(_sampled_by(self.record, end), sampled) if results else None
        x = self._rows(start, end)
        y = target_column(x.index.asi8, results)
        return None if np.isnan(y).all() else WholeTable(x, y)

    def _rows(self, start: int, end: int) -> pd.DataFrame:
        return self.table.iloc[slice(*self.table.index.asi8.searchsorted([start, end], "right"))]

    def _show(self, time: int) -> pd.Timestamp:
        return to_index(np.array([time], np.int64), self.record.zone)[0]


def _sampled_by(record: Record, end: int) -> Record:
    """The record cut short, to spare a replay the rest."""
    channels = {name: own.take(between(own.times, None, end)) for name, own in record.channels.items()}  # type: ignore[arg-type]
    return replace(record, channels=channels)


def _simulated(model: Any) -> tuple[Record, dict[str, Any]]:
    """A record that suits the model, with its target and delay."""
    if isinstance(model, AANN):
        clock = pd.date_range("2024-01-01", periods=TURBINE_ROWS, freq="1min", name="time")
        return read(pd.DataFrame(turbine(rows=TURBINE_ROWS).x, clock, list(TAGS))), {}
    plant = reactor()
    return read(plant.sensors, plant.lab), {"target": plant.target, "lab_delay": plant.lab_delay}
