from itertools import count

import pytest
import torch

from mts_torch.numerics.iteration import until_settled


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("most", "expected"), [(100, (7, 7, True)), (7, (7, 7, True)), (6, (6, 6, False))])
def test_every_device_stops_at_the_same_round(device, most, expected):
    rounds = ((state, torch.tensor(state >= 7)) for state in count(1))
    assert until_settled(rounds, most, torch.device(device)) == expected
