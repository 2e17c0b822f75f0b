"""What a healthy reference says about a lasting disagreement: has the like been seen without a fault?"""

from contextlib import suppress
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from mts_torch.errors import InputError
from mts_torch.numerics.neighbours import nearest_neighbours
from mts_torch.numerics.spacing import spaced
from mts_torch.validation.limits import mean_square
from mts_torch.validation.validator import SensorValidator

ROWS, QUERIES = 2000, 256
PARTS = 3  # of the reference, each left out whole
WINDOW_SHARE, LEAST_WINDOW = 0.04, 20
CLEAR_SPREADS, CLEAR_DRIFTS = 4.0, 2.0
AGEING_STDS, AGEING_SPREADS = 0.5, 15.0  # below both, an offset may be a plant that ages
LOOSE = 0.25  # of its standard deviation: a tag with more spread has causes of its own, which may be all that moved
RESTING_SHARE = 0.1
EDGE = 0.15  # of the reference's readings, at either end
NEIGHBOURS = 20  # more than a transient leaves on its way through
USUAL_SHARE, FAMILIAR_SHARE = 0.75, 0.25


def quick_copy(validator: SensorValidator) -> SensorValidator:
    """An unfitted validator with the same limits, fewer rows and no AANN."""
    options: dict[str, Any] = {**validator.config(), "steps": 0, "rows": ROWS, "recipe": "default"}
    return SensorValidator(**options, device=validator.device)


class HealthyBaseline:
    """A fitted validator with its reference rows, (rows, columns) in time order."""

    def __init__(self, validator: SensorValidator, reference: Tensor) -> None:
        self.validator = validator
        self.rows = reference[spaced(len(reference), ROWS, reference.device)]
        self.parts = torch.arange(len(self.rows), device=reference.device) * PARTS // len(self.rows)

    @cached_property
    def deviations(self) -> Tensor:
        """Of the reference rows. A caller that has them may set them."""
        return self.validator.check(self.rows).deviation

    @cached_property
    def clear(self) -> Tensor:
        """Each column's least error that is well beyond the lasting offsets of one part from the other parts."""
        window, drift = max(round(WINDOW_SHARE * len(self.rows)), LEAST_WINDOW), torch.zeros_like(self.validator.spread)
        for part in range(PARTS):
            with suppress(InputError):  # too few rows, or tags, without this part
                model = quick_copy(self.validator).fit(self.rows[self.parts != part])
                verdict = model.check(self.rows[self.parts == part])
                deviations = verdict.deviation.masked_fill(verdict.strange.unsqueeze(1), torch.nan)
                windows = deviations.unfold(0, min(window, len(deviations)), window // 2)
                offsets = windows.nanmedian(2).values.abs().masked_fill(windows.isnan().sum(2) > 0.75 * window, 0)
                drift = drift.maximum(offsets.amax(0).nan_to_num())
        return self.least_clear.maximum(CLEAR_DRIFTS * drift)

    @cached_property
    def least_clear(self) -> Tensor:
        """What `clear` is where the parts do not drift."""
        spread, std = self.validator.spread, self.validator.scaler.std
        ageing = (AGEING_STDS * std).minimum(AGEING_SPREADS * spread)
        # Unlike the spread, this counts the spikes that the fit set aside.
        loose = mean_square(self.deviations / std) > LOOSE**2
        return (torch.where(loose, AGEING_SPREADS, CLEAR_SPREADS) * spread).maximum(ageing)

    def skip_drift(self) -> None:
        """Take `least_clear` for `clear`, which spares a fit for each part."""
        self.clear = self.least_clear

    def rests(self, column: int) -> bool:
        """Whether the tag often repeats its value when healthy, as a set point or a valve at its stop does."""
        return bool((self._readings(column).diff() == 0).double().mean() > RESTING_SHARE)

    def overruns(self, column: int, reading: float, implied: float) -> bool:
        """Whether a reading is past the reference's range, and what the others imply is at that end of it.

        What they imply levels off there, so a colder day than any learnt looks like a small fault.
        """
        values = self._readings(column)
        least, low, high, most = values.quantile(values.new_tensor([0, EDGE, 1 - EDGE, 1])).tolist()
        return (reading < least and implied < low) or (reading > most and implied > high)

    def covers(self, x: Tensor, column: int) -> bool:
        """Whether the other tags put a fair share of the rows x at operating points that the reference holds.

        Elsewhere a nonlinearity that the model has never seen looks just like a fault.
        """
        others = self.validator.checkable.clone()
        others[column] = False
        if not others.any():
            return True
        known, asked = (
            self._standardised(rows)[:, others] for rows in (self.rows, x[spaced(len(x), QUERIES, x.device)])
        )
        count = max(NEIGHBOURS * len(known) // ROWS, 1)

        def reach(rows: Tensor, queries: Tensor) -> Tensor:
            return nearest_neighbours(rows, count, queries).distances[:, -1]

        usual = torch.cat([reach(known[self.parts != part], known[self.parts == part][::4]) for part in range(PARTS)])
        return bool(reach(known, asked).quantile(FAMILIAR_SHARE) <= usual.quantile(USUAL_SHARE))

    def _readings(self, column: int) -> Tensor:
        return self.rows[~self.rows[:, column].isnan(), column]

    def _standardised(self, x: Tensor) -> Tensor:
        return self.validator.scaler(self.validator.fill(x)).nan_to_num()
