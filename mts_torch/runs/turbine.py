"""The gas turbine stand-in as a DataModule."""

import pandas as pd
import torch
from lightning.pytorch import LightningDataModule

from mts_torch.numerics.checks import check_count
from mts_torch.selection.selector import SampleSelector
from mts_torch.simulate.turbine import TAGS, turbine
from mts_torch.training.whole_table import WholeTable


class TurbineData(LightningDataModule):
    """Trains on the rows selected from one record. Validates and tests on the steady rows of the next two.

    Args:
        share: Of the record's rows, how many to select.
        rows: In each record.
        recipe: The selector's; "paper" adds synthetic rows.
        seed: Of the first record.
    """

    def __init__(self, share: float = 0.1, rows: int = 14_385, recipe: str = "default", seed: int = 0) -> None:
        super().__init__()
        first, *later = (turbine(check_count("seed", seed, 0) + step, check_count("rows", rows)) for step in range(3))
        self.selection = SampleSelector(share, recipe=recipe, seed=seed).select(first.x)
        self.validation, self.test = (torch.from_numpy(record.x[~record.transient]) for record in later)

    def train_dataloader(self) -> WholeTable:
        return WholeTable(self.selection.rows)

    def val_dataloader(self) -> WholeTable:
        return WholeTable(self.validation)

    def test_dataloader(self) -> WholeTable:
        return WholeTable(self.test)

    def predict_dataloader(self) -> WholeTable:
        return WholeTable(pd.DataFrame(self.test.numpy(), columns=list(TAGS)))
