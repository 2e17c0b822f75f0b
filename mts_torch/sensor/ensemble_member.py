"""`--model ensemble`: estimates come from an LSSVMEnsemble on lag averages."""

import torch
from torch import Tensor

from mts_torch.numerics.module import Device
from mts_torch.sensor.members import LabRows, WindowMember
from mts_torch.sensor.posterior import Counts, Posterior, Preview
from mts_torch.sensor.screening import HELD_BACK


class EnsembleMember(WindowMember):
    """The ensemble has no variance, so the kernel that taught it the dynamics stays on to supply one."""

    kind = "ensemble"
    projection: Tensor

    def __init__(
        self, name: str, tags: list[int], windows: int, radial: bool, signs: list[int], device: Device = None
    ) -> None:
        from mts_torch.kernel.ensemble import LSSVMEnsemble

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
    """The kernel's posterior, with the ensemble's mean. That knows no earlier state, so takes one result at a time."""

    member: EnsembleMember

    @torch.no_grad()
    def preview(self, labs: LabRows) -> Preview:
        return super().preview(labs)._replace(estimate=self.forecast(labs.windows, labs.time))

    def append(self, preview: Preview, learnt: Tensor, labs: LabRows, factor: Tensor, whitened: Tensor) -> None:
        super().append(preview, learnt, labs, factor, whitened)
        if labs.doubt[0] < HELD_BACK:
            self.member.model.update(self.member.inputs(labs.windows), labs.value)

    def forecast(self, windows: Tensor, time: Tensor, counts: Counts = None) -> Tensor:
        return self.member.model.predict(self.member.inputs(windows))

    def foresee(self, windows: Tensor, time: Tensor, shifted: Tensor, counts: Counts = None) -> tuple[Tensor, Tensor]:
        return self.forecast(windows, time), super().foresee(windows, time, shifted, counts)[1]

    def distribution(self, windows: Tensor, time: Tensor, shifted: Tensor) -> tuple[Tensor, Tensor]:
        return self.forecast(windows, time), super().distribution(windows, time, shifted)[1]
