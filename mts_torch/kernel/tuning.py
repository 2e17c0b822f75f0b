"""Kernel parameters learned under Lightning."""

from collections.abc import Sequence

from lightning.pytorch import LightningModule
from torch import Tensor, nn

from mts_torch.training.lbfgs import minimise
from mts_torch.training.trainer import run_quietly


class KernelTuning(LightningModule):
    """Minimises each objective by L-BFGS. Batch i holds the arguments of objective i.

    Args:
        objectives: Modules whose `forward` gives a scalar loss.
        steps: The most L-BFGS steps for each.
        tolerance: The gain in loss below which it stops.
    """

    def __init__(self, objectives: Sequence[nn.Module], *, steps: int, tolerance: float) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.objectives = nn.ModuleList(objectives)
        self.steps, self.tolerance = steps, tolerance
        self.converged: list[bool] = []

    def training_step(self, batch: Sequence[Tensor], batch_idx: int) -> None:
        objective = self.objectives[batch_idx]
        self.converged.append(
            minimise(lambda: objective(*batch), objective.parameters(), steps=self.steps, tolerance=self.tolerance)
        )

    def configure_optimizers(self) -> None:
        """`minimise` keeps no state between batches."""


def tune(
    objectives: Sequence[nn.Module], batches: Sequence[Sequence[Tensor]], *, steps: int, tolerance: float
) -> list[bool]:
    """Tune the objectives in place, and say which converged."""
    module = KernelTuning(objectives, steps=steps, tolerance=tolerance)
    # An iterator, because Lightning reads a list as several loaders.
    run_quietly(module, iter(batches), device=batches[0][0].device, epochs=1)
    return module.converged
