import pytest
import torch

from mts_torch.numerics.genetic import genetic_search, logistic_step
from tests.devices import strict_devices


@pytest.mark.parametrize("chaotic", [True, False])
def test_it_climbs_to_the_peak_and_never_loses_its_best(chaotic):
    peak, generator = torch.tensor([0.2, 0.9, 0.5]), torch.Generator().manual_seed(0)
    with strict_devices():
        best, history = genetic_search(
            lambda genes: -(genes - peak).square().sum(1), 3, chaotic=chaotic, generator=generator, device=peak.device
        )
    assert (best - peak).abs().max() < 0.02
    assert history == sorted(history)


def test_a_stream_that_would_stick_starts_again():
    streams = torch.tensor([0, 0.25, 0.5, 0.75, 1, 0.1], dtype=torch.float64)
    assert logistic_step(streams, torch.full_like(streams, 0.3)).tolist() == pytest.approx([0.3] * 5 + [0.36])
