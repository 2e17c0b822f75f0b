"""The paper's experiment as a DataModule."""

from functools import cached_property
from typing import Any

from lightning.pytorch import LightningDataModule

from mts_torch.simulate.mackey_glass import MackeyGlass, mackey_glass
from mts_torch.training.whole_table import WholeTable

VALIDATION_ROWS = 2000


class MackeyGlassData(LightningDataModule):
    """Mackey-Glass with two slow inputs. Test rows follow the training rows, and validation rows follow those.

    Of a longer table, only the last 2,000 of the following rows validate, and the others test.

    Args:
        ratio: Fast rows per sample of the slow inputs.
        rows: Rows in each of the three parts.
        noise: The standard deviation of the noise on each measurement.
        seed: Seeds the noise.
    """

    def __init__(self, ratio: int = 2, rows: int = 500, noise: float = 0.0, seed: int = 0) -> None:
        super().__init__()
        self.rows = rows
        self.options: dict[str, Any] = {"ratio": ratio, "noise": noise, "seed": seed}
        mackey_glass(rows=min(rows, 1), **self.options)  # checks the options; the ranks simulate side by side, later

    @cached_property
    def data(self) -> MackeyGlass:
        return mackey_glass(rows=self.rows, **self.options)

    @property
    def long(self) -> bool:
        return self.rows > 2 * VALIDATION_ROWS

    def train_dataloader(self) -> WholeTable:
        return WholeTable(self.data.x, self.data.y)

    def val_dataloader(self) -> WholeTable:
        if self.long:
            return _later_rows(self.data, slice(-VALIDATION_ROWS, None))
        return _later_rows(mackey_glass(rows=2 * self.rows, **self.options), slice(self.rows))

    def test_dataloader(self) -> WholeTable:
        return _later_rows(self.data, slice(-VALIDATION_ROWS if self.long else None))

    def predict_dataloader(self) -> WholeTable:
        return self.test_dataloader()


def _later_rows(data: MackeyGlass, rows: slice) -> WholeTable:
    return WholeTable(data.x_test[rows], data.y_test[rows])
