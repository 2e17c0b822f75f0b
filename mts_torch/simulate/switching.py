"""Three modes that follow each other on a clock: a stand-in for the hybrid automaton paper's lost system."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mts_torch.errors import InputError

DWELL = 100  # samples in each visit to a mode
SIGNAL_TO_NOISE = 10  # in power, over the paper's four visits
_CLOCK = np.arange(DWELL) / DWELL
SHAPES = {
    "jump": np.stack([-0.7 + 2.1 * _CLOCK, -1.5 * _CLOCK**2, 0.6 + 0.8 * np.cos(np.pi * _CLOCK / 2)]),
    "kink": np.stack([-1 + 2 * _CLOCK, np.ones(DWELL), 1 - 2 * _CLOCK]),
}


class SwitchingRecord(NamedTuple):
    """The noisy signal, the clean one and each sample's mode, all (samples,); and each new segment's first index."""

    y: NDArray[np.float64]
    clean: NDArray[np.float64]
    modes: NDArray[np.int64]
    switches: NDArray[np.int64]


def switching_record(variant: str = "jump", *, samples: int = 400, seed: int = 0) -> SwitchingRecord:
    """Modes 0, 1, 2, 0, ... of 100 samples each, in white noise at 10 dB.

    Args:
        variant: At a switch the level changes ("jump"), or only the slope ("kink").
        samples: The length. The noise variance does not depend on it.
        seed: Of the noise.
    """
    if variant not in SHAPES:
        raise InputError(f"variant must be 'jump' or 'kink', not {variant!r}.")
    shapes = SHAPES[variant]
    visits, ages = np.divmod(np.arange(samples), DWELL)
    modes = visits % len(shapes)
    clean = shapes[modes, ages]
    std = np.sqrt(np.mean(shapes[[0, 1, 2, 0]] ** 2) / SIGNAL_TO_NOISE)
    y = clean + std * np.random.default_rng(seed).normal(size=samples)
    return SwitchingRecord(y, clean, modes, np.arange(DWELL, samples, DWELL))
