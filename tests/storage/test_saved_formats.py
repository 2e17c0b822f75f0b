"""Files written by earlier versions, from simulated data. Never write them again: migrate on loading instead."""

import json
from pathlib import Path

import numpy as np
import pytest

import mts_torch as mts

FOLDER = Path(__file__).parent / "format_1"
ROWS = np.array([[0.1, -0.4], [0.7, 0.2], [-0.5, 0.9]])
READINGS = {"feed_flow": 125.0, "reactor_temperature": 84.0}


def answers(model):
    if isinstance(model, mts.SoftSensor):
        model = model.stream()
    if hasattr(model, "step"):
        return list(model.step("2024-01-06 03:00", READINGS)[1:4])
    if isinstance(model, mts.FuzzyCMeans):
        return model.centres.flatten().tolist()
    return model(ROWS).tolist()


@pytest.mark.parametrize(("name", "expected"), json.loads((FOLDER / "answers.json").read_text()).items())
def test_a_format_1_file_answers_as_it_did_when_saved(name, expected):
    assert answers(mts.load(FOLDER / f"{name}.mts")) == pytest.approx(expected, rel=1e-6)
