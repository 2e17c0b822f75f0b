"""The second half of a fit: members are chosen, tuned under Lightning, and given their first weights."""

import numpy as np
import torch

from mts_torch.errors import InputError
from mts_torch.kernel.tuning import tune
from mts_torch.sensor import screening
from mts_torch.sensor.feed import Floats
from mts_torch.sensor.learner import Learner, condition, review_doubts
from mts_torch.sensor.lineup import FIRST_STEPS, LATER_STEPS, NONLINEAR, choose_tags, optimism, tune_members
from mts_torch.sensor.members import Member
from mts_torch.sensor.mixture import member_weights
from mts_torch.sensor.playback import Progress
from mts_torch.sensor.pupils import adopted, pupil
from mts_torch.sensor.state import SensorState
from mts_torch.sensor.survey import Survey

SCREENING_ROUNDS = 3
MOST_SHIFTS, TRAINING_SHIFT = 5, 6.0  # deviations; higher than live, since every sample time is tried
PUPIL_PENALTY = 1.1  # a pupil has seen every result through its teacher, so it starts with errors above the teacher's


def fit_members(found: Survey, model: str, sister: SensorState | None, seed: int, progress: Progress) -> None:
    """Complete the survey's state."""
    state, memory = found.state, found.state.memory
    stage = "Tuning the members"
    progress(stage, 0.0)
    _fit_kernels(state)
    progress(stage, 0.7)
    errors, variances = _first_errors(state)
    readers = [place for place, member in enumerate(state.members) if member.tags]
    best = min(readers, key=lambda place: np.square(errors[place]).mean(), default=0)
    grid = state.as_tensor(found.grid)
    kernels = len(errors)
    if model in ("fuzzy", "ensemble") and not (readers and len(grid)):
        raise InputError(f"The {model} model needs an input, and the lab results support none. Name one with --inputs.")
    if readers and len(grid) and model != "lssvm" and not any(state.facts.signs):
        teacher, error = condition(state, state.members[best]), float(np.square(errors[best]).mean())
        state.lineup.append(pupil(state, teacher, error, grid, model, seed))
        errors, variances = [*errors, PUPIL_PENALTY * errors[best]], [*variances, variances[best]]
    for member in [] if sister is None else [adopted(state, sister, recentred) for recentred in (False, True)]:
        state.lineup.append(member)
        sister_errors, sister_variance = _issued_errors(state, member)
        errors, variances = [*errors, sister_errors], [*variances, sister_variance]
    memory.mixed = [model in ("auto", "lssvm") or place >= kernels for place in range(len(errors))]
    _first_scores(state, np.stack(errors, axis=1), variances)
    if not all(memory.mixed):
        _dismiss_teachers(state, kernels)
    Learner(state).measure_effects()
    progress(stage, 1.0)


def _fit_kernels(state: SensorState) -> None:
    """Choose, tune and screen in turn, since wild results mislead the first two and the screen needs a model."""
    labs = state.memory.labs
    state.lineup.append(Member("lab results alone", state.device))
    choose_tags(state)
    # A tuned kernel can bend to explain a wrong result; one at its priors cannot.
    _find_shifts(state)
    review_doubts(state, state.members[NONLINEAR])
    for number in range(SCREENING_ROUNDS):
        new = choose_tags(state)
        new = new if number else state.members
        tune_members(state, new, FIRST_STEPS, tune)
        tune_members(state, [member for member in state.members if member not in new], 2 * LATER_STEPS, tune)
        before, shifted = labs.doubt, _find_shifts(state)
        review_doubts(state, state.members[NONLINEAR])
        if not shifted and np.array_equal(before >= screening.HELD_BACK, labs.doubt >= screening.HELD_BACK):
            return


def _find_shifts(state: SensorState) -> bool:
    """Let the bias step where the training results show that the target did; returns whether it does anew."""
    labs, member = state.memory.labs, state.members[NONLINEAR]
    order = np.argsort(labs.sampled, kind="stable")
    first = np.unique(labs.sampled[order], return_index=True)[1]
    starts = first[screening.SHIFT_RESULTS : 1 - screening.SHIFT_RESULTS]

    def steps() -> tuple[Floats, Floats]:
        posterior = condition(state, member)
        size, variance = (
            part.cpu().numpy()[starts] for part in posterior.steps(torch.as_tensor(order, device=state.device))
        )
        stretch = screening.stretch(*(part.cpu().numpy() for part in posterior.left_out_errors()))
        return size, np.abs(size) / np.sqrt(variance) / max(stretch, 0.5)

    for count in range(MOST_SHIFTS):
        size, surprise = steps() if len(starts) else (np.zeros(1), np.zeros(1))
        best, unshifted, doubt = int(surprise.argmax()), labs.shifted, labs.doubt
        if surprise[best] < TRAINING_SHIFT or abs(size[best]) < screening.LEAST_WILD:
            return count > 0
        labs.add_shift(int(labs.sampled[order[starts[best]]]), size[best])
        review_doubts(state, member)
        shifted, labs.shifted = labs.shifted, unshifted
        if steps()[1][best] < TRAINING_SHIFT:  # it was one wrong result, which the review has now silenced
            labs.doubt = np.maximum(doubt, labs.doubt)
        else:
            labs.shifted = shifted
    return True


def _issued_errors(state: SensorState, member: Member) -> tuple[Floats, Floats]:
    labs = state.memory.labs
    counts = torch.as_tensor(labs.known_counts(labs.sampled), device=state.device)
    errors, variance = (part.cpu().numpy() for part in condition(state, member).issued_errors(counts))
    # The first few are guesses from the prior, and say little about a member.
    ramp = np.minimum(np.arange(len(labs)) / 5, 1)
    return errors * ramp * (labs.doubt < screening.HELD_BACK), np.maximum(variance, 1e-12)


def _first_errors(state: SensorState) -> tuple[list[Floats], list[Floats]]:
    issued = [_issued_errors(state, member) for member in state.members]
    errors = [error * optimism(state, member) for member, (error, _) in zip(state.members, issued, strict=True)]
    return errors, [variance for _, variance in issued]


def _first_scores(state: SensorState, errors: Floats, variances: list[Floats]) -> None:
    labs = state.memory.labs
    weights = member_weights(errors, state.memory.mixed)
    scores = np.abs(errors @ weights) / np.sqrt(variances[int(weights.argmax())])
    labs.errors = errors / np.maximum(scores / screening.DOUBTFUL, 1)[:, None]
    labs.score = np.where((labs.doubt < screening.HELD_BACK) & (np.arange(len(labs)) >= 5), scores, np.nan)


def _dismiss_teachers(state: SensorState, kernels: int) -> None:
    memory = state.memory
    del state.lineup[1:kernels]
    del memory.mixed[1:kernels]
    memory.labs.errors = np.delete(memory.labs.errors, np.s_[1:kernels], axis=1)
