"""The stored lab results as the members see them."""

from typing import NamedTuple

import torch

from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.labs.store import LabStore
from mts_torch.sensor.labs.table import LabTable
from mts_torch.sensor.model.ensemble_member import EnsembleMember, EnsemblePosterior
from mts_torch.sensor.model.members import LabTensors, Member
from mts_torch.sensor.model.posterior import Posterior


class TrainingSet(NamedTuple):
    config: FittedConfig
    labs: LabStore
    device: torch.device

    def tensors(self) -> LabTensors:
        return lab_tensors(self.labs.table, self.config, self.device)

    def posterior(self, member: Member) -> Posterior:
        return condition(member, self.tensors())

    def as_tensor(self, values: object) -> torch.Tensor:
        return torch.as_tensor(values, dtype=torch.float64, device=self.device).contiguous()


@torch.no_grad()
def condition(member: Member, labs: LabTensors) -> Posterior:
    return (EnsemblePosterior if isinstance(member, EnsembleMember) else Posterior)(member, labs)


def lab_tensors(labs: LabTable, config: FittedConfig, device: torch.device) -> LabTensors:
    time = (labs.sampled - config.composite // 2 - config.basis.origin) / config.interval  # drift counts at mid-period
    arrays = (labs.lag_features, time, labs.shift_variance, labs.value, labs.outlier_variance)
    return LabTensors(*(torch.as_tensor(array, device=device) for array in (*arrays, labs.missing_input_variance)))
