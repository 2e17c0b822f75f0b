"""Which of many tags are worth watching: at the fit, and when the sensor looks at all of them again."""

from typing import NamedTuple

import numpy as np
import torch

from mts_torch.numerics.spacing import spaced
from mts_torch.sensor.arrivals import Floats
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.inputs.offer import MOST_OFFERED
from mts_torch.sensor.labs.table import LabTable
from mts_torch.sensor.model.factor_member import FactorMember
from mts_torch.sensor.model.input_selection import newcomers, rank_tags
from mts_torch.sensor.model.nonlinear_selection import related_tags
from mts_torch.sensor.model.ridge_evidence import ridge_odds, ridge_rivals
from mts_torch.sensor.model.training_set import TrainingSet, lab_tensors
from mts_torch.sensor.model.tuning import MOST_TAGS, SMALL_POOL, affordable_tags

NEARNESS = 3.0  # log odds a window; those near the best one are the likeliest to add to it
MOST_FEATURES = 1200  # tags times lag windows, of the member that reads all tags


class Pool(NamedTuple):
    """Columns to watch.

    Attributes:
        best: The candidates of the members that select their tags.
        together: Those of the member that reads all tags, or none.
        odds: Each column's log odds of mattering on its own.
    """

    best: list[int]
    together: list[int]
    odds: Floats


def too_many_candidates(config: FittedConfig) -> bool:
    return config.pool > MOST_TAGS


def best_candidates(config: FittedConfig, labs: LabTable, device: torch.device) -> Pool:
    """The columns that are worth watching, of too many."""
    rows, candidates, pool = lab_tensors(labs, config, device), config.candidates, config.pool
    ranking, odds = rank_tags(rows, candidates, count=MOST_TAGS, pool=pool), np.zeros(len(config.tags))
    odds[candidates] = ranking.alone
    related = related_tags(rows, candidates, ranking, pool=pool) if pool > SMALL_POOL * MOST_TAGS else []
    best, spread = ranking.first(related, ranking.columns), _spread(candidates)
    together = _takes_all(config) and ridge_rivals(rows, spread, ranking.supported, pool=pool)
    return Pool(sorted(best), spread if together else [], odds)


def factor_member(data: TrainingSet, selected: list[int]) -> FactorMember | None:
    """The untuned member that reads all tags, if the others cannot afford them all and it rivals those `selected`."""
    config, offer, rows = data.config, data.config.offer, data.tensors()
    if too_many_candidates(config):  # `best_candidates` has judged, and left none spare if they count together
        scale = offer.statistics.joined(config.statistics).scale
        usable = [offer.tags[column] for column in offer.candidates if np.isfinite(scale[column])]
        tags = [config.tags.index(tag) for tag in usable] if set(usable) <= set(config.tags) else []
    else:
        tags = _spread(config.candidates)
    if len(tags) <= affordable_tags(len(rows.value)) or not _takes_all(config):
        return None
    if not (too_many_candidates(config) or ridge_rivals(rows, tags, selected if config.pool else [], pool=config.pool)):
        return None
    windows = list(range(config.basis.window_count))
    if (most := MOST_FEATURES // len(tags)) < len(windows):
        odds = ridge_odds(rows, tags)
        best = odds.index(max(odds))
        windows = sorted(sorted(windows, key=lambda window: NEARNESS * abs(window - best) - odds[window])[:most])
    member = FactorMember("all tags", sorted(tags), windows, data.device)
    member.before_tuning(rows)
    with torch.no_grad():
        member.choose_start(rows)
    return member


def telling_rivals(config: FittedConfig, labs: LabTable, inputs: int, device: torch.device) -> list[int]:
    """Of the columns after the first `inputs`, the places of those that clearly add to them."""
    return newcomers(lab_tensors(labs, config, device), inputs, most=MOST_TAGS)


def _takes_all(config: FittedConfig) -> bool:
    """Factors could not keep a gain's sign."""
    return config.model in ("auto", "lssvm") and not any(config.signs)


def _spread(columns: list[int]) -> list[int]:
    """Of too many, evenly spaced ones, which keeps the whole of a spectrum."""
    return [columns[place] for place in spaced(len(columns), MOST_OFFERED, torch.device("cpu")).tolist()]
