"""Readings that plants do give, and that careless scaling gets wrong, put to every public model."""

import numpy as np
import pytest

from tests.contract.cases import CASES, TAGS, assert_alike, fitted, plant

# A plain network is given rows that its user has scaled.
every_model = pytest.mark.parametrize("name", [name for name in CASES if name != "FuzzyNetwork"])


@every_model
def test_float32_near_101_325_gives_what_it_does_without_the_offset(name):
    high = [(table + 101_325).astype(np.float32) for table in plant(120)]
    low = [table.astype(np.float64) - 101_325 for table in high]
    answer, expected = (CASES[name].ask(fitted(name, train), train, later) for train, later in (high, low))
    assert_alike(answer - 101_325 if CASES[name].units else answer, expected, 1e-3)


@every_model
def test_a_column_of_1000_times_14_62_is_constant_and_14_63_later_moves_no_other(name):
    train, later = (table.assign(level=14.62) for table in plant(1000))
    model, case = fitted(name, train), CASES[name]
    if name == "SampleSelector":  # it is asked nothing later, so its choice is compared with that without the column
        assert model.select(train).indices.equal(model.select(train.drop(columns="level")).indices)
        return
    same, moved = (case.ask(model, train, later.assign(level=level)) for level in (14.62, 14.63))
    if same.shape[1:] == (len(TAGS),):
        same, moved = (answer[:, [tag != "level" for tag in TAGS]] for answer in (same, moved))
    assert_alike(moved, same)
