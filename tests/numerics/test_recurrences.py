import pytest
import torch

from mts_torch.numerics.recurrences import accumulate, chunked


@pytest.mark.parametrize(("steps", "series"), [(1, 1), (33, 2), (3001, 7), (5000, 60)])
@pytest.mark.parametrize("decay", [0.0, 0.8, 0.999])
def test_it_equals_the_loop(steps, series, decay):
    drive = torch.randn(steps, series, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    start = torch.arange(series, dtype=torch.float64)
    expected, state = [], start
    for row in drive:
        expected.append(state := row + decay * state)
    found = accumulate(chunked(drive).contiguous(), decay, start).transpose(0, 1).flatten(0, 1)[:steps]
    torch.testing.assert_close(found, torch.stack(expected), rtol=0, atol=1e-10)
