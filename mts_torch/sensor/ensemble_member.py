"""`--model ensemble`: estimates come from an LSSVMEnsemble on lag averages."""

import torch
from torch import Tensor

from mts_torch.kernel.ensemble import LSSVMEnsemble
from mts_torch.numerics.module import Device
from mts_torch.sensor.members import LabRows, WindowMember
from mts_torch.sensor.posterior import Posterior
from mts_torch.sensor.screening import HELD_BACK


class EnsembleMember(WindowMember):
    """The ensemble has no variance, so the kernel that taught it the dynamics stays on to supply one."""

    kind = "ensemble"
    projection: Tensor

    def __init__(
        self, name: str, tags: list[int], windows: int, radial: bool, signs: list[int], device: Device = None
    ) -> None:
        super().__init__(name, tags, windows, radial, signs, device)
        self.model = LSSVMEnsemble(capacity=500, device=self.device)
        self.register_fitted("projection")

    def inputs(self, windows: Tensor) -> Tensor:
        return windows.flatten(1) @ self.projection

    def restart(self, labs: LabRows) -> None:
        """Fit afresh, since the ensemble cannot take back a result."""
        believed = labs.doubt < HELD_BACK
        self.model.fit(self.inputs(labs.windows[believed]), labs.value[believed])


class EnsemblePosterior(Posterior):
    """The kernel's posterior, with the ensemble's mean."""

    member: EnsembleMember

    def compare(self, lab: LabRows, known_count: int) -> Tensor:
        now, variance, then, variance_then = super().compare(lab, known_count).unbind()
        mean = self.forecast(lab.windows, lab.time)[0]
        # What results have taught the kernel since the sample time stands in for what they taught the ensemble.
        return torch.stack([mean, variance, mean + then - now, variance_then])

    def append(self, lab: LabRows) -> None:
        super().append(lab)
        if lab.doubt[0] < HELD_BACK:
            self.member.model.update(self.member.inputs(lab.windows), lab.value)

    def forecast(self, windows: Tensor, time: Tensor) -> Tensor:
        return self.member.model.predict(self.member.inputs(windows))

    def distribution(self, windows: Tensor, time: Tensor, shifted: Tensor) -> tuple[Tensor, Tensor]:
        return self.forecast(windows, time), super().distribution(windows, time, shifted)[1]
