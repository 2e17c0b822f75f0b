"""The LightningModule of a `SensorGroup`: its sensors are dealt out to the ranks."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypedDict

import torch
from torch import Tensor

from mts_torch.errors import InputError
from mts_torch.records.record import Record
from mts_torch.sensor.backtest.comparison import compare_fitted
from mts_torch.sensor.group import SensorGroup, cause_of, raise_all_failed
from mts_torch.sensor.group_fit import GroupFit, deal, network_count, rough_cost
from mts_torch.sensor.lightning_module import RecordTraining
from mts_torch.sensor.side_by_side import Outcome, Workers
from mts_torch.sensor.soft_sensor import SoftSensor
from mts_torch.storage.model_file import load, to_bytes
from mts_torch.training.stages import Plan


class Fitted(TypedDict):
    """A sensor as the ranks exchange it and a checkpoint keeps it.

    Attributes:
        file: The bytes of its model file.
        rank: The one that fitted it.
        results, inputs: How many lab results it has, and its main tags.
    """

    file: Tensor
    rank: int
    results: int
    inputs: list[str]


class GroupTraining(RecordTraining):
    """Trains a `SensorGroup` on `WholeTable(record, until)`, on the Trainer's device.

    In an epoch each rank fits a wave of sensors by itself, and then the ranks exchange the finished ones. So a
    checkpoint holds whole sensors, and a resumed run fits the rest, and tries again those that failed. A failure is
    raised only if no sensor was fitted, and then on every rank.

    A test batch is the record. Each sensor is replayed from the end of its training, on one of the ranks.

    Args:
        model: The group. When a fit ends it has the sensors of all ranks, on every rank.

    Attributes:
        fitted: The finished sensors of all ranks, by target.
        failures: Why each of the others failed.
        scores: After a test, `rmse`, `mae` and `coverage` by target, for those that had later results.
    """

    def __init__(self, model: SensorGroup) -> None:
        super().__init__(model)
        self.fitted: dict[str, Fitted] = {}
        self.failures: dict[str, InputError] = {}
        self.scores: dict[str, dict[str, float]] = {}
        self._opened: dict[str, SoftSensor] = {}

    @property
    def has_network(self) -> bool:
        return any(map(network_count, self.model.sensors.values()))

    def plan(self, batch: Any) -> Plan[None]:
        record, until, *options = batch
        if self.trainer.ckpt_path is None:
            self.fitted = {}
        self.failures, self.scores, self._opened = {}, {}, {}
        fits = self.model.fits(record, until, **dict(*options), device=self.device)
        if left := {target: fit for target, fit in fits.items() if target not in self.fitted}:
            yield GroupFit(left, self._exchange, self.ranks)
        if not self.fitted:
            raise_all_failed(self.failures)

    def on_train_end(self) -> None:
        self.model.sensors = self.model.sensors | {target: self.sensor(target) for target in self.fitted}

    def sensor(self, target: str) -> SoftSensor:
        """A fitted one. That of another rank, or of a checkpoint, is opened from its file."""
        if target not in self._opened:
            with TemporaryDirectory() as folder:
                (path := Path(folder, "sensor.mts")).write_bytes(self.fitted[target]["file"].numpy().data)
                self._opened[target] = load(path, networks=self.model.sensors[target].networks, device=self.device)
        return self._opened[target]

    def cause(self, error: Exception) -> str:
        """What to tell of a sensor's failure."""
        return cause_of(error)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["stages"], checkpoint["sensors"] = [], self.fitted

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if not checkpoint.get("sensors", {"": None}).keys() <= self.model.sensors.keys():
            raise InputError("The checkpoint is not from a run of these targets. Check its path.")
        super().on_load_checkpoint(checkpoint)
        self.fitted, self._opened = checkpoint["sensors"], {}

    def fitted_model(self) -> Any:
        raise InputError("A group is only fitted and tested here. Run its model files with `mts predict`.")

    def validation_step(self, batch: Any) -> None:
        self.fitted_model()

    @torch.inference_mode(False)  # a replay learns, and tunes by autograd
    def test_step(self, batch: Any) -> None:
        record, ranks = batch[0], self.ranks
        costs = {target: rough_cost(self.model.sensors[target], record) for target in self.fitted}
        own = deal(costs, ranks.count)[ranks.rank]
        with self._without_autocast():
            found = dict(zip(own, Workers().map(lambda target: self._scored(target, record), own), strict=True))
        self.scores = {target: scores for target, scores in self._gathered(found).items() if scores}
        named = {f"test_{kind}/{target}": v for target, scores in self.scores.items() for kind, v in scores.items()}
        self.log_dict(named, batch_size=1, sync_dist=True)

    def _scored(self, target: str, record: Record) -> dict[str, float]:
        results = compare_fitted(self.sensor(target), record)
        errors = results["estimate"] - results["lab"]
        covered = results["lab"].between(results["lower"], results["upper"])
        scores = {"rmse": errors.pow(2).mean() ** 0.5, "mae": errors.abs().mean(), "coverage": covered.mean()}
        return {kind: float(score) for kind, score in scores.items() if len(results)}

    def _exchange(self, outcomes: dict[str, Outcome]) -> None:
        files: dict[str, Tensor] = {}

        def pack(target: str) -> tuple[int, int, int, list[str]]:
            if isinstance(sensor := outcomes[target], Exception):
                raise sensor
            self._opened[target], snapshot = sensor, sensor.snapshot()
            files[target] = torch.frombuffer(bytearray(to_bytes(sensor)), dtype=torch.uint8)
            return len(files[target]), self.global_rank, len(snapshot.labs), snapshot.main_inputs

        packed = dict(zip(outcomes, Workers().map(pack, outcomes), strict=True))
        for target, (size, rank, results, inputs) in self._gathered(packed).items():
            file = files[target] if rank == self.global_rank else torch.empty(size, dtype=torch.uint8)
            if self.trainer.world_size > 1:  # pickled with the rest, the files would take thirty times as long
                torch.distributed.broadcast(file := file.to(self.device), rank)
            self.fitted[target] = Fitted(file=file.cpu(), rank=rank, results=results, inputs=inputs)

    def _gathered(self, own: Mapping[str, Any]) -> dict[str, Any]:
        """The results of all ranks, in the group's order. Errors travel as text, and go to `failures`."""
        sent = {
            target: self.cause(result) if isinstance(result, Exception) else result for target, result in own.items()
        }
        parts = [sent] * self.trainer.world_size
        if len(parts) > 1:
            torch.distributed.all_gather_object(parts, sent)
        every = {target: part[target] for target in self.model.sensors for part in parts if target in part}
        self.failures |= {target: InputError(cause) for target, cause in every.items() if isinstance(cause, str)}
        return {target: result for target, result in every.items() if not isinstance(result, str)}
