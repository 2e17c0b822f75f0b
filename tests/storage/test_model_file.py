import re
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
import torch

import mts_torch as mts
from mts_torch.files import replacing
from mts_torch.storage import model_file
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
    with pytest.raises(mts.InputError, match=r"Linear cannot be saved.*torch\.save"):
        mts.save(torch.nn.Linear(1, 1), tmp_path / "new" / "model.mts")
    with pytest.raises(mts.InputError, match="Path cannot be saved"):  # the arguments swapped
        mts.save(tmp_path / "model.mts", mts.LSSVM())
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


def rewritten(source, path, change):
    """A copy of a file with another header, and the checksum to match."""
    version, header, tensors = model_file._read(source)
    header = change(header)
    metadata = {"mts_format": str(version), "model": header, "checksum": model_file._checksum(header, tensors)}
    safetensors.torch.save_file(tensors, path, metadata)
    return path


@pytest.mark.parametrize("size", [10**8, 10**30, -1, '"many"'])
@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("format_1/fuzzy_network", "rules"),
        ("format_1/multirate_fuzzy", "inputs"),
        ("format_3/aann", "hidden"),
    ],
)
def test_absurd_sizes_are_refused_before_they_are_allocated(tmp_path, name, key, size):
    source = Path(__file__).parent / f"{name}.mts"
    path = rewritten(source, tmp_path / "a.mts", lambda header: re.sub(rf'("{key}": )\d+', rf"\g<1>{size}", header))
    with pytest.raises(mts.InputError, match=r"a\.mts is damaged") as raised:
        mts.load(path)
    assert ("far beyond" in str(raised.value.__cause__)) == (size in (10**8, 10**30))


@pytest.mark.parametrize("header", ["", "[]", "{}", '{"kind": "lssvm", "config": 1}', "[" * 10**5], ids=range(5))
def test_a_header_that_describes_no_model_is_damage(saved, header):
    with pytest.raises(mts.InputError, match="damaged"):
        mts.load(rewritten(saved[1], saved[1], lambda _: header))


def test_neither_a_wrong_device_nor_a_lack_of_memory_is_damage(saved, monkeypatch):
    with pytest.raises(mts.InputError, match="not a device"):
        mts.load(saved[1], device="abacus")
    monkeypatch.setattr(torch.Tensor, "clone", lambda tensor: torch.empty(2**58))
    with pytest.raises(RuntimeError, match="allocate"):
        mts.load(saved[1])
