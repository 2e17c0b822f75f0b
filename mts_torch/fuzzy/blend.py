"""One network that behaves as the weighted mean of two.

Networks trained on different rows err in different places. So their mean usually beats both, where a choice between
them on a few held-out rows is often wrong.
"""

import torch
from torch import Tensor

from mts_torch.fuzzy.least_squares import Rows, outputs
from mts_torch.fuzzy.search import MOST_PARAMETERS
from mts_torch.fuzzy.stages import Fitted, LeastSquaresStage, Task
from mts_torch.training.stages import Plan

SHARE_STD = 0.1  # of the prior about equal shares
CLEAR_LEAD = 9.0  # a ratio of squared errors at which the prior is dropped
LEAST_SHARE = 0.2  # a network with less is left out
POINTS = 2048
JITTER = 0.15  # standard deviations; keeps the blend true between and just beyond the rows
STEPS = 12
PULL = 1e-5  # beta / alpha, per point


def best_share(first: Tensor, second: Tensor) -> float:
    """The first network's share of the mean, from both networks' residuals on the same unseen rows."""
    better, worse = sorted(float(residuals.square().mean()) for residuals in (first, second))
    gap, prior = second - first, 0.0 if worse > CLEAR_LEAD * better else better / SHARE_STD**2
    share = float((gap @ second + prior / 2) / (gap @ gap + prior).clamp_min(1e-30))
    return share if LEAST_SHARE <= share <= 1 - LEAST_SHARE else float(share > 0.5)


def draw_points(task: Task, x: Tensor, variance: Tensor) -> Tensor:
    """Inputs that the plant could have, about the shuffled rows x, whose fills have `variance`."""
    index = torch.arange(POINTS, device=x.device) % len(x)
    noise = torch.randn(POINTS, x.shape[1], generator=task.generator(), dtype=x.dtype, device="cpu").to(x.device)
    return x[index] + noise * (variance[index] + JITTER**2 * x[index].var(0)).sqrt()


def blend(task: Task, first: Fitted, second: Fitted, share: float, x: Tensor) -> Plan[Fitted]:
    """Train one network to give, at x, `share` of the first's output and the rest of the second's.

    It has the rules of both, unless their number is fixed or that would be too many.
    """
    layout = task.layout(first.layout.rules + second.layout.rules)
    if task.rules is None and layout.size <= MOST_PARAMETERS:
        start = torch.cat([first.vector, second.vector])
    else:
        major = first if share > 0.5 else second
        layout, start = major.layout, major.vector
    y_first, y_second = (outputs(fitted.layout, fitted.vector.unsqueeze(0), x)[0] for fitted in (first, second))
    y = torch.lerp(y_second, y_first, share)
    noise = torch.full_like(y, 1 / first.alpha)  # the stage settles once its gains are small beside this
    rows = Rows(x, y, torch.ones_like(y), noise, torch.arange(len(x), device=x.device), task.ranks)
    settings = {"alpha": first.alpha, "beta": first.alpha * PULL * rows.count, "learn_precisions": False}
    stage = LeastSquaresStage("blend", layout, rows, start.unsqueeze(0), steps=STEPS, anchor=start, **settings)
    yield stage
    return first._replace(layout=layout, vector=stage.best().vector, anchor=start)
