"""Files written by earlier versions, from simulated data. Never write them again: migrate on loading instead."""

import json
from pathlib import Path

import numpy as np
import pytest

import mts_torch as mts
from mts_torch.simulate.grades import grades
from mts_torch.simulate.reactor import reactor
from mts_torch.storage.migrations import migrate
from mts_torch.storage.model_file import KINDS, _read, _with_tensors

ROWS = np.array([[0.1, -0.4], [0.7, 0.2], [-0.5, 0.9]])
WIDE = np.array([[0.1, -0.4, -0.3, 0.5], [0.7, 3.2, 0.9, 0.5], [-0.5, 0.9, 0.4, -1.4]])
REACTOR = {"feed_flow": 125.0, "reactor_temperature": 84.0}
GRADES = {"feed_flow": 125.0, "temperature": 182.0, "additive_flow": 26.0, "pressure": 3.6}
QUESTIONS = {
    "aann": lambda model: model(WIDE),
    "denoiser": lambda model: model.score(WIDE),
    "fuzzy_c_means": lambda model: model.centres,
    "gaussian_imputer": lambda model: model.transform(np.where(WIDE > 0.8, np.nan, WIDE)),
    "hybrid_automaton": lambda model: model.simulate(ROWS[:, 0]),
    "r_statistic": lambda model: model.update(ROWS),
    "sample_selector": lambda model: model.select(np.sin(np.arange(600).reshape(200, 3) // 60)).rows,
    "sensor_validator": lambda model: model.check(WIDE).corrected,
}
SAVED = [
    pytest.param(listing.with_name(f"{name}.mts"), expected, id=f"{listing.parent.name}-{name}")
    for listing in sorted(Path(__file__).parent.glob("format_*/answers.json"))
    for name, expected in json.loads(listing.read_text()).items()
]


def answers(path):
    model = mts.load(path)
    if isinstance(model, mts.SoftSensor):
        model = model.stream()
    if not hasattr(model, "step"):
        return QUESTIONS.get(path.stem, lambda model: model(ROWS))(model).flatten().tolist()
    if path.parent.name == "format_1":
        return list(model.step("2024-01-06 03:00", REACTOR)[1:4])
    return [model.step(f"2024-01-15 0{hour}:00", GRADES)[1:4] for hour in range(3)][-1]


@pytest.mark.parametrize(("path", "expected"), SAVED)
def test_a_saved_file_answers_as_it_did(path, expected):
    assert answers(path) == pytest.approx(np.ravel(expected).tolist(), rel=1e-6)


def test_a_sensor_from_before_the_profile_member_goes_on_learning(tmp_path):
    plant, live = grades(60, seed=5), mts.load(Path(__file__).parent / "format_2/soft_sensor.mts").stream()
    names = [member.name for member in live.sensor.state.mixture.members.values()]
    estimates = live.feed(mts.read(plant.sensors.assign(twin=plant.sensors["feed_flow"]), plant.lab))["2024-02-15":]
    assert (estimates["estimate"] - plant.truth).abs().mean() < 0.3 * plant.truth.std()
    assert live.sensor.state.mixture.get_extra_state()["narrowing_step"] == 0  # re-tuned, it has today's interval
    mts.save(live, tmp_path / "again.mts")
    assert [member.name for member in mts.load(tmp_path / "again.mts").sensor.state.mixture.members.values()] == names


def test_a_lightning_checkpoint_of_format_3_gives_its_sensor():
    from mts_torch.sensor.lightning_module import SensorTraining

    plant, path = reactor(days=4, period="15min"), Path(__file__).parent / "format_3/soft_sensor.ckpt"
    module = SensorTraining.load_from_checkpoint(path, model=mts.SoftSensor(plant.target, "2h"))
    estimates = module.model.predict(mts.read(plant.sensors, plant.lab))
    assert estimates["estimate"].iloc[-1] == pytest.approx(4.85014, abs=0.02 * plant.truth.std())


def test_a_run_of_format_3_is_not_resumed_into_stages_of_other_shapes(tmp_path):
    from lightning.pytorch import Trainer

    from mts_torch.sensor.lightning_module import SensorTraining
    from mts_torch.training.whole_table import WholeTable

    plant, path = reactor(days=4, period="15min"), Path(__file__).parent / "format_3/soft_sensor.ckpt"
    trainer = Trainer(devices=1, accelerator="cpu", logger=False, enable_checkpointing=False, default_root_dir=tmp_path)
    table = WholeTable(mts.read(plant.sensors, plant.lab))
    with pytest.raises(mts.InputError, match="earlier release"):
        trainer.fit(SensorTraining(mts.SoftSensor(plant.target, "2h")), table, ckpt_path=path)


def test_every_kind_has_a_saved_file():
    assert {case.values[0].stem for case in SAVED} == set(KINDS)


@pytest.mark.parametrize("path", [case.values[0] for case in SAVED], ids=[case.id for case in SAVED])
def test_a_migrated_file_has_all_the_keys_of_a_new_one(path):
    version, header, tensors = _read(path)
    saved = _with_tensors(json.loads(header), tensors)
    migrate(saved, version)
    assert set(saved["state"]) == set(mts.load(path).state_dict())
