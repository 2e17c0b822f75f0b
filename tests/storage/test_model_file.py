import pytest
import safetensors
import safetensors.torch
import torch

import mts_torch as mts
from mts_torch.files import replacing
from mts_torch.storage.model_file import FORMAT_VERSION
from tests.plants import SPLIT, assert_same, small_plant


@pytest.fixture
def saved(tmp_path):
    model, path = mts.FuzzyNetwork(3, 4, seed=5), tmp_path / "model.mts"
    mts.save(model, path)
    return model, path


def test_a_model_comes_back_from_one_file(saved):
    model, path = saved
    x = torch.randn(5, 3)
    assert torch.equal(mts.load(path)(x), model(x))
    assert list(path.parent.iterdir()) == [path]


def test_every_truncation_and_flipped_bit_is_noticed(saved):
    _, path = saved
    whole = path.read_bytes()
    for place in range(0, len(whole), 7):
        flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        for damaged in (whole[:place], flipped):
            path.write_bytes(damaged)
            with pytest.raises(mts.InputError, match="damaged"):
                mts.load(path)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    safetensors.torch.save_file({}, tmp_path / "new.mts", {"mts_format": str(FORMAT_VERSION + 1)})
    with pytest.raises(mts.InputError, match="Upgrade"):
        mts.load(tmp_path / "new.mts")


def test_other_objects_are_refused(tmp_path):
    with pytest.raises(mts.InputError, match="Linear cannot be saved"):
        mts.save(torch.nn.Linear(1, 1), tmp_path / "new" / "model.mts")
    assert not list(tmp_path.iterdir())


def test_a_failed_write_leaves_the_earlier_files(saved):
    _, path = saved
    before = path.read_bytes()

    def fail_midway():
        with replacing(path, path.parent / "deep" / "er" / "other") as drafts:
            drafts[0].write_bytes(b"half")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        fail_midway()
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_sensors_state_dict_loads_with_weights_only(tmp_path):
    plant = small_plant(days=14)
    record = mts.read(plant.sensors, plant.lab)
    sensor, twin = mts.SoftSensor(plant.target, "2h").fit(record, SPLIT), mts.SoftSensor(plant.target, "2h")
    torch.save(sensor.state_dict(), tmp_path / "state.pt")
    twin.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    assert_same(twin.predict(record), sensor.predict(record), 0)


def test_saving_keeps_links_and_permissions_and_refuses_a_folder(saved):
    _, path = saved
    link = path.with_name("link.mts")
    link.symlink_to(path)
    path.chmod(0o600)
    mts.save(mts.FuzzyNetwork(2, 2), link)
    assert (link.is_symlink(), mts.load(path).inputs, path.stat().st_mode & 0o777) == (True, 2, 0o600)
    with pytest.raises(mts.InputError, match="Name a file"):
        mts.save(mts.FuzzyNetwork(2, 2), path.parent)
