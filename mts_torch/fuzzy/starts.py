"""Where training starts: rules placed on the data, and a reference network carried over to new rows."""

import torch
from torch import Tensor

from mts_torch.fuzzy.least_squares import Layout, Rows, outputs
from mts_torch.fuzzy.ridge import fit_affine
from mts_torch.numerics.distances import squared_distances
from mts_torch.numerics.k_means import k_means

CLUSTERED_ROWS = 2048
FITTED_ROWS = 8192
K_MEANS_ROUNDS = 5  # training moves the centres anyway


def place_rules(x: Tensor, rules: int, restarts: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Centres and log-widths, each (restarts, rules, inputs), for standardised x.

    Each width follows the distance to the nearest other centre. That grows with the input count, and so keeps the
    exponent of the membership near one.
    """
    x = x[:: -(-len(x) // CLUSTERED_ROWS)]
    centres = k_means(x, rules, generator=generator, restarts=restarts, iterations=K_MEANS_ROUNDS)
    gaps = squared_distances(centres, centres)
    gaps.diagonal(dim1=-2, dim2=-1).fill_(4.0 * x.shape[1])
    nearest = gaps.amin(-1, keepdim=True)
    widths = ((nearest + nearest.mean(1, keepdim=True)) / 2).clamp_min(1e-4).sqrt()
    return centres, widths.log().expand_as(centres)


def fresh_starts(layout: Layout, rows: Rows, restarts: int, generator: torch.Generator) -> Tensor:
    """(restarts, P): networks whose rules all hold the one best line, so that a rule leaves it only for a reason."""
    centres, log_widths = place_rules(rows.x, layout.rules, restarts, generator)
    rows = rows[:FITTED_ROWS]
    lines = [
        fit_affine(rows.x if layout.linear else 0 * rows.x[:, :1], y, weight).coefficients[: layout.terms]
        for y, weight in zip(rows.y.mT, rows.weight.mT, strict=True)
    ]
    return layout.join(centres, log_widths, torch.stack(lines, 1).expand(restarts, layout.rules, -1, -1))


def calibrate(layout: Layout, vector: Tensor, rows: Rows) -> tuple[Tensor, float, float]:
    """Correct the offset, gain and slopes that all rules share, which is how sister units mostly differ.

    Returns:
        The corrected network, the effective number of parameters that the correction spent, and the support for
        the network: twice the log of how much likelier the rows are with it than with a plain line.
    """
    rows, vector = rows[:FITTED_ROWS], vector.clone()
    predicted = outputs(layout, vector.unsqueeze(0), rows.x)[0]
    slope_scale = 0.5 * layout.inputs**-0.5  # all slopes together are expected to matter less than the gain
    freedom = support = 0.0
    for output, weights in enumerate(layout.split(vector)[2].unbind(-1)):
        own = predicted[:, output]
        features = torch.cat([own.unsqueeze(1), slope_scale * rows.x[:, : layout.terms - 1]], 1)
        fit = fit_affine(features, rows.y[:, output] - own, rows.weight[:, output])
        weights *= 1 + fit.coefficients[1]
        weights[:, 0] += fit.coefficients[0]
        weights[:, 1:] += slope_scale * fit.coefficients[2:]
        freedom += float(fit.freedom)
        support += float(fit_affine(rows.x, rows.y[:, output], rows.weight[:, output]).deviance - fit.deviance)
    return vector, freedom, support


def change_units(layout: Layout, vector: Tensor, x_map: tuple[Tensor, Tensor], y_map: tuple[Tensor, Tensor]) -> Tensor:
    """The same network in other units. Each map is (shift, scale): new value = shift + scale * old value."""
    (x_shift, x_scale), (y_shift, y_scale) = x_map, y_map
    centres, log_widths, weights = layout.split(vector)
    slopes = weights[:, 1:] / x_scale[: layout.terms - 1, None] * y_scale
    constants = y_shift + y_scale * weights[:, 0] - x_shift[: layout.terms - 1] @ slopes
    weights = torch.cat([constants.unsqueeze(1), slopes], 1)
    return layout.join(x_shift + x_scale * centres, log_widths + x_scale.log(), weights)
