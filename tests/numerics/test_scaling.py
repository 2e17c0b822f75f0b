import torch
from torch.testing import assert_close

from mts_torch.numerics.scaling import Scaler


def test_a_constant_column_stays_zero_and_a_tiny_one_is_used():
    wave = torch.arange(1000.0, dtype=torch.float64).sin()
    scaler = Scaler().fit(torch.stack([torch.full_like(wave, 14.62), 1e-9 * wave], 1))
    z = scaler(torch.tensor([14.63, 1e-9], dtype=torch.float64))
    assert z[0] == 0
    assert_close(z[1], (1 - wave.mean()) / wave.std(correction=0))


def test_missing_values_are_ignored_and_a_float32_offset_costs_nothing():
    x = torch.tensor([[101_324.0], [torch.nan], [101_326.0]])
    scaler = Scaler().fit(x)
    assert_close(scaler(x), torch.tensor([[-1.0], [torch.nan], [1.0]]).double(), equal_nan=True)
    assert_close(scaler.inverse(scaler(x)), x.double(), equal_nan=True)
