"""An AANN by mini-batches."""

from typing import Any

from torch import Tensor

from mts_torch.training.network_training import NetworkTraining
from mts_torch.validation.aann import AANN


class AANNBatchTraining(NetworkTraining):
    """Trains an `AANN` on batches of x, or of (corrupted x, x), with errors in each tag's standard deviations.

    A fit first takes the scaling and the recipe's starting weights from the training set.

    Args:
        network: The network to train.
    """

    network: AANN

    def __init__(self, network: AANN, **options: Any) -> None:
        super().__init__(network, **options)

    def setup(self, stage: str) -> None:
        if stage == "fit":
            _, rows = self.training_table()
            self.network.restart(self.network.training_set(rows)[0])

    def compare(self, x: Any, y: Tensor) -> tuple[Tensor, Tensor]:
        prediction, y = super().compare(x, y)
        return self.network.scaler(prediction), self.network.scaler(y)
