"""The default recipe: fill, train a reference on the fast grid, and transfer only as far as measured rows bear out."""

from dataclasses import replace

import torch
from torch import Tensor

from mts_torch.fuzzy.blend import best_share, blend, draw_points
from mts_torch.fuzzy.fill import Filler
from mts_torch.fuzzy.least_squares import CHUNK_NUMBERS, Layout, Rows, input_slopes, jacobian, outputs
from mts_torch.fuzzy.network import FuzzyNetwork
from mts_torch.fuzzy.ridge import fit_ridge
from mts_torch.fuzzy.search import EVIDENCE_ROWS, JUDGED_ROWS, learn, refine
from mts_torch.fuzzy.stages import Fitted, LeastSquaresStage, Task, cross_validated
from mts_torch.fuzzy.starts import calibrate
from mts_torch.numerics.chunks import chunk_rows
from mts_torch.training.stages import Plan

CONSEQUENTS = "linear"
FEWEST_TO_HOLD_OUT = 16  # slow rows; with fewer, nothing could show that a transfer helps
HELD_OUT_EVERY = 4
PULLS = (1e1, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)  # beta / alpha, per slow row
LOOSENING_PROOF = 1.5  # standard errors by which held-out rows must favour a looser pull over a tighter one
TRANSFER_STEPS = 6
REHEARSAL_STEPS = 2  # the first takes nearly all that a transfer gains
FEWEST_TO_CARRY_ON = 200  # slow rows; with fewer, the held-out ones are worth a new search
CARRYING_STEPS = 12  # for a trained network that gets the held-out rows as well
# Gauss-Newton steps, in standard deviations of the fill. Unbounded, they leap wherever the network is flat.
VALIDITY_REACHES = (1.0, 0.8, 0.6, 0.4, 0.2, 0.1)
FIRST_NOISE = 0.05  # weighs fills until a network can say better
SUPPORT_NEEDED = 4.0  # the rows must be about seven times likelier with a reference than with a plain line
FEWEST_TO_COMPARE = 40  # on fewer rows, a network trained on them flatters itself
FEWEST_TO_DOUBT = 5
SUSPECT_FILL = 1.2  # a caller's fill is in doubt once the measured rows lower its error by this factor


def plan(task: Task) -> Plan[Fitted]:
    """The stages of a fit."""
    if task.sister is not None:
        rows, _ = _sampled_outputs(task)
        adapted, support = yield from _adapt(*task.sister, rows)
        if (yield from _earns_its_place(task, rows, adapted, support)):
            return adapted._replace(source="sister")
    if task.transfer and task.fill is not None:
        return (yield from _transfer_from_given_fill(task))
    if task.transfer and (task.x.sum() + task.y.sum()).isnan():
        return (yield from _transfer_from_own_fill(task))
    return (yield from learn("target", task, task.measured(task.shuffled(task.slow))))


def fill(x: Tensor, y: Tensor, network: FuzzyNetwork, noise: float, seed: int) -> Tensor:
    """The table [x, y] with its gaps filled. Nothing here is random, so the seed goes unused.

    The regressions give each gap a Gaussian (the paper's stability). It is then conditioned on y = network(x) with
    the variance `noise` (its validity), which moves each value as far as it is in doubt.
    """
    table, inputs = torch.cat([x, y], 1), x.shape[1]
    values, variance = Filler(causal=False, device=x.device).fit_transform(table, outputs=y.shape[1])
    layout, vector = network.layout, network.vector().detach().double()
    identity = torch.eye(layout.outputs, dtype=x.dtype, device=x.device)
    for rows in table.isnan().any(1).nonzero().squeeze(1).split(chunk_rows(CHUNK_NUMBERS, layout.size, x.device)):
        prior, doubt = values[rows], variance[rows]
        point = prior
        for reach in VALIDITY_REACHES:
            mismatch = outputs(layout, vector.unsqueeze(0), point[:, :inputs])[0] - point[:, inputs:]
            slopes = torch.cat(
                [input_slopes(layout, vector, point[:, :inputs]), -identity.expand(len(rows), -1, -1)], 2
            )
            gain = doubt.unsqueeze(-1) * slopes.mT
            at_prior = mismatch.unsqueeze(-1) + slopes @ (prior - point).unsqueeze(-1)
            wanted = prior - (gain @ torch.linalg.solve(slopes @ gain + noise * identity, at_prior)).squeeze(-1)
            length = ((wanted - point).square() / doubt.clamp_min(1e-30)).sum(1, keepdim=True).sqrt()
            point = point + (wanted - point) * (reach / length).clamp_max(1)
        values[rows] = point
    return values


def _transfer_from_own_fill(task: Task) -> Plan[Fitted]:
    slow = task.shuffled(task.slow)
    if len(slow) < FEWEST_TO_HOLD_OUT:
        return (yield from learn("target", task, *_sampled_outputs(task)))
    # Sorted by how many outputs they have, so that each output gives up its share of rows.
    held = slow[task.y[slow].isnan().sum(1).argsort(stable=True)][HELD_OUT_EVERY - 1 :: HELD_OUT_EVERY][:JUDGED_ROWS]
    seen, unseen = task.measured(slow[~torch.isin(slow, held)]), task.measured(held)
    reference = yield from learn("reference", task, *_fast_grid(task, held))
    pull, residuals = yield from _choose_pull(reference, seen[: 2 * JUDGED_ROWS], unseen)
    target = yield from learn("target", task, seen)
    share = best_share(residuals, _residuals(target.layout, target.vector.unsqueeze(0), unseen)[0])

    if share < 1 and len(slow) < FEWEST_TO_CARRY_ON:
        target = yield from learn("target", task, task.measured(slow))
    elif share < 1:
        target = yield from refine("target", target, task.measured(slow), None, steps=CARRYING_STEPS)
    if share == 0:
        return target
    grid, variance = _fast_grid(task)
    reference = yield from refine("reference", reference, grid, variance, steps=CARRYING_STEPS)
    points = draw_points(task, grid.x, variance)
    del grid, variance  # a long table's copies would set the peak of memory
    stage = _transfer(reference.layout, reference.vector, task.measured(slow), pull, float(residuals.square().mean()))
    yield stage
    return stage.best() if share == 1 else (yield from blend(task, stage.best(), target, share, points))


def _transfer_from_given_fill(task: Task) -> Plan[Fitted]:
    """The caller's fill has seen every measured row, so none can be held out; what it missed sets beta instead."""
    reference = yield from learn("reference", task, *_fast_grid(task))
    rows, _ = _sampled_outputs(task)
    adapted, support = yield from _adapt(reference.layout, reference.vector, rows)
    error = _residuals(reference.layout, reference.vector.unsqueeze(0), rows).square().mean()
    plausible = error < SUSPECT_FILL * adapted.score
    if plausible or rows.count < FEWEST_TO_DOUBT or (yield from _earns_its_place(task, rows, adapted, support)):
        return adapted
    return (yield from learn("target", task, rows))


def _earns_its_place(task: Task, rows: Rows, adapted: Fitted, support: float) -> Plan[bool]:
    """Whether the rows speak for a reference from elsewhere, and no network of their own does better."""
    if support < SUPPORT_NEEDED:
        return False
    if rows.count < FEWEST_TO_COMPARE:
        return True
    own = yield from learn("target", task, rows)
    return adapted.score < own.score


def _fast_grid(task: Task, held: Tensor | None = None) -> tuple[Rows, Tensor]:
    """The filled rows and their inputs' variance. Held rows are left out, and hidden from the fill."""
    kept, inputs = torch.ones_like(task.slow), task.x.shape[1]
    if held is not None:
        kept[held] = False
    order = task.shuffled(kept)
    values, variance = _filled_rows(task, order, held)
    doubt = variance[:, inputs:] if task.fill is None else task.fill[1][order]
    rows = Rows(values[:, :inputs], values[:, inputs:], 1 + 0 * doubt, doubt, order, task.ranks)
    return _weighted(rows, variance[:, :inputs])


def _sampled_outputs(task: Task) -> tuple[Rows, Tensor | None]:
    """Every row with a measured output, its slow inputs filled, and the variance of those if there are any."""
    index = task.shuffled(~task.y.isnan().all(1))
    rows = task.measured(index)
    if not rows.x.isnan().any():
        return rows, None
    x, variance = (table[:, : task.x.shape[1]] for table in _filled_rows(task, index))
    return _weighted(replace(rows, x=x), variance)


def _filled_rows(task: Task, index: Tensor, hidden: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Those rows of [x, y], filled without the slow values of the `hidden` rows, and their variance."""
    table = torch.cat([task.x, task.y if task.fill is None else task.fill[0]], 1)
    if hidden is not None:
        table[hidden] = table[hidden].masked_fill(table.isnan().any(0), torch.nan)
    values, variance = Filler(causal=False, device=table.device).fit_transform(table, task.y.shape[1], task.ranks)
    del table  # with the next line's reordering one at a time, a long table is held three times and not five
    values = values[index]
    return values, variance[index]


def _weighted(rows: Rows, x_variance: Tensor) -> tuple[Rows, Tensor]:
    return rows.weighted(rows.weight / (FIRST_NOISE + rows.doubt + x_variance.mean(1, keepdim=True))), x_variance


def _choose_pull(reference: Fitted, seen: Rows, unseen: Rows) -> Plan[tuple[float, Tensor]]:
    """Rehearse the transfer at each strength of pull at once; returns the best beta / alpha and its residuals."""
    pulls = seen.count * seen.y.new_tensor(PULLS)
    stage = _transfer(
        reference.layout, reference.vector, seen, pulls, 1 / reference.alpha, "rehearsal", REHEARSAL_STEPS
    )
    yield stage
    residuals = _residuals(reference.layout, stage.parameters[0], unseen)
    errors = residuals.square()
    excess = errors - errors[errors.mean(1).argmin()]
    # The strongest pull that the held-out rows cannot tell from the best.
    chosen = int((excess.mean(1) > LOOSENING_PROOF * excess.std(1) / excess.shape[1] ** 0.5).int().argmin())
    return float(pulls[chosen]), residuals[chosen]


def _adapt(layout: Layout, reference: Tensor, rows: Rows) -> Plan[tuple[Fitted, float]]:
    """Calibrate a reference, then transfer with the alpha and beta of greatest evidence; also gives its support."""
    anchor, spent, support = calibrate(layout, reference, rows)
    part = rows[:EVIDENCE_ROWS]
    used, root = part.weight > 0, part.weight.sqrt()
    residuals = (part.y - outputs(layout, anchor.unsqueeze(0), part.x)[0]) * root
    evidence = fit_ridge((jacobian(layout, anchor.unsqueeze(0), part.x)[0] * root.unsqueeze(-1))[used], residuals[used])
    stage = _transfer(layout, anchor, rows, float(evidence.penalty), float(evidence.noise))
    yield stage
    fitted = stage.best()
    error = _residuals(layout, fitted.vector.unsqueeze(0), rows).square().sum()
    return fitted._replace(score=float(cross_validated(error, evidence.freedom + spent, rows.count))), support


def _transfer(
    layout: Layout,
    anchor: Tensor,
    rows: Rows,
    pull: float | Tensor,
    noise: float,
    name: str = "transfer",
    steps: int = TRANSFER_STEPS,
) -> LeastSquaresStage:
    alpha = 1 / max(noise, 1e-12)
    starts = anchor.expand(len(pull) if isinstance(pull, Tensor) else 1, -1)
    settings = {"alpha": alpha, "beta": alpha * pull, "learn_precisions": False}
    return LeastSquaresStage(name, layout, rows, starts, steps=steps, anchor=anchor, **settings)


def _residuals(layout: Layout, vectors: Tensor, rows: Rows) -> Tensor:
    """Weighted, as (networks, residuals)."""
    return (rows.weight.sqrt() * (outputs(layout, vectors, rows.x, rows.ranks) - rows.y))[:, rows.weight > 0]
