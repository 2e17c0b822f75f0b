"""Looking back over all stored results, for wrong ones and for steps of the target."""

import numpy as np
import torch

from mts_torch.sensor import screening
from mts_torch.sensor.ensemble_member import EnsembleMember, EnsemblePosterior
from mts_torch.sensor.feed import Floats
from mts_torch.sensor.members import Member
from mts_torch.sensor.posterior import Posterior
from mts_torch.sensor.state import SensorState

MOST_SHIFTS, LEAST_SHIFT = 5, 6.0  # deviations; higher than live, since every sample time is tried


def condition(state: SensorState, member: Member) -> Posterior:
    """A member's posterior given the stored results."""
    with torch.no_grad():
        return (EnsemblePosterior if isinstance(member, EnsembleMember) else Posterior)(member, state.rows())


def left_out(posterior: Posterior) -> tuple[Floats, Floats]:
    """Each stored result's error and variance given all the others, on the host."""
    errors, variance = posterior.left_out_errors()
    return errors.cpu().numpy(), variance.cpu().numpy()


def review_doubts(state: SensorState, member: Member, posterior: Posterior | None = None) -> None:
    """Weigh every stored result by how well the others predict it. The member's `posterior` saves work."""
    labs = state.memory.labs
    for _ in range(3):
        posterior = condition(state, member) if posterior is None else posterior.kept(state.rows())
        errors, variance = left_out(posterior)
        before, labs.doubt = labs.doubt, screening.doubts_from_others(labs.value, errors, variance)
        labs.expected = (labs.value - errors) * state.facts.std + state.facts.mean
        if np.array_equal(before >= screening.HELD_BACK, labs.doubt >= screening.HELD_BACK):
            return


def find_shifts(state: SensorState, member: Member) -> bool:
    """Let the bias step where the stored results show that the target did; returns whether it does anew."""
    labs = state.memory.labs
    order = np.argsort(labs.sampled, kind="stable")
    first = np.unique(labs.sampled[order], return_index=True)[1]
    starts = first[screening.SHIFT_RESULTS : 1 - screening.SHIFT_RESULTS]

    def steps() -> tuple[Floats, Floats]:
        posterior = condition(state, member)
        size, variance = (
            part.cpu().numpy()[starts] for part in posterior.steps(torch.as_tensor(order, device=state.device))
        )
        return size, np.abs(size) / np.sqrt(variance) / screening.stretch(*left_out(posterior))

    for count in range(MOST_SHIFTS):
        size, surprise = steps() if len(starts) else (np.zeros(1), np.zeros(1))
        best, unshifted, doubt = int(surprise.argmax()), labs.shifted, labs.doubt
        if surprise[best] < LEAST_SHIFT or abs(size[best]) < screening.LEAST_WILD:
            return count > 0
        labs.add_shift(int(labs.sampled[order[starts[best]]]), size[best])
        review_doubts(state, member)
        shifted, labs.shifted = labs.shifted, unshifted
        if steps()[1][best] < LEAST_SHIFT:  # it was one wrong result, which the review has now silenced
            labs.doubt = np.maximum(doubt, labs.doubt)
        else:
            labs.shifted = shifted
    return True
