"""The default recipe: fill, train a reference on the fast grid, and transfer only as far as measured rows bear out."""

from dataclasses import replace

import torch
from torch import Tensor

from mts_torch.fuzzy.fill import Filler
from mts_torch.fuzzy.least_squares import Layout, Rows, jacobian, outputs
from mts_torch.fuzzy.network import FuzzyNetwork
from mts_torch.fuzzy.ridge import fit_ridge
from mts_torch.fuzzy.search import EVIDENCE_ROWS, JUDGED_ROWS, learn, refine
from mts_torch.fuzzy.stages import Fitted, LeastSquaresStage, Plan, Task, cross_validated
from mts_torch.fuzzy.starts import calibrate

CONSEQUENTS = "linear"
FEWEST_TO_HOLD_OUT = 16  # slow rows; with fewer, nothing could show that a transfer helps
HELD_OUT_EVERY = 4
PULLS = (1e1, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)  # beta / alpha, per slow row
# Standard errors by which held-out rows must favour a transfer over none, and a looser pull over a tighter one.
TRANSFER_PROOF = 0.5
LOOSENING_PROOF = 1.5
TRANSFER_STEPS = 6
SECOND_FILL_STEPS = 12
FIRST_NOISE = 0.05  # weighs fills until a network can say better
SUPPORT_NEEDED = 10.0  # the rows must be about 150 times likelier with a reference than with a plain line
FEWEST_TO_COMPARE = 40  # on fewer rows, a network trained on them flatters itself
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
    if task.transfer and (task.x.isnan().any() or task.y.isnan().any()):
        return (yield from _transfer_from_own_fill(task))
    return (yield from learn("target", task, task.measured(task.shuffled(task.slow))))


def fill(x: Tensor, y: Tensor, network: FuzzyNetwork, generator: torch.Generator) -> Tensor:
    """The table [x, y] filled as well as it can be. Only the paper's recipe needs the network and chance."""
    table = torch.cat([x, y], 1)
    return Filler(causal=False, device=table.device).fit(table)(table)[0]


def _fill_for_training(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    table = torch.cat([x, y], 1)
    return Filler(causal=False, device=x.device).fit(table, outputs=y.shape[1])(table)


def _transfer_from_own_fill(task: Task) -> Plan[Fitted]:
    slow = task.shuffled(task.slow)
    if len(slow) < FEWEST_TO_HOLD_OUT:
        return (yield from learn("target", task, *_sampled_outputs(task)))
    # Sorted by how many outputs they have, so that each output gives up its share of rows.
    held = slow[task.y[slow].isnan().sum(1).argsort(stable=True)][HELD_OUT_EVERY - 1 :: HELD_OUT_EVERY][:JUDGED_ROWS]
    seen, unseen = task.measured(slow[~torch.isin(slow, held)]), task.measured(held)
    reference = yield from learn("reference", task, *_fast_grid(task, held))
    pull, errors = yield from _choose_pull(reference, seen[: 2 * JUDGED_ROWS], unseen)

    target = yield from learn("target", task, seen)
    if not _clearly_positive(_errors(target.layout, target.vector.unsqueeze(0), unseen)[0] - errors, TRANSFER_PROOF):
        return (yield from learn("target", task, task.measured(slow)))
    reference = yield from refine("reference", reference, *_fast_grid(task), steps=SECOND_FILL_STEPS)
    stage = _transfer(reference.layout, reference.vector, task.measured(slow), pull, float(errors.mean()))
    yield stage
    return stage.best()


def _transfer_from_given_fill(task: Task) -> Plan[Fitted]:
    """The caller's fill has seen every measured row, so none can be held out; what it missed sets beta instead."""
    reference = yield from learn("reference", task, *_fast_grid(task))
    rows, _ = _sampled_outputs(task)
    adapted, support = yield from _adapt(reference.layout, reference.vector, rows)
    plausible = _errors(reference.layout, reference.vector.unsqueeze(0), rows).mean() < SUSPECT_FILL * adapted.score
    if plausible or (yield from _earns_its_place(task, rows, adapted, support)):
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
    x, y = task.x, task.y
    kept = torch.ones_like(y[:, 0], dtype=torch.bool)
    if held is not None:
        kept[held] = False
        x, y = (table.masked_fill(~kept.unsqueeze(1) & table.isnan().any(0), torch.nan) for table in (x, y))
    order, inputs = task.shuffled(kept), x.shape[1]
    values, variance = (table[order] for table in _fill_for_training(x, y if task.fill is None else task.fill[0]))
    doubt = variance[:, inputs:] if task.fill is None else task.fill[1][order]
    return _weighted(Rows(values[:, :inputs], values[:, inputs:], 1 + 0 * doubt, doubt, order), variance[:, :inputs])


def _sampled_outputs(task: Task) -> tuple[Rows, Tensor | None]:
    """Every row with a measured output, its slow inputs filled, and the variance of those if there are any."""
    index = task.shuffled(~task.y.isnan().all(1))
    rows = task.measured(index)
    if not rows.x.isnan().any():
        return rows, None
    x, variance = (table[index, : task.x.shape[1]] for table in _fill_for_training(task.x, task.y))
    return _weighted(replace(rows, x=x), variance)


def _weighted(rows: Rows, x_variance: Tensor) -> tuple[Rows, Tensor]:
    return rows.weighted(rows.weight / (FIRST_NOISE + rows.doubt + x_variance.mean(1, keepdim=True))), x_variance


def _choose_pull(reference: Fitted, seen: Rows, unseen: Rows) -> Plan[tuple[float, Tensor]]:
    """Rehearse the transfer at each strength of pull at once; returns the best beta / alpha and its held-out errors."""
    pulls = seen.count * seen.y.new_tensor(PULLS)
    stage = _transfer(reference.layout, reference.vector, seen, pulls, 1 / reference.alpha, name="rehearsal")
    yield stage
    errors = _errors(reference.layout, stage.parameters[0], unseen)
    excess = errors - errors[errors.mean(1).argmin()]
    # The strongest pull that the held-out rows cannot tell from the best.
    chosen = int(_clearly_positive(excess, LOOSENING_PROOF).int().argmin())
    return float(pulls[chosen]), errors[chosen]


def _clearly_positive(differences: Tensor, standard_errors: float) -> Tensor:
    return differences.mean(-1) > standard_errors * differences.std(-1) / differences.shape[-1] ** 0.5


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
    error = _errors(layout, fitted.vector.unsqueeze(0), rows).sum()
    return fitted._replace(score=float(cross_validated(error, evidence.freedom + spent, rows.count))), support


def _transfer(
    layout: Layout, anchor: Tensor, rows: Rows, pull: float | Tensor, noise: float, name: str = "transfer"
) -> LeastSquaresStage:
    alpha = 1 / max(noise, 1e-12)
    starts = anchor.expand(len(pull) if isinstance(pull, Tensor) else 1, -1)
    settings = {"alpha": alpha, "beta": alpha * pull, "learn_precisions": False}
    return LeastSquaresStage(name, layout, rows, starts, steps=TRANSFER_STEPS, anchor=anchor, **settings)


def _errors(layout: Layout, vectors: Tensor, rows: Rows) -> Tensor:
    """Weighted squared errors, (networks, residuals)."""
    return (rows.weight * (outputs(layout, vectors, rows.x) - rows.y).square())[:, rows.weight > 0]
