import torch
from torch.testing import assert_close

from mts_torch.training.lbfgs import LONGEST_MOVE, by_autograd, descend_batch, descending
from tests.devices import strict_devices


def minimise(objective, *start, steps, tolerance):
    """The lowest point of one problem, and whether it converged."""
    evaluate, start = by_autograd(lambda points, _: objective(*points.mT)), torch.tensor([start], device="cpu").double()
    points, converged = descend_batch(evaluate, start, steps=steps, tolerance=tolerance)
    return points[0].tolist(), bool(converged)


def test_it_solves_rosenbrock_even_with_gradients_off():
    def rosenbrock(a, b, _):
        return (1 - a) ** 2 + 100 * (b - a**2) ** 2

    with torch.no_grad():
        point, converged = minimise(rosenbrock, -1.2, 1.0, 3.0, steps=1000, tolerance=1e-14)
    assert converged
    assert_close(point, [1.0, 1.0, 3.0], atol=1e-5, rtol=0)


def test_moves_are_bounded_and_running_out_of_steps_is_reported():
    (x,), converged = minimise(lambda x: (x - 100).square(), 0.0, steps=3, tolerance=1e-9)
    assert not converged
    assert LONGEST_MOVE < x <= 3 * LONGEST_MOVE


def test_it_backs_off_from_infinite_and_undefined_values():
    for wall in torch.inf, torch.nan:
        point, _ = minimise(
            lambda x, wall=wall: torch.where(x < 0.5, (x - 0.4) ** 2, wall), 0.0, steps=50, tolerance=1e-14
        )
        assert_close(point, [0.4], atol=1e-6, rtol=0)


def test_a_failed_search_is_convergence_only_where_the_slope_promised_nothing():
    def beside_a_wall(wall, slope, start=0.0):
        return minimise(lambda x: torch.where(x <= 0, -slope * x, wall), start, steps=9, tolerance=1e-6)

    assert beside_a_wall(torch.inf, 1.0) == beside_a_wall(torch.nan, 1.0) == ([0], False)
    assert beside_a_wall(torch.inf, 1.0, start=-1.0) == ([0], False)
    assert beside_a_wall(torch.inf, 1e-4) == ([0], True)
    assert not minimise(lambda x: x * torch.nan, 1.0, steps=9, tolerance=1e-6)[1]


def test_whitened_logarithms_of_unlike_weight_take_fewer_steps_with_the_preconditioner():
    counts = torch.logspace(0, 3, 30).double()
    best = torch.linspace(-1, 1, 30).double().flip(0)

    def variances(points, _):
        return (counts * (2 * points + (2 * (best - points)).exp()) + points.square()).sum(1) / 2

    def solved(*, whitened):
        points = torch.zeros(1, 30).double()
        steps = len(list(descending(by_autograd(variances), points, steps=500, tolerance=1e-2, whitened=whitened)))
        return steps, float(variances(points, None))

    (plain_steps, plain), (steps, value) = solved(whitened=False), solved(whitened=True)
    assert value < plain + 0.01
    assert steps < 0.6 * plain_steps


def test_each_problem_of_a_batch_takes_the_path_that_it_would_alone():
    steepness = torch.tensor([1.0, 100.0, torch.nan, 10.0, 1e4], dtype=torch.float64)
    starts = torch.linspace(-1.2, 0.5, 15, dtype=torch.float64).view(5, 3)
    sizes = []

    def solved(chosen, at_once=None):
        def valleys(points, places):
            sizes.append(len(places))
            bends = steepness[chosen][places, None] * (points[:, 1:] - points[:, :-1] ** 2) ** 2
            return ((1 - points[:, :-1]) ** 2 + bends).sum(1)

        return descend_batch(by_autograd(valleys, at_once), starts[chosen], steps=50, tolerance=1e-12, memory=4)

    with strict_devices():
        points, converged = solved(slice(None))
    assert converged.tolist() == [True, True, False, True, False]
    assert (sizes[0], sizes[-1]) == (5, 1)
    assert_close(points[converged], torch.ones(3, 3).double(), atol=1e-5, rtol=0)
    alone = [solved([problem]) for problem in range(5)]
    assert_close((points, converged), tuple(map(torch.cat, zip(*alone, strict=True))), atol=1e-5, rtol=0)
    assert_close(solved(slice(None), at_once=2), (points, converged), atol=1e-5, rtol=0)
