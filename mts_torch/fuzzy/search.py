"""Training a network from nothing: the rule count, the best of several starts, then all the rows."""

import math

import torch
from torch import Tensor

from mts_torch.fuzzy.least_squares import FuzzyLeastSquares, Layout, Rows, input_slopes, outputs
from mts_torch.fuzzy.network import FuzzyNetwork
from mts_torch.fuzzy.ridge import fit_ridge
from mts_torch.fuzzy.stages import Fitted, LeastSquaresStage, Task, is_costly
from mts_torch.fuzzy.starts import fresh_starts
from mts_torch.training.curvature import DenseCurvature
from mts_torch.training.stages import Plan

RULE_COUNTS = (1, 3, 6, 12, 24, 48)
MOST_PARAMETERS = 1500  # in a network whose size is ours to choose
WORTHWHILE = 0.97  # more rules must bring the score down to this share
FADING = 0.8  # after a gain to only this share, the next doubling would bring a few per cent at four times the cost
UNEXPLAINED = (0.2, 0.6)  # above each score, one more failure may only mean that the rules are still too coarse
PERIODS = 5
EVIDENCE_ROWS = 600
LOOSEST_BETA = 1e-3
CLOSE_FIT = 1.5  # the handicap of a score that holds nothing out
TIGHTEST_BETA = 10.0  # at first, parameters may always move by about a third of a standard deviation
EXACT = 1e-5  # no one wants more rules to read for an error below 0.3% of the output's spread
SEARCH_STEPS = 9
SEARCH_ROWS = 2048
RESTART_BUDGET = 2e7  # rows x parameters^2 in one step, over all starts
MOST_RESTARTS = 4
REFINE_STEPS = 40
REFINE_ROWS = 50_000
LAST_STEPS = 4
JUDGED_ROWS = 4096


def learn(name: str, task: Task, rows: Rows, x_variance: Tensor | None = None) -> Plan[Fitted]:
    """Fit a new network to the rows, whose inputs have `x_variance` where they are fills."""
    fitted = yield from _search(name, task, rows)
    return (yield from refine(name, fitted, rows, x_variance))


def refine(name: str, fitted: Fitted, rows: Rows, x_variance: Tensor | None, steps: int = REFINE_STEPS) -> Plan[Fitted]:
    """Carry on training one network. A long table is visited whole only in the last few steps."""
    if x_variance is not None or fitted.layout.outputs > 1:
        rows = _reweighted(fitted, rows, x_variance)
    schedule = [(rows[:REFINE_ROWS], steps), *([(rows, LAST_STEPS)] if len(rows) > REFINE_ROWS else [])]
    for part, part_steps in schedule:
        stage = LeastSquaresStage(
            name,
            fitted.layout,
            part,
            fitted.vector.unsqueeze(0),
            steps=part_steps,
            anchor=fitted.anchor,
            alpha=fitted.alpha,
            beta=fitted.beta,
            redundancy=_redundancy(fitted, part),
        )
        yield stage
        fitted = stage.best()
    return fitted


def _search(name: str, task: Task, rows: Rows) -> Plan[Fitted]:
    generator, failures, best = task.generator(), 0, None
    layouts = _layouts(task, rows.count)
    rows = rows[: max(SEARCH_ROWS, 4 * layouts[-1].size)]
    for layout in layouts:
        affordable = int(RESTART_BUDGET / (len(rows) * layout.size**2))
        restarts = 1 if layout.rules == 1 else task.restarts or min(max(affordable, 1), MOST_RESTARTS)
        starts = fresh_starts(layout, rows, restarts, generator)
        alpha, beta = _first_precisions(layout, starts[0], rows)
        stage = LeastSquaresStage(name, layout, rows, starts, steps=SEARCH_STEPS, anchor=starts, alpha=alpha, beta=beta)
        yield stage
        fitted = stage.best()
        if len(layouts) > 1:
            # In a record that sweeps its range once, every period is an extrapolation; a close fit must then speak.
            score = min(_error_on_other_periods(fitted, rows), CLOSE_FIT * _redundancy(fitted, rows) * fitted.score)
            fitted = fitted._replace(score=score)
        if best is None or fitted.score < WORTHWHILE * best.score:
            fading = best is not None and FADING * best.score < fitted.score < UNEXPLAINED[0]
            best, failures = fitted, 0
            if best.score < EXACT or (fading and is_costly(layout, rows)):
                break
        elif (failures := failures + 1) > sum(best.score > level for level in UNEXPLAINED):
            break
    assert best is not None
    return best


def _first_precisions(layout: Layout, start: Tensor, rows: Rows) -> tuple[float, float]:
    """Alpha and beta from the consequents alone, whose evidence can be searched in full.

    Updated step by step from a guess, they can settle on calling a wiggly function noise.
    """
    rows, network = rows[:EVIDENCE_ROWS], FuzzyNetwork.from_vector(layout, start).requires_grad_(False)
    roots = rows.weight.sqrt()
    basis, residuals = network.basis(rows.x), (rows.y - network(rows.x)) * roots
    fits = [
        fit_ridge((basis * root.unsqueeze(1))[root > 0], residual[root > 0])
        for root, residual in zip(roots.mT, residuals.mT, strict=True)
        if root.any()
    ]
    noise, beta = torch.stack([torch.stack([fit.noise, fit.penalty / fit.noise]) for fit in fits]).mT
    hidden = (rows.weight * rows.doubt).sum() / rows.count
    return 1 / max(float(noise.mean() + hidden), 1e-12), min(max(float(beta.min()), LOOSEST_BETA), TIGHTEST_BETA)


def _error_on_other_periods(fitted: Fitted, rows: Rows) -> float:
    """The mean squared error on each stretch of time, had the network been trained on the others; linearised.

    Neighbouring rows share their errors, so any score that treats rows as independent asks for too many rules.
    """
    vector, ridge = fitted.vector.unsqueeze(0), fitted.beta / fitted.alpha
    periods = rows.time.argsort().tensor_split(min(PERIODS, len(rows)))
    problems = [FuzzyLeastSquares(fitted.layout, rows[period.sort().values]) for period in periods]
    sums = [[own.shards.all_reduce(part) for part in own.normal_equations(vector)] for own in problems]
    curvature, pull, error = (torch.cat(part) for part in zip(*sums, strict=True))
    others = DenseCurvature(curvature.sum(0) - curvature)
    towards = pull.sum(0) - pull - ridge * (vector - fitted.anchor)
    move = others.solve(ridge + 1e-9 * others.mean_diagonal, towards).unsqueeze(-1)
    error = error + (move * (curvature @ move - 2 * pull.unsqueeze(-1))).sum((1, 2))
    return float((error.sum() + (rows.weight * rows.doubt).sum()).nan_to_num(torch.inf)) / rows.count


def _redundancy(fitted: Fitted, rows: Rows) -> float:
    """How many neighbouring rows are worth one independent row, from the spread of their summed residuals."""
    estimates = outputs(fitted.layout, fitted.vector.unsqueeze(0), rows.x, rows.ranks)[0]
    residuals = ((estimates - rows.y) * rows.weight.sqrt())[rows.time.argsort()]
    length = math.isqrt(len(rows))
    sums = residuals[: len(rows) // length * length].unflatten(0, (-1, length)).sum(1)
    hidden = (rows.weight * rows.doubt).sum() + 1e-30
    return max(1.0, float((sums.square().sum() + hidden) / (residuals.square().sum() + hidden)))


def _layouts(task: Task, count: int) -> list[Layout]:
    if task.rules is not None:
        return [task.layout(task.rules)]
    layouts = [task.layout(rules) for rules in RULE_COUNTS]
    # Starts lie on one line, and the prior holds them there, so a few rules are safe to try on any number of rows.
    most = min(max(count // 2, layouts[2].size), MOST_PARAMETERS)
    return [layout for layout in layouts if layout.size <= most or layout.rules == 1]


def _reweighted(fitted: Fitted, rows: Rows, x_variance: Tensor | None) -> Rows:
    """Weigh each residual by 1 / (its output's noise + the variance that fills bring to it)."""
    doubt, judged = rows.doubt, rows[:JUDGED_ROWS]
    if x_variance is not None:
        doubt = doubt + x_variance @ input_slopes(fitted.layout, fitted.vector, judged.x).square().mean(0).mT
    errors = (outputs(fitted.layout, fitted.vector.unsqueeze(0), judged.x)[0] - judged.y).square() + judged.doubt
    used, judged_doubt = judged.weight > 0, doubt[:JUDGED_ROWS]
    # The floor keeps a few measured rows, which the network could pass through, from outweighing all the fills.
    share = judged.weight / judged.weight.sum(0).clamp_min(1e-30)
    floor = (share * (0.1 * judged.doubt + 0.01 * errors)).sum(0) + 1e-12
    noise = (share * errors).sum(0) + floor
    for _ in range(10):  # the fixed point of the likelihood
        weight = used / (noise + judged_doubt)
        noise = (noise * (weight.square() * errors).sum(0) / weight.sum(0)).nan_to_num(1).maximum(floor)
    return rows.weighted((rows.weight > 0) / (noise + doubt))
