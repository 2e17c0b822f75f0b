"""The LightningModule behind both `MultiRateFuzzy.fit` and `mts lightning`."""

from collections.abc import Iterator
from typing import Any

from lightning.pytorch import LightningModule

from mts_torch.fuzzy.multirate import MultiRateFuzzy
from mts_torch.fuzzy.stages import Stage

STEPS_PER_EPOCH = 10


class FuzzyTraining(LightningModule):
    """Trains a `MultiRateFuzzy` stage by stage, and stops the Trainer after the last."""

    def __init__(self, model: MultiRateFuzzy, stages: Iterator[Stage]) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model, self.stages = model, stages
        self.stage = next(stages, None)

    def configure_optimizers(self) -> Any:
        return self.stage.optimizer

    def training_step(self, batch):
        stage = self.stage
        for _ in range(STEPS_PER_EPOCH):
            stage.advance(self.optimizers().step)
            if stage.done:
                self.stage = next(self.stages, None)
                if self.stage is None:
                    self.trainer.should_stop = True
                else:
                    self.trainer.optimizers = [self.stage.optimizer]
                break
