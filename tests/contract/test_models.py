"""What every public model promises. A new one fails here until it has a case in cases.py."""

import copy
import inspect

import numpy as np
import pandas as pd
import pytest
import torch

import mts_torch as mts
from mts_torch.numerics.module import FittedModule
from tests.contract.cases import ASKED_ROWS, CASES, ROWS, TAGS, assert_alike, fitted, plant, usual
from tests.devices import strict_devices

PUBLIC = {name: getattr(mts, name) for name in mts.__all__}
MODELS = [name for name, value in PUBLIC.items() if inspect.isclass(value) and issubclass(value, FittedModule)]
TRAIN, LATER = plant()
every_model = pytest.mark.parametrize("name", MODELS)


def test_the_cases_are_those_of_the_public_models():
    assert sorted(CASES) == sorted(MODELS)


@every_model
def test_the_answer_is_finite_and_follows_the_rows(name):
    answer = usual(name)[1]
    assert len(answer) == ASKED_ROWS
    assert answer.isfinite().all()
    assert (answer.std(0) > 0).all()


@every_model
def test_a_refit_with_the_same_seed_forgets_the_last_fit_and_leaves_global_generators_alone(name):
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()[1].copy()
    model = fitted(name, 3 * plant(200, seed=1)[0][TAGS[::-1]])
    CASES[name].fit(model, TRAIN)
    assert_alike(CASES[name].ask(model, TRAIN, LATER), usual(name)[1], 1e-9)
    assert torch.equal(torch.get_rng_state(), torch_state)
    assert np.array_equal(np.random.get_state()[1], numpy_state)


@every_model
def test_it_comes_back_whole_from_a_file_and_from_a_state_dict(name, tmp_path):
    model, answer = usual(name)
    mts.save(model, tmp_path / "model.mts")
    torch.save(model.state_dict(), tmp_path / "state.pt")
    rebuilt = type(model)(**model.config())
    rebuilt.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    for twin in mts.load(tmp_path / "model.mts"), rebuilt, copy.deepcopy(model):
        assert twin.config() == model.config()
        assert_alike(CASES[name].ask(twin, TRAIN, LATER), answer, 1e-12)


@every_model
def test_later_tables_are_read_by_their_column_names(name):
    model, answer = usual(name)
    assert_alike(CASES[name].ask(model, TRAIN, LATER[TAGS[::-1]]), answer, 1e-9)


@every_model
def test_the_order_of_the_training_columns_changes_nothing(name):
    train, later = TRAIN[TAGS[::-1]], LATER[TAGS[::-1]]
    assert_alike(CASES[name].ask(fitted(name, train), train, later), usual(name)[1], 1e-4)


@every_model
def test_units_and_offsets_change_nothing(name):
    gains, offsets = pd.Series([1e-9, 1e6, 1, 0.01, 1e3], TAGS), pd.Series([0, -3e7, 101_325, 5, 2e4], TAGS)
    train, later, case = TRAIN * gains + offsets, LATER * gains + offsets, CASES[name]
    answer = case.ask(fitted(name, train), train, later)
    if case.units:
        answer = (answer - torch.tensor(np.array(offsets[case.units]))) / torch.tensor(np.array(gains[case.units]))
    assert_alike(answer, usual(name)[1], 1e-4)


@every_model
def test_one_row_at_a_time_equals_a_batch(name):
    (model, answer), case = usual(name), CASES[name]
    if case.follow:
        singly = case.follow(model, TRAIN, LATER)
    else:
        singly = torch.cat([case.ask(model, TRAIN, LATER[row : row + 1]) for row in range(ASKED_ROWS)])
    assert_alike(singly, answer, 1e-8)


@every_model
def test_future_rows_cannot_alter_past_answers(name):
    (model, answer), half, later = usual(name), ASKED_ROWS // 2, LATER.copy()
    later.iloc[half:] = 50 - 9 * later.iloc[half:]
    changed = CASES[name].ask(model, TRAIN, later)
    assert_alike(changed[:half], answer[:half], 1e-9)
    assert not torch.allclose(changed[half:], answer[half:])


@every_model
def test_it_keeps_to_its_device_and_host_reads_do_not_grow_with_the_rows(name):
    reads = []
    for rows in ROWS, 6 * ROWS:
        train, later = plant(rows, asked=rows // 2)
        with strict_devices() as watch:
            CASES[name].ask(fitted(name, train), train, later)
        reads.append(watch.host_reads)
    # Searches take more or fewer rounds, but a read for each row would add 2,250.
    assert reads[1] - reads[0] < 2 * ROWS


@every_model
def test_under_auto_a_small_job_stays_on_the_cpu_without_looking_for_a_gpu(name, monkeypatch):
    answer = usual(name)[1]
    monkeypatch.setattr("mts_torch.numerics.jobs._visit_gpu", None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert_alike(CASES[name].ask(fitted(name, TRAIN, device="auto"), TRAIN, LATER), answer, 1e-9)


@every_model
@pytest.mark.parametrize("device", ["gpu", "cuda:99"])
def test_a_device_that_is_not_there_is_named(name, device):
    with pytest.raises(mts.InputError, match=f"{device}.*auto"):
        PUBLIC[name](**CASES[name].options, device=device)
