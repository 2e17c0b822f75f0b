"""Sensor validation: which tag is wrong, and what it should read."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from mts_torch.cleaning.mixture import Mixture
from mts_torch.errors import InputError
from mts_torch.numerics.checks import (
    as_rows,
    as_table,
    check_choice,
    check_count,
    check_no_infinity,
    check_positive,
    check_seed,
    column_names,
)
from mts_torch.numerics.chunks import chunk_rows, spans
from mts_torch.numerics.derivatives import needs_derivative, not_differentiable
from mts_torch.numerics.jobs import job
from mts_torch.numerics.module import Device, FittedModule
from mts_torch.numerics.precision import precise
from mts_torch.numerics.scaling import Scaler
from mts_torch.numerics.spacing import spaced
from mts_torch.numerics.unmapped import unmapped
from mts_torch.validation.blame import blame
from mts_torch.validation.isolation import NEWTON_STEPS, Regions, by_count, fault_odds, reconstruct
from mts_torch.validation.limits import HeldOut, calibrate
from mts_torch.validation.nonlinear_residual import NonlinearResidual
from mts_torch.validation.regions import (
    FOLDS,
    fit_regions,
    folds,
    pooled,
    unwhitened,
    without_extremes,
    without_gross_errors,
)

LEAST_TAGS, LEAST_ROWS = 3, 40
FARTHEST = 1e6  # standard deviations; squares beyond this would drown the other tags in rounding
TRUSTED = 3.5
BLOCK_VALUES = 2**18
RUN_ROWS, RUN_SHARE = 25, 0.2  # flags this dense are a lasting fault, which a refit must not learn

RECIPES: dict[str, Callable[[Tensor, int, torch.Generator], Mixture]] = {"default": fit_regions, "paper": unwhitened}


class Verdict(NamedTuple):
    """What `check` found. All but `strange` are shaped like x.

    Attributes:
        faulty: Whether each reading is blamed.
        corrected: x, with each blamed reading replaced by what the sound ones imply. Gaps stay gaps.
        size: The reading less its correction; 0 unless faulty.
        deviation: Every reading less what the row's other sound readings imply. NaN where it was not used.
        log_odds: Of a fault on this tag alone, less the limit: a row is flagged only if one is positive.
        strange: For each row, whether it is unlike the training rows even when corrected: the plant has changed, or
            too many tags are wrong. Its blame is then doubtful.
    """

    faulty: Tensor
    corrected: Tensor
    size: Tensor
    deviation: Tensor
    log_odds: Tensor
    strange: Tensor

    def of_columns(self, columns: list[int] | slice) -> "Verdict":
        return Verdict._make([*(part[..., columns] for part in self[:-1]), self.strange])


def blank_verdict(x: Tensor) -> Verdict:
    """The verdict that nothing is known of x, (rows, columns)."""
    sound, unknown = torch.zeros_like(x, dtype=torch.bool), torch.full_like(x, torch.nan)
    x = x.clone(memory_format=torch.contiguous_format)
    return Verdict(sound, x, torch.zeros_like(x), unknown, torch.full_like(x, -torch.inf), sound[:, 0].clone())


class SensorValidator(FittedModule):
    """Checks each tag against the others, one row at a time.

    An AANN, trained on a selected few of the rows, straightens the relations between tags. What is left is whitened
    region by region. A few Gauss-Newton steps then find the tag whose removal best explains an odd row.

    Args:
        false_alarms: The most that the limit flags of held-out healthy rows, as a share.
        most_faults: In one row.
        steps: Of the AANN's training. With 0 there is no AANN, no gradient is taken and Lightning is not imported.
        regions: The most operating regions. With 1, and no steps, the model is linear.
        rows: The most training rows used, evenly spaced; this bounds the work of `fit`.
        recipe: "paper" selects and trains as published, and leaves the AANN's residual unwhitened.
        seed: Of the first weights and regions.
        device: Where to compute.

    Attributes:
        checkable: For each column, whether the others say enough about it. The rest are never blamed.
        spread: Each column's RMS `deviation` on held-out rows, in its units. A row shows faults of a few times this.
        names: The columns of x if it was a DataFrame; later ones are then read by name.
    """

    used: Tensor
    history: Tensor
    log_heights: Tensor
    means: Tensor
    precisions: Tensor
    limits: Tensor
    spread: Tensor
    checkable: Tensor

    def __init__(
        self,
        *,
        false_alarms: float = 0.03,
        most_faults: int = 3,
        steps: int | None = None,
        regions: int = 5,
        rows: int = 6000,
        recipe: str = "default",
        seed: int = 0,
        device: Device = None,
    ) -> None:
        super().__init__(device)
        self.false_alarms = check_positive("false_alarms", false_alarms)
        if false_alarms > 0.25:
            raise InputError(f"false_alarms is {false_alarms:g}. Give a share of at most 0.25, such as 0.01 for 1%.")
        self.most_faults, self.regions = check_count("most_faults", most_faults), check_count("regions", regions)
        self.steps = None if steps is None else check_count("steps", steps, 0)
        self.rows = check_count("rows", rows, LEAST_ROWS)
        self.recipe, self.seed = check_choice("recipe", recipe, RECIPES), check_seed(seed)
        if recipe == "paper" and steps == 0:
            raise InputError("The paper's recipe needs its AANN. Give steps above 0, or use the default recipe.")
        self.names: list[str] | None = None
        self.scaler, self.bends = Scaler(device), NonlinearResidual(device)
        self.register_fitted("history", *Regions._fields, "limits", "spread")
        self.register_fitted("used", dtype=torch.long)
        self.register_fitted("checkable", dtype=torch.bool)

    @not_differentiable
    @job
    @torch.inference_mode(False)
    @torch.no_grad()
    def fit(self, x: Any) -> Self:
        """Learn from rows that are mostly healthy, (rows, columns) in time order, with NaN for gaps."""
        names, x = column_names(x), as_table(self, x)
        x = without_extremes(x[_informative(x, self.rows)])
        scaler = Scaler(self.device).fit(x)
        used = ((scaler.std > 0) & ((~x.isnan()).sum(0) >= LEAST_ROWS // 2)).nonzero()[:, 0]
        if len(used) < LEAST_TAGS:
            raise InputError(
                f"Too few tags: {x.shape[1]} given, {len(used)} moving and sampled often enough. "
                f"Give at least {LEAST_TAGS} related ones: with fewer, nothing says which of them is wrong."
            )
        z, completed = without_gross_errors(scaler(x)[:, used])
        residual, seen = NonlinearResidual(self.device), used[:0]
        if self.steps != 0:
            seen = residual.fit(completed, self.steps, self.recipe, self.seed)
        self.names, self.scaler, self.used, self.bends = names, scaler, used, residual
        self._learn(z, completed, seen)
        return self

    @job
    def check(self, x: Any) -> Verdict:
        """Judge x, (..., columns) with NaN for gaps. Each row's verdict rests on that row alone.

        The numbers are differentiable in x, wherever a small change leaves the blame as it is.
        """
        return Verdict(*unmapped(self._checked, as_rows(self, x, self.spread, self.names))).of_columns(self._order(x))

    forward = check

    @job
    def fill(self, x: Any) -> Tensor:
        """x, (..., columns), with each gap set to what the row's readings imply: blank a tag to see its value.

        Differentiable in x.
        """
        return unmapped(self._filled, as_rows(self, x, self.spread, self.names))[0][..., self._order(x)]

    @not_differentiable
    @precise
    @torch.inference_mode(False)
    @torch.no_grad()
    def update(self, x: Any) -> Verdict:
        """Check the next rows, (rows, columns) in time order, and then learn from them, so as to follow drift.

        A tag is left out for as long as its flags are dense, so a lasting fault is not absorbed. The regions and
        limits are fitted again; the AANN stays.
        """
        order, x = self._order(x), as_rows(self, x, self.spread, self.names)
        verdict = self.check(as_table(self, x))
        new = self._standardised(x.masked_fill(_runs(verdict.faulty), torch.nan))
        new = new[(~new.isnan()).sum(1) >= 2]
        new = new[spaced(len(new), self.rows // 2, self.device)]
        z = torch.cat([self.history[spaced(len(self.history), self.rows - len(new), self.device)], new])
        self._learn(*without_gross_errors(without_extremes(z)), self.used[:0])
        return verdict.of_columns(order)

    @not_differentiable
    @job
    def follow(self, x: Any, every: int) -> Verdict:
        """Check x, (rows, columns) in time order, with a refit after `every` rows. Causal; the model stays as it is."""
        order, x = self._order(x), as_table(self, as_rows(self, x, self.spread, self.names))
        follower, blocks = copy.deepcopy(self), x.split(check_count("every", every))
        verdicts = [*map(follower.update, blocks[:-1]), follower.check(blocks[-1])]
        return Verdict(*map(torch.cat, zip(*verdicts, strict=True))).of_columns(order)

    def get_extra_state(self) -> dict[str, Any]:
        return {"names": self.names}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.names = state["names"]

    @property
    def _regions(self) -> Regions:
        return Regions(self.log_heights, self.means, self.precisions)

    @property
    def _block_rows(self) -> int:
        return chunk_rows(BLOCK_VALUES, self.means.numel(), self.device, 256)

    def _standardised(self, x: Tensor) -> Tensor:
        return self.scaler(x)[:, self.used].clamp_(-FARTHEST, FARTHEST)

    def _trusted(self, x: Tensor) -> Tensor:
        """Standardised. A tag that cannot be checked is ignored when far out, or others would get its blame."""
        z = self._standardised(x)
        return z.masked_fill_(~self.checkable[self.used] & (z.abs() > TRUSTED), torch.nan)

    def _order(self, x: Any) -> list[int] | slice:
        """The fitted columns in the order that a DataFrame has them."""
        given, names = column_names(x), self.names
        return slice(None) if given is None or names is None else [names.index(n) for n in given if n in names]

    def _learn(self, z: Tensor, completed: Tensor, seen: Tensor) -> None:
        """Fit regions without each fold in turn, take the limits from that fold, and pool the fits."""
        generator, fold = torch.Generator("cpu").manual_seed(self.seed), folds(len(z), self.device)
        straight = z - self.bends(completed)
        mixtures = [RECIPES[self.recipe](straight[fold != own], self.regions, generator) for own in range(FOLDS)]
        held_out = HeldOut([pooled([own]) for own in mixtures], self.bends.straightener, z, fold, seen)
        found, std = calibrate(held_out, self.false_alarms), self.scaler.std
        self.log_heights, self.means, self.precisions = pooled(mixtures)
        self.spread = torch.full_like(std, torch.nan).index_put((self.used,), found.spread * std[self.used])
        self.checkable = torch.zeros_like(std, dtype=torch.bool).index_put((self.used,), found.checkable)
        self.limits, self.history = found.limits, z

    def _checked(self, x: Tensor) -> tuple[Tensor, ...]:
        table = x.reshape(-1, x.shape[-1])
        check_no_infinity(table, "x")
        verdict = blank_verdict(table)
        with nullcontext() if needs_derivative(table) else torch.inference_mode():  # which saves a sixth of the time
            for span in spans(len(table), self._block_rows) if len(table) else ():
                self._judge(table[span], Verdict._make(part[span] for part in verdict))
        return tuple(part.view(x.shape[:-1] + part.shape[1:]) for part in verdict)

    def _filled(self, x: Tensor) -> tuple[Tensor]:
        table = x.reshape(-1, x.shape[-1])
        check_no_infinity(table, "x")
        filled, regions, straighten = table.new_empty(table.shape), self._regions, self.bends.straightener
        for span in spans(len(table), self._block_rows):
            block = table[span]
            z = self._trusted(block)
            reconstructed = torch.empty_like(z)
            for rows, free in by_count(z.isnan()):
                reconstructed[rows], _ = reconstruct(regions, straighten, z[rows].nan_to_num(), free, NEWTON_STEPS + 1)
            implied = self.scaler.inverse(torch.zeros_like(block).index_copy(1, self.used, reconstructed))
            filled[span] = implied.where(block.isnan(), block)
        return (filled.view(x.shape),)

    def _judge(self, block: Tensor, verdict: Verdict) -> None:
        """Fill in the blank verdict on a block of rows."""
        used, (limit, suspect, least_density) = self.used, self.limits
        x, mean, std = block[:, used], self.scaler.mean[used], self.scaler.std[used]
        odds_of = partial(fault_odds, self._regions, self.bends.straightener, self.checkable[used])
        z = self._trusted(block)
        found = blame(odds_of, z, limit, suspect, self.most_faults)
        blamed, sound = found.faulty.sum(1), (~(found.faulty | z.isnan())).sum(1)
        verdict.strange[:] = (found.after.log_density < least_density * sound) & (sound > 0)
        # If blaming a third of the tags leaves the row strange, it is the plant that has moved.
        moved = (verdict.strange & (blamed > 1) & (2 * blamed >= sound)).unsqueeze(1)
        faulty = found.faulty & ~moved
        corrected = torch.where(faulty, found.reconstructed * std + mean, x)
        deviations = torch.where(moved, found.before.deviations, found.after.deviations) * std
        verdict.faulty[:, used], verdict.corrected[:, used] = faulty, corrected
        sizes = x - corrected
        verdict.size[:, used], verdict.deviation[:, used] = sizes.where(faulty, 0), sizes.where(faulty, deviations)
        verdict.log_odds[:, used] = found.before.log_odds - limit


def _informative(x: Tensor, most: int) -> Tensor:
    """Evenly spaced rows among those that have two readings to relate."""
    blocks = x.split(chunk_rows(BLOCK_VALUES, x.shape[1], x.device))
    rows = torch.cat([(~block.isnan()).sum(1) >= min(2, x.shape[1]) for block in blocks]).nonzero()[:, 0]
    if len(rows) < LEAST_ROWS:
        raise InputError(f"Only {len(rows)} rows have readings to compare. Give at least {LEAST_ROWS} healthy ones.")
    return rows[spaced(len(rows), most, x.device)]


def _runs(faulty: Tensor) -> Tensor:
    """The readings in or beside a stretch of dense flags."""
    flags, pool = faulty.T.double(), torch.nn.functional
    dense = pool.avg_pool1d(flags, RUN_ROWS, 1, RUN_ROWS // 2, count_include_pad=False) > RUN_SHARE
    return pool.max_pool1d(dense.double(), 2 * RUN_ROWS + 1, 1, RUN_ROWS).T > 0
