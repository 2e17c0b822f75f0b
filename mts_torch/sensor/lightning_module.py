"""The LightningModule of a `SoftSensor`: the stages of its `fit`, with validation metrics."""

import zlib
from typing import Any, ClassVar

import torch
from torch import Tensor
from torchmetrics import MeanAbsoluteError, Metric

from mts_torch.errors import InputError
from mts_torch.networks.descent import MiniBatchStage
from mts_torch.networks.models import BUILT_IN
from mts_torch.sensor.backtest.comparison import compare_fitted
from mts_torch.sensor.model.member_tuning import MemberTuning
from mts_torch.sensor.serving.delivery import check_record
from mts_torch.sensor.soft_sensor import SoftSensor
from mts_torch.training.lightning_module import StagedTraining
from mts_torch.training.stages import Stage

EPOCH_ENDS = (MemberTuning, MiniBatchStage)


class RecordTraining(StagedTraining):
    """For a model whose training batch is (record, until)."""

    def setup(self, stage: str) -> None:
        if self.trainer.precision == "64-true":  # Lightning would try to convert the record
            raise InputError("A sensor chooses the precision of each of its parts. Leave out the precision 64-true.")
        super().setup(stage)

    def fingerprint(self, batch: Any) -> list[Any]:
        record, until, *_ = batch
        check_record(record)
        checksum = 0
        for name, channel in record.channels.items():
            checksum = zlib.crc32(name.encode(), checksum)
            for column in channel.times, channel.values, channel.known:
                checksum = zlib.crc32(b"" if column is None else column.tobytes(), checksum)
        return [str(until), checksum]


class SensorTraining(RecordTraining):
    """Trains a `SoftSensor` on `WholeTable(record, until)`.

    An epoch tunes a set of members, and logs their `train_loss`; the fuzzy one logs `train_rmse`, `alpha` and
    `beta` too. A network's reference and its transfer are an epoch each, of mini-batches that the ranks share, in the
    Trainer's mixed precision if it has one. Until the last epoch, the sensor is the mixture of its kernel members.

    A validation or test batch is (record, sample times). The sensor is replayed as if live, and each lab result that
    was sampled at one of those times is compared with the estimate that stood then. `coverage` is the share of them
    within its 90% interval.

    Args:
        model: The sensor to fit.
    """

    METRICS: ClassVar[dict[str, type[Metric]]] = {**StagedTraining.METRICS, "coverage": MeanAbsoluteError}

    def __init__(self, model: SoftSensor) -> None:
        super().__init__(model)

    @property
    def has_network(self) -> bool:
        return bool(self.model.networks) or self.model.model in BUILT_IN

    def train_epoch(self) -> list[Stage]:
        trained: list[Stage] = []
        while not (self.finished or (trained and isinstance(trained[-1], EPOCH_ENDS) and trained[-1].done)):
            trained += super().train_epoch()
        return list(dict.fromkeys(trained))

    @torch.inference_mode(False)  # a replay learns, and tunes by autograd
    def forward(self, x: Any) -> Any:
        return super().forward(x)

    @torch.inference_mode(False)
    def errors(self, batch: Any) -> dict[str, Tensor]:
        record, sampled = batch
        results = compare_fitted(self.fitted_model(), record)
        results = results[results.index.isin(sampled)]
        columns = results["estimate"] - results["lab"], results["lab"].between(results["lower"], results["upper"])
        errors, covered = (self.own_share(self.model.as_tensor(column)) for column in columns)
        return {"rmse": errors, "mae": errors, "coverage": covered}
