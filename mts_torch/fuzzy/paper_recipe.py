"""The method as Liu, Han & Yang (2023) publish it, repaired only where it cannot run. The manual lists where."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from mts_torch.errors import InputError
from mts_torch.fuzzy.descent import BATCH_ROWS, DescentStage, TransferPrior
from mts_torch.fuzzy.fitted import AnchorSource, Fitted, by_cases, revised
from mts_torch.fuzzy.least_squares import CHUNK_NUMBERS
from mts_torch.fuzzy.ragged import NOWHERE, drawn, positions, take
from mts_torch.fuzzy.recent import Recent
from mts_torch.fuzzy.rows import Rows, Tables
from mts_torch.fuzzy.starts import place_rules_in_any_units
from mts_torch.fuzzy.task import Settings, Task
from mts_torch.numerics.chunks import chunk_rows, spans
from mts_torch.numerics.gaps import bracketing_samples
from mts_torch.training.ranks import ALONE
from mts_torch.training.stages import Plan

CONSEQUENTS = "constant"
RULES = 20
CANDIDATES = 30
ITERATIONS = 1000
LEARNING_RATE = 0.1
ALPHA, BETA = 0.95, 0.05
BLOCK_ROWS = 8192  # each block of gaps has its own draws, so it does not matter which process fills it


def published() -> dict[str, Any]:
    """The paper's values of the options that a user may set."""
    rates = {"learning_rate": LEARNING_RATE, "precision_rate": LEARNING_RATE}
    return {"iterations": ITERATIONS, "candidates": CANDIDATES, "initial_alpha": ALPHA, "initial_beta": BETA, **rates}


def plan(task: Task) -> Plan[Fitted]:
    """The target on the slow grid, the reference on the filled fast grid, then the transfer."""
    settings = task.settings
    task.check_slow_rows("The paper's recipe needs rows on which every channel was sampled", "Use the default recipe")
    if settings.restarts not in (None, 1):
        raise InputError("The paper's recipe trains from one start. Leave out `restarts`, or use the default recipe.")
    slow = task.measured(task.shuffled(task.slow))
    if task.sister is not None:
        return (yield from _descend("transfer", task.sister, slow, settings, task.sister)).pulled_by(
            AnchorSource.SISTER
        )
    target = yield from _descend("target", _start(task, slow), slow, settings)

    def transferred(tables: Tables) -> Plan[Fitted]:
        own, start = task[tables], target[tables]
        if own.fill is not None:
            own = replace(own, y=torch.where(own.y.isnan(), own.fill[0], own.y))
        fast = replace(own, x=filter_impute(own, start))
        # The reference starts from the target, so that their rules correspond.
        reference = yield from _descend("reference", start, fast.measured(fast.shuffled(fast.slow)), settings)
        return (yield from _descend("transfer", start, slow[tables], settings, reference))

    fillable = (task.present & ~task.complete).any(1) | (task.fill is not None)
    return (yield from revised(target, fillable & settings.transfer, transferred))


def fill(task: Task, fitted: Fitted) -> Tensor:
    """The tables [x, y] with inputs from the filter. The paper has no slow outputs; the network fills those."""
    x = filter_impute(task, fitted)
    return torch.cat([x, torch.where(task.y.isnan(), fitted.outputs(x), task.y)], 2)


def follow(recent: Recent | None, fitted: Fitted, new: Rows, settings: Settings) -> tuple[Recent, Fitted]:
    """One step of the transfer's descent for each new sample. The reference is the network that `fit` left."""
    fitted = fitted.where(fitted.beta > 0, _with_initial_precisions(fitted, settings))
    for span in spans(new.longest, 1):
        recent = Recent.after(recent, fitted, new.span(span))
        prior = TransferPrior.towards(recent.reference(fitted), recent.rows())
        stage = DescentStage("transfer", fitted, new.span(span), settings, prior)
        stage.advance()
        fitted = stage.best()
    assert recent is not None
    return recent, fitted


def filter_impute(task: Task, target: Fitted) -> Tensor:
    """Fill each gap of x with a weighted mean of random candidates around the previous sample.

    A candidate's weight is 1 - exp(-(D + M)^2), with validity M = exp(-(target(candidate) - y)^2) and stability
    D = exp(-cos(candidate, the mean of the samples before and after)). The weights are then normalised.
    """
    x, count, (tables, _, inputs) = task.x, task.settings.candidates, task.x.shape
    previous, middle, spread = _neighbours(x)
    gappy = positions(task.present & ~task.complete)
    draw_rows = CHUNK_NUMBERS // (count * target.layout.size) + 1

    def weighted_mean(rows: Tensor, offsets: Tensor) -> Tensor:
        """For offsets of (tables, rows, candidates, inputs)."""
        own, before, mean, y = (take(table, rows).unsqueeze(2) for table in (x, previous, middle, task.y))
        candidates = before + own.isnan() * spread.unsqueeze(2) * offsets
        errors = target.outputs(candidates.flatten(1, 2)).unflatten(1, (-1, count)) - y
        validity = torch.exp(-errors.square().nansum(-1))
        stability = torch.exp(-torch.cosine_similarity(candidates, mean, dim=-1))
        weights = -torch.expm1(-(stability + validity).square()).unsqueeze(-1)
        return torch.where(own.isnan(), (weights * candidates).sum(2, True) / weights.sum(2, True), own)[:, :, 0]

    def filled(places: Tensor) -> Tensor:
        def draw(rows: int) -> Tensor:
            draws = torch.Generator().manual_seed((task.settings.seed + int(places[0])) % 2**64)
            sizes = [(count, part.stop - part.start, inputs) for part in spans(max(rows, 1), draw_rows)]
            return torch.cat([torch.randn(size, generator=draws, device="cpu") for size in sizes], 1).transpose(0, 1)

        block = gappy[:, int(places[0]) :][:, :BLOCK_ROWS]
        offsets = drawn((block != NOWHERE).sum(1), draw)

        def some(part: Tensor) -> Tensor:
            return weighted_mean(block[:, part], offsets[:, part]).transpose(0, 1)

        step = chunk_rows(CHUNK_NUMBERS, tables * count * inputs, x.device)
        return ALONE.by_chunks(some, torch.arange(len(places), device=x.device), step)

    fills = task.ranks.by_chunks(filled, torch.arange(gappy.shape[1], device="cpu"), BLOCK_ROWS).transpose(0, 1)
    x = x.clone()
    x[task.present & ~task.complete] = fills[gappy != NOWHERE]
    return x


def _neighbours(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each value the previous sample and the mean of those on both sides, and each column's usual step.

    The paper does not size the candidates' offsets; here they are as large as that step.
    """
    previous, middle, spread = torch.empty_like(x), torch.empty_like(x), torch.empty_like(x[:, :1])
    for column, series in enumerate(x.unbind(2)):
        before, after = bracketing_samples(~series.isnan())
        previous[..., column] = held = series.gather(1, before)
        middle[..., column] = (held + series.gather(1, after)) / 2
        spread[:, 0, column] = (held.diff().square().sum(1) / ((~series.isnan()).sum(1) - 1)).sqrt().nan_to_num()
    return previous, middle, spread


def _start(task: Task, rows: Rows) -> Fitted:
    """Rules from k-means, whose consequents are all the mean of y."""
    layout = task.layout(task.settings.rules or RULES)
    x = rows.x.where(rows.present.unsqueeze(2), torch.nan)
    centres, log_widths = place_rules_in_any_units(x, layout.rules, task.settings.seed)
    weights = centres.new_zeros(len(x), layout.rules, layout.terms, layout.outputs)
    weights[:, :, 0] = rows.y.sum(1, keepdim=True) / rows.lengths[:, None, None]
    return Fitted.untrained(layout, layout.join(centres, log_widths, weights))


def _descend(name: str, start: Fitted, rows: Rows, settings: Settings, reference: Fitted | None = None) -> Plan[Fitted]:
    start = _with_initial_precisions(start, settings)

    def alike(tables: Tables) -> Plan[Fitted]:
        own = rows[tables]
        prior = None if reference is None else TransferPrior.towards(reference[tables], own)
        stage = DescentStage(name, start[tables], own, settings, prior)
        yield stage
        return stage.best()

    return by_cases(torch.stack([start.rules, -(-rows.lengths // BATCH_ROWS)], 1), alike)


def _with_initial_precisions(fitted: Fitted, settings: Settings) -> Fitted:
    ones = torch.ones_like(fitted.alpha)
    return replace(fitted, alpha=settings.initial_alpha * ones, beta=settings.initial_beta * ones)
