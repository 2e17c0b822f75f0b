"""The default recipe's transfer from a reference network to measured rows, and three ways to set its penalty."""

from dataclasses import replace

import torch
from torch import Tensor

from mts_torch.fuzzy.fitted import Fitted, by_cases
from mts_torch.fuzzy.least_squares import input_slopes, jacobian, outputs
from mts_torch.fuzzy.recent import Recent
from mts_torch.fuzzy.ridge import fit_ridge
from mts_torch.fuzzy.rows import Rows, Tables
from mts_torch.fuzzy.search import EVIDENCE_ROWS
from mts_torch.fuzzy.stages import LeastSquaresStage, cross_validated, train_further
from mts_torch.fuzzy.starts import calibrate, corrected, shared_features
from mts_torch.fuzzy.task import Settings
from mts_torch.numerics.robust import OUTLIER_SIZE, lone_outliers
from mts_torch.training.stages import Plan, run_directly

PENALTIES = (1e1, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)  # beta / alpha, per slow row
LOOSENING_PROOF = 1.5  # standard errors by which held-out rows must favour a weaker penalty over a stronger one
TRANSFER_STEPS = 6
TRIAL_STEPS = 2  # the first takes nearly all that a transfer gains
KNOWN_NOISE = 8  # in an update, the noise of the fit counts as that many samples
LEAST_WILD = 2.0  # standard deviations of the output; a smaller error is learnt at once, as a change of the plant
SHARED_CHANGE = 10.0  # how much further a plant's offset and gain are expected to drift than any one parameter


def transfer(reference: Fitted, rows: Rows, penalty: Tensor, noise: Tensor) -> Plan[Fitted]:
    """Train from the reference with a fixed penalty on leaving it, beta / alpha, and a fixed noise variance."""
    alpha = noise.clamp_min(1e-12).reciprocal()
    start = replace(reference, anchor=reference.vector, alpha=alpha, beta=alpha * penalty)
    return train_further("transfer", start, rows, TRANSFER_STEPS)


def choose_penalty(reference: Fitted, seen: Rows, unseen: Rows) -> Plan[Fitted]:
    """Transfer at each of the penalties at once. Gives the best, whose score is its error on the unseen rows."""

    def alike(tables: Tables) -> Plan[Fitted]:
        own, rows, held = reference[tables], seen[tables], unseen[tables]
        anchor, alpha = own.vector.unsqueeze(1), own.alpha.unsqueeze(1)
        starts, beta = (
            anchor.expand(-1, len(PENALTIES), -1),
            alpha * rows.count.unsqueeze(1) * alpha.new_tensor(PENALTIES),
        )
        fixed = {"alpha": alpha, "beta": beta, "learn_precisions": False}
        stage = LeastSquaresStage("rehearsal", own.layout, rows, starts, steps=TRIAL_STEPS, anchor=anchor, **fixed)
        yield stage
        errors = (outputs(own.layout, stage.parameters[0], held.x, held.ranks) - held.y.unsqueeze(1)).square()
        errors = errors.where(held.weight.unsqueeze(1) > 0, torch.nan).flatten(2)
        scores, count = errors.nanmean(2), held.count.unsqueeze(1)
        excess = errors - errors.take_along_dim(scores.argmin(1)[:, None, None], 1)
        mean = excess.nanmean(2)
        variance = (excess - mean.unsqueeze(2)).square().nansum(2) / (count - 1)
        # The strongest penalty that the held-out rows cannot tell from the best.
        chosen = (mean > LOOSENING_PROOF * (variance / count).sqrt()).int().argmin(1)
        return stage.start(chosen, scores.gather(1, chosen.unsqueeze(1))[:, 0])

    return by_cases(reference.rules, alike)


def adapt(reference: Fitted, rows: Rows) -> Plan[tuple[Fitted, Tensor]]:
    """Calibrate a reference, then transfer with the alpha and beta of greatest evidence; also gives its support."""
    anchor, spent, support = calibrate(reference, rows)
    part = rows.first(EVIDENCE_ROWS)
    evidence = fit_ridge(*_linearised(anchor, part), part.count)
    fitted = yield from transfer(anchor, rows, evidence.penalty, evidence.noise)
    score = cross_validated(fitted.error(rows) * rows.count, evidence.freedom + spent, rows.count)
    return (replace(fitted, score=score), support)


def follow(recent: Recent | None, latest: Fitted, new: Rows, settings: Settings) -> tuple[Recent, Fitted]:
    """The transfer from the network that `fit` left to the recent samples, which include the `new` ones.

    As in `adapt`, but the offset is penalised too, and the fit's noise is believed, so that one sample is enough.
    """
    reference = latest if recent is None else recent.reference(latest)
    assert new.x_variance is not None
    variance = (input_slopes(reference.layout, reference.vector, new.x).square() * new.x_variance.unsqueeze(2)).sum(3)
    recent = Recent.after(recent, latest, replace(new, weight=new.weight / (1 + reference.alpha * variance)))
    rows = _believed(recent.rows(), reference)
    if not rows.weight.any():
        return recent, reference
    layout, (slopes, residuals) = reference.layout, _linearised(reference, rows)
    shared = shared_features(layout, reference.outputs(rows.x).mT, rows.x)
    shared = SHARED_CHANGE * torch.nn.functional.pad(shared, (1, 0), value=1.0) * rows.weight.sqrt().mT.unsqueeze(-1)
    shared = torch.block_diag(*shared[0]).unsqueeze(0)
    features = torch.cat([shared, slopes], 2)
    evidence = fit_ridge(features, residuals, rows.count + KNOWN_NOISE, KNOWN_NOISE / reference.alpha)
    coefficients = SHARED_CHANGE * evidence.coefficients[:, : shared.shape[2]].unflatten(1, (layout.outputs, -1))
    plan = transfer(corrected(reference, coefficients), rows, evidence.penalty, evidence.noise)
    return recent, run_directly(plan)


def _believed(rows: Rows, reference: Fitted) -> Rows:
    """One table's rows, with no weight on a wild sample until others near it in time bear it out."""
    errors = (rows.y - reference.outputs(rows.x)).masked_fill(rows.weight == 0, torch.nan)
    least = (OUTLIER_SIZE * reference.alpha.rsqrt()).clamp_min(LEAST_WILD)
    return replace(rows, weight=rows.weight.masked_fill(lone_outliers(errors[0], least), 0))


def _linearised(fitted: Fitted, rows: Rows) -> tuple[Tensor, Tensor]:
    """The weighted Jacobian, (tables, residuals, P), and the residuals."""
    return jacobian(fitted.layout, fitted.vector, rows.x, rows.weight.sqrt()), fitted.residuals(rows).mT.flatten(1)
