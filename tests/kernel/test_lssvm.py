import copy

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import mts_torch as mts
from mts_torch.kernel import tails
from tests.devices import strict_devices

FIXED = {"width": 1.5, "gamma": 200.0}


def sample(rows, columns=3, seed=0, noise=0.05):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(rows, columns, generator=generator, dtype=torch.float64)
    return x, x[:, 0].sin() + 0.5 * x[:, 1] + noise * torch.randn(rows, generator=generator)


def rmse(a, b):
    return float((a - b).square().mean().sqrt())


def refit(model, x, y, query):
    """The bordered system of the textbook, with the scaling that `model` has and the FIXED kernel."""

    def kernel(a, b):
        differences = (a.unsqueeze(1) - b) / model.point_scaler.std
        return torch.exp(-differences.square().sum(-1) / (2 * FIXED["width"] ** 2))

    if y.ndim == 2:
        return torch.stack([refit(model, x[~v.isnan()], v[~v.isnan()], query) for v in y.T], 1)
    system = torch.nn.functional.pad(kernel(x, x) + torch.eye(len(x)).double() / FIXED["gamma"], (1, 0, 1, 0), value=1)
    system[0, 0] = 0
    solution = torch.linalg.solve(system, torch.cat([y.new_zeros(1), y]))
    return kernel(query, x) @ solution[1:] + solution[0]


def assert_equals_refit(model, x, y, tolerance=1e-8):
    query = sample(20, seed=9)[0]
    assert_close(model.predict(query), refit(model, x, y, query), atol=tolerance, rtol=0)


@pytest.fixture(scope="module")
def tuned():
    return mts.LSSVM().fit(*sample(150))


@pytest.fixture(scope="module")
def small():
    return mts.LSSVM(**FIXED).fit(*sample(30))


def test_tuning_reaches_the_noise_and_ignores_idle_columns():
    x, y = sample(1100, columns=10)
    model = mts.LSSVM().fit(x[:600], y[:600])
    assert model.converged
    assert rmse(model.predict(x[600:]), y[600:]) < 0.056
    assert rmse(mts.LSSVM(recipe="paper").fit(x[:200], y[:200]).predict(x[600:]), y[600:]) < 0.3
    covered = (model.predict(x[600:]) - y[600:]).abs() < 1.645 * model.predict_std(x[600:])
    assert 0.84 < covered.double().mean() < 0.96


def test_detail_that_only_dense_rows_show_is_found():
    x = 6 * torch.rand(2000, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    y = (3 * x).sin().prod(1)
    model = mts.LSSVM().fit(x[:1500], y[:1500] + sample(1500, seed=1)[0][:, 0] / 5)
    assert rmse(model.predict(x[1500:]), y[1500:]) < 0.09


def test_a_few_gross_outliers_do_not_mislead_the_tuning():
    x, y = sample(1500, columns=4, seed=1)
    spoilt = y[:1000].clone()
    spoilt[::100] += 5
    assert rmse(mts.LSSVM().fit(x[:1000], spoilt).predict(x[1000:]), y[1000:]) < 0.15


@pytest.mark.parametrize("kind", ["spikes", "rare regime"])
def test_heavy_tails_get_a_second_look(kind, monkeypatch):
    x, truth = sample(3000, columns=5, seed=2, noise=0)
    noise, chance = sample(1000, seed=3)[0].T[:2]
    if kind == "spikes":
        noise = noise * torch.where(chance.abs() > 2.3, 80, 1)
    else:
        truth = truth + 15 * (x.sum(1) / 5**0.5 - 2.2).relu() ** 1.5
    y = truth[:1000] + 0.1 * noise
    with strict_devices():
        model = mts.LSSVM().fit(x[:1000], y)
    monkeypatch.setattr(tails, "HEAVY_KURTOSIS", torch.inf)
    plain = mts.LSSVM().fit(x[:1000], y)
    assert rmse(model.predict(x[1000:]), truth[1000:]) < 0.9 * rmse(plain.predict(x[1000:]), truth[1000:])
    assert torch.autograd.gradcheck(model, x[-2:].requires_grad_(), eps=1e-4, atol=1e-3)


def test_one_output_with_heavy_tails_does_not_blur_another():
    x, y = sample(900, noise=0)
    both = torch.stack([y, x[:, 2] + 8 * (torch.arange(900) % 70 == 0)], 1)[:400]
    both[::7, 0] = torch.nan
    model = mts.LSSVM().fit(x[:400], both)
    assert len(model.amplitudes) < 3  # no term for the tails
    assert model.predict(x).isfinite().all()


def test_retuning_matches_fitting_under_lightning(tuned):
    assert torch.equal(copy.deepcopy(tuned).retune().predict(tuned.x), tuned.predict(tuned.x))


@given(st.lists(st.tuples(st.sampled_from(["add", "delete", "replace"]), st.integers(1, 3), st.integers(0, 99))))
def test_any_run_of_changes_equals_a_refit(small, changes):
    model, (x, y) = copy.deepcopy(small), sample(30)
    rows, given_rows = dict(enumerate(zip(x, y, strict=True))), 30
    for step, (change, count, place) in enumerate(changes):
        x, y = sample(count, seed=step + 1)
        numbers = sorted(rows)[place % len(rows) :][:count]
        if change == "add":
            model.update(x, y)
            rows.update(enumerate(zip(x, y, strict=True), given_rows))
            given_rows += count
        elif change == "replace":
            model.update(x[: len(numbers)], y[: len(numbers)], replace=numbers)
            rows.update(zip(numbers, zip(x, y, strict=True), strict=False))
        elif len(rows) > count:
            model.update(delete=numbers)
            rows = {number: row for number, row in rows.items() if number not in numbers}
    assert sorted(model.numbers.tolist()) == sorted(rows)
    assert_equals_refit(model, *(torch.stack(part) for part in zip(*rows.values(), strict=True)))


@pytest.mark.parametrize("step", [1, 7, 300])
def test_a_capacity_keeps_the_latest_rows_and_seldom_refits(step):
    x, y = sample(400)
    model = mts.LSSVM(capacity=80, **FIXED).fit(x[:100], y[:100])
    solvers = {model.update(x[row : row + step], y[row : row + step]).solver for row in range(100, 400, step)}
    assert model.numbers.tolist() == list(range(320, 400))
    assert len(solvers) < 20
    assert_equals_refit(model, x[320:], y[320:])


def test_repeated_rows_and_one_row_added_100_times_equal_a_refit():
    x, y = (part.repeat_interleave(3, 0) for part in sample(20))
    model, learned = mts.LSSVM(**FIXED).fit(x, y), mts.LSSVM().fit(x, y)
    at_once = copy.deepcopy(learned).update(x[:1].expand(100, -1), y[:1].expand(100))
    for _ in range(100):
        model.update(x[0], y[0])
        learned.update(x[0], y[0])
    assert_equals_refit(model, torch.cat([x, x[:1].expand(100, -1)]), torch.cat([y, y[:1].expand(100)]))
    assert_close(learned.predict(x + 0.1), at_once.predict(x + 0.1), atol=1e-6, rtol=0)


@pytest.mark.parametrize("inducing", [None, 20])
@pytest.mark.parametrize(("size", "label"), [(1.0, 1e20), (1e31, 1.0)])
def test_a_deleted_wild_row_leaves_no_trace(inducing, size, label):
    x, y = sample(100)
    model = mts.LSSVM(inducing=inducing, **FIXED).fit(x, y)
    before = model.predict(x)
    model.update(size * x[:2], [label, label]).update(delete=[100, 101])
    assert_close(model.predict(x), before, atol=1e-8, rtol=0)


@pytest.mark.parametrize("inducing", [None, 1000])
@pytest.mark.parametrize("gaps_from", [0, 45, 50])
def test_several_outputs_with_gaps_match_a_model_each(inducing, gaps_from):
    x, y = sample(50)
    y = torch.stack([y, 100 + 5 * x[:, 2].cos()], 1)
    y[gaps_from::3, 0] = y[gaps_from + 1 :: 4, 1] = torch.nan
    first = 50 if inducing else 44  # with every row an inducing point it is exact
    model = mts.LSSVM(inducing=inducing, **FIXED).fit(x[:first], y[:first]).update(delete=2)
    for row in [*range(first, 50), 2]:
        model.update(x[row], y[row])
    assert_equals_refit(model, x, y, 1e-5)
    left_out = [
        model.y[i]
        - refit(model, *(part[torch.arange(len(part)) != i] for part in (model.x, model.y)), model.x[i : i + 1])[0]
        for i in range(len(model.x))
    ]
    assert_close(model.leave_one_out(), torch.stack(left_out), atol=1e-3 if inducing else 1e-8, rtol=0, equal_nan=True)


def test_leave_one_out_and_std_hold_after_deletions(small):
    model = copy.deepcopy(small).update(*sample(2, seed=1), replace=[3, 4])
    fresh = copy.deepcopy(model).update(*sample(99, seed=2)).update(delete=range(30, 129))
    assert model.solver.normal.numel() > fresh.solver.normal.numel()
    assert_close(model.leave_one_out(), fresh.leave_one_out())
    assert_close(model.predict_std(small.x), fresh.predict_std(small.x))


def test_inducing_points_update_in_place_and_leave_out_exactly():
    x, y = sample(300)
    model = mts.LSSVM(inducing=40, **FIXED).fit(x, y)
    solver, residuals, before = model.solver, model.leave_one_out(), model.predict(x)
    assert_close(y[7] - model.update(delete=7).predict(x[7]), residuals[7])
    assert_close(model.update(x[7], y[7]).predict(x), before)
    assert_close(model.update(x[10:25], y[10:25], replace=range(10, 25)).predict(x), before)
    assert model.solver is solver


def test_100_000_rows_are_approximated_in_bounded_memory():
    x, y = sample(100_500, columns=2)
    model = mts.LSSVM().fit(x[500:], y[500:])
    assert sum(buffer.nbytes for buffer in model.buffers()) < 30e6
    assert rmse(model.predict(x[:500]), y[:500]) < 0.055


def test_times_let_it_follow_a_drift_that_training_did_not_show():
    x, y = sample(300)
    y[200:] += torch.linspace(0, 0.6, 100)
    times = pd.date_range("2024-01-01", periods=300, freq="h", unit="s", tz="UTC")
    steady = mts.LSSVM().fit(x[:200], y[:200]).update(x[200:290], y[200:290])
    drifting = mts.LSSVM().fit(x[:200], y[:200], times=times[:200])
    drifting.update(x[200:290], y[200:290], times=times[200:290].as_unit("ns"))
    assert rmse(drifting.predict(x[290:]), y[290:]) < 0.4 * rmse(steady.predict(x[290:]), y[290:])
    assert rmse(drifting.predict(x[:50], times=times[:50]), y[:50]) < 0.06
    assert torch.equal(drifting.predict(x[:2]), drifting.predict(x[:2], times=times[289]))


def test_with_times_the_earliest_row_leaves_first():
    x, y = sample(6)
    model = mts.LSSVM(capacity=4, **FIXED).fit(x[:5], y[:5], times=[5, 1, 4, 2, 3])
    assert sorted(model.update(x[5], y[5], times=6).numbers.tolist()) == [0, 2, 4, 5]


def test_float32_near_101_325_matches_the_same_values_without_the_offset():
    x, y = ((part + 101_325).float() for part in sample(40))
    centred = mts.LSSVM().fit(x - 101_325, y - 101_325).predict(x - 101_325)
    assert_close(mts.LSSVM().fit(x, y).predict(x) - 101_325, centred, atol=1e-6, rtol=0)


def test_a_constant_column_stays_unused_but_a_constant_target_may_move():
    x, y = sample(1000)
    x[:, 2] = 14.62
    model = mts.LSSVM().fit(x, y)
    assert torch.equal(model.predict(x[:5] + torch.tensor([0, 0, 0.01])), model.predict(x[:5]))
    level = mts.LSSVM().fit(x[:10], torch.full((10,), 7.0))
    assert_close(level.predict(x[20:22]), torch.full((2,), 7.0).double())
    assert level.update(x[10:100], torch.full((90,), 8.0)).predict(x[100:110]).mean() > 7.5


def test_an_output_whose_rows_have_all_left_falls_back_on_its_mean():
    x, y = sample(30)
    y = torch.stack([y, torch.where(torch.arange(30) < 5, 100 + y, torch.nan)], 1)
    for capacity in 1, 20:
        estimates = mts.LSSVM(capacity=capacity).fit(x, y).retune().predict(x)
        assert_close(estimates[:, 1], y[:5, 1].mean().expand(30))


def test_missing_rows_are_left_out_and_keep_their_numbers():
    x, y = sample(20)
    x[1, 0] = y[2] = torch.nan
    model = mts.LSSVM(**FIXED).fit(x, y).update(x[:4], y[:4])
    assert model.numbers.tolist() == [0, *range(3, 21), 23]
    assert model.predict(x[:3]).isnan().tolist() == [False, True, False]


def test_predictions_are_batched_and_differentiable(tuned):
    x = sample(6, seed=1)[0]
    assert_close(tuned.predict(x.view(2, 3, 3)).flatten(), torch.stack([tuned.predict(row) for row in x]))
    assert tuned.predict(x[:0]).shape == (0,)
    assert not tuned.predict(x).requires_grad
    assert torch.autograd.gradcheck(tuned.predict, torch.cat([x[:2], tuned.x[:1]]).requires_grad_())


@pytest.mark.parametrize(("options", "timed"), [({}, True), ({"recipe": "paper"}, False), ({"inducing": 20}, False)])
def test_it_keeps_to_its_device_and_resumes_from_a_file(options, timed, tmp_path):
    x, y = sample(70)
    times = np.arange(70.0) if timed else [None] * 70
    random_state = torch.get_rng_state()
    with strict_devices():
        model = mts.LSSVM(**options).fit(x[:60], y[:60], times=times[:60] if timed else None)
        model.update(x[60], y[60], times=times[60], replace=3)
        assert model.leave_one_out().shape == model.predict_std(x[:60]).shape
    mts.save(model, tmp_path / "model.mts")
    loaded = mts.load(tmp_path / "model.mts").float().double()
    for each in model, loaded:
        for row in range(61, 70):
            each.update(x[row], y[row], times=times[row], delete=row - 50)
    assert_close(loaded.predict(x), model.predict(x), atol=1e-12, rtol=0)
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda m: m.update([[1.0, 2.0]], [1.0]), r"\(rows, 3\)"),
        (lambda m: m.update([[1.0, 2.0, 3.0]], [1.0, 2.0]), "y has shape"),
        (lambda m: m.update([[1.0, 2.0, 3.0]]), "without y"),
        (lambda m: m.update([[1.0, 2.0, 3.0]], [np.inf]), "infinite"),
        (lambda m: m.update([[1.0, 2.0, 3.0]], [1.0], delete=30), "Row 30 is not held"),
        (lambda m: m.update([[1.0, 2.0, 3.0]], [1.0], replace=[1, 2]), "2 rows for 1"),
        (lambda m: m.update([[1.0, 2.0, 3.0]], [1.0], times=1), "without times"),
        (lambda m: m.update(delete=[1, 1]), "more than once"),
        (lambda m: m.update(delete=range(30)), "no rows"),
        (lambda m: m.fit([[1.0]], [1.0]), "at least 2"),
        (lambda m: m.fit([["a"], ["b"]], [1.0, 2.0]), "numbers"),
        (lambda m: m.fit([[1.0], [2.0]], [1.0, 2.0], times=[0, np.nan]), "1 valid"),
        (lambda m: mts.LSSVM().predict([[1.0]]), "not fitted"),
        (lambda m: mts.LSSVM().update(delete=0), "not fitted"),
        (lambda m: mts.LSSVM(recipe="best"), "'default' or 'paper'"),
        (lambda m: mts.LSSVM(gamma=-1), "gamma must be.*not -1"),
        (lambda m: mts.LSSVM(capacity=0), "capacity must be.*not 0"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(small, act, message):
    model = copy.deepcopy(small)
    with pytest.raises(mts.InputError, match=message):
        act(model)
    assert torch.equal(model.predict(small.x), small.predict(small.x))
    assert model.rows_given == 30


def test_the_power_plant_beats_its_published_error(shared):
    table = pd.read_excel(shared / "data" / "Folds5x2_pp.xlsx", engine="calamine").to_numpy()
    train, test = np.split(table, 2)
    assert rmse(mts.LSSVM().fit(train[:, :4], train[:, 4]).predict(test[:, :4]), torch.tensor(test[:, 4])) < 3.787


def test_the_matern_term_stays_only_where_the_rows_need_it():
    random = np.random.default_rng(0)
    x, noise = random.uniform(-2, 2, (300, 2)), 0.1 * random.normal(size=300)
    y = np.stack([np.sin(x[:, 0]) * np.cos(x[:, 1]), np.sign(x[:, 0]) + x[:, 1]]) + noise
    smooth, stepped = mts.LSSVM().fit(np.stack([x, x]), y).unbind()
    assert (len(smooth.amplitudes), len(stepped.amplitudes)) == (1, 2)
    assert float(smooth.predict_std([0.0, 0.0])) == pytest.approx(0.1, rel=0.15)
    assert_close(smooth.predict(x), mts.LSSVM().fit(x, y[0]).predict(x), atol=1e-5, rtol=0)
