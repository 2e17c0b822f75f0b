"""Which of many tags are worth watching: at the fit, and when the sensor looks at all of them again."""

import numpy as np
import torch

from mts_torch.sensor.arrivals import Floats
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.labs.table import LabTable
from mts_torch.sensor.model.input_selection import newcomers, rank_tags
from mts_torch.sensor.model.training_set import lab_tensors
from mts_torch.sensor.model.tuning import MOST_TAGS


def too_many_candidates(config: FittedConfig) -> bool:
    return config.pool > MOST_TAGS


def best_candidates(config: FittedConfig, labs: LabTable, device: torch.device) -> tuple[list[int], Floats]:
    """The columns that are worth watching, of too many; and each column's log odds of mattering on its own."""
    ranking = rank_tags(lab_tensors(labs, config, device), config.candidates, count=MOST_TAGS, pool=config.pool)
    odds = np.zeros(len(config.tags))
    odds[config.candidates] = ranking.alone
    return sorted(ranking.columns), odds


def telling_rivals(config: FittedConfig, labs: LabTable, inputs: int, device: torch.device) -> list[int]:
    """Of the columns after the first `inputs`, the places of those that clearly add to them."""
    return newcomers(lab_tensors(labs, config, device), inputs, most=MOST_TAGS)
