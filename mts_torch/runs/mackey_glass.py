"""The paper's experiment as a DataModule."""

import torch
from lightning.pytorch import LightningDataModule

from mts_torch.simulate.mackey_glass import mackey_glass
from mts_torch.training.whole_table import WholeTable


class MackeyGlassData(LightningDataModule):
    """Mackey-Glass with two slow inputs. Test rows follow the training rows, and validation rows follow those.

    Args:
        ratio: Fast rows per sample of the slow inputs.
        rows: Rows in each of the three parts.
        noise: The standard deviation of the noise on each measurement.
        seed: Seeds the noise.
    """

    def __init__(self, ratio: int = 2, rows: int = 500, noise: float = 0.0, seed: int = 0) -> None:
        super().__init__()
        self.rows = rows
        self.data = mackey_glass(ratio=ratio, rows=rows, noise=noise, seed=seed)
        self.later = mackey_glass(ratio=ratio, rows=2 * rows, noise=noise, seed=seed)

    def train_dataloader(self) -> WholeTable:
        return _loader(self.data.x, self.data.y)

    def val_dataloader(self) -> WholeTable:
        return _loader(self.later.x_test[: self.rows], self.later.y_test[: self.rows])

    def test_dataloader(self) -> WholeTable:
        return _loader(self.data.x_test, self.data.y_test)

    def predict_dataloader(self) -> WholeTable:
        return self.test_dataloader()


def _loader(*tables: object) -> WholeTable:
    return WholeTable(*map(torch.from_numpy, tables))
