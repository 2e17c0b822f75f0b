import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from mts_torch.errors import InputError
from mts_torch.numerics.module import FittedModule, resolve_device


class Toy(FittedModule):
    def __init__(self, *, size=2, device=None):
        super().__init__(device)
        self.size = size
        self.register_fitted("factor")
        self.weight = torch.nn.Parameter(torch.zeros(size, dtype=torch.float64))


def test_loading_resizes_buffers_and_parameters():
    fitted, fresh = Toy(size=3), Toy()
    fitted.factor = torch.eye(4, dtype=torch.float64) / 3
    fresh.load_state_dict(fitted.state_dict())
    assert_close(fresh.state_dict(), fitted.state_dict())


def test_a_parent_in_float32_leaves_buffers_exact():
    toy = Toy()
    toy.factor = torch.tensor([101_325.001], dtype=torch.float64)
    torch.nn.Sequential(toy).float()
    assert toy.factor.item() == 101_325.001
    assert toy.weight.dtype == torch.float32


def test_the_config_rebuilds_it_on_any_device():
    assert Toy(size=5, device="cpu").config() == {"size": 5}


def test_arrays_of_any_layout_become_float64_and_tensors_keep_gradients():
    array = np.arange(3, dtype=">i4")[::-1]
    array.flags.writeable = False
    assert_close(Toy().as_tensor(array), torch.tensor([2.0, 1.0, 0.0], dtype=torch.float64))
    assert Toy().as_tensor(torch.ones(1, requires_grad=True)).requires_grad
    with pytest.raises(InputError, match="numbers"):
        Toy().as_tensor([[1.0], [1.0, 2.0]])


@pytest.mark.parametrize("device", ["gpu", "meta", "cuda:99"])
def test_a_device_that_is_not_there_is_named(device):
    with pytest.raises(InputError, match=device):
        resolve_device(device)


@pytest.mark.parametrize(
    "times", [pd.date_range("2024", periods=2), pd.date_range("2024", periods=2, tz="UTC"), pd.to_timedelta([1, 2])]
)
def test_times_are_refused_since_their_numbers_depend_on_the_unit_that_they_are_held_in(times):
    with pytest.raises(InputError, match="Column 'stamp' holds times"):
        Toy().as_tensor(pd.DataFrame({"flow": [1.0, 2.0], "stamp": times}))
    for values in times, pd.Series(times), times.values:
        with pytest.raises(InputError, match="are times"):
            Toy().as_tensor(values)
