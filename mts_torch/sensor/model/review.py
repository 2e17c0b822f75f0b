"""Looking back over the stored results, for outliers and for shifts of the target."""

import numpy as np
import torch

from mts_torch.numerics.robust import SHIFT_RUN
from mts_torch.sensor.arrivals import Floats
from mts_torch.sensor.labs import outliers
from mts_torch.sensor.labs.store import LabStore
from mts_torch.sensor.model.posterior import Posterior
from mts_torch.sensor.model.training_set import TrainingSet

MOST_SHIFTS, LEAST_SHIFT = 5, 6.0  # deviations; higher than live, since every sample time is tried


def left_out(posterior: Posterior) -> tuple[Floats, Floats]:
    """Each stored result's error and variance given all the others, on the host."""
    errors, variance = posterior.left_out_errors()
    return errors.cpu().numpy(), variance.cpu().numpy()


def review_latest(store: LabStore, std: float) -> bool:
    """Believe the latest results after all if they show a shift, or hold them back if they are placeholders.

    Returns:
        Whether any stored result is now believed more or less than it was.
    """
    labs = store.table
    if abs(labs.standardised_innovation[-1]) <= outliers.SHIFT_INNOVATION:
        return False
    errors = labs.reading - labs.expected
    doubted = (labs.outlier_variance > 0) | (np.abs(labs.standardised_innovation) > outliers.SHIFT_INNOVATION)
    impossible = outliers.placeholders(labs.reading, doubted)
    start = outliers.shift_start(labs.sampled, labs.standardised_innovation, errors)
    if start is not None and not impossible[start:].all():
        earlier = np.arange(len(labs)) < start
        store.add_shift(int(labs.sampled[start:].min()), np.median(errors[start:]) / std)
        innovations = np.where(earlier, labs.standardised_innovation, 0)
        store.revise(outlier_variance=labs.outlier_variance * earlier, standardised_innovation=innovations)
        return True
    if (believed := impossible & (labs.outlier_variance < outliers.HELD_BACK)).any():
        store.revise(outlier_variance=np.where(believed, outliers.silencing(errors / std), labs.outlier_variance))
    return bool(believed.any())


def review_outliers(data: TrainingSet, posterior: Posterior) -> None:
    """Weigh every stored result by how well the others predict it, under a member's posterior given them all."""
    for _ in range(3):
        before = data.labs.table
        posterior = posterior.kept(data.tensors())
        errors, variance = left_out(posterior)
        found = outliers.outlier_variances_from_others(before.value, errors, variance)
        data.labs.revise(outlier_variance=found, expected=(before.value - errors) * data.config.std + data.config.mean)
        if np.array_equal(before.outlier_variance >= outliers.HELD_BACK, found >= outliers.HELD_BACK):
            return


def find_shifts(data: TrainingSet, posterior: Posterior) -> bool:
    """Let the bias step where the stored results show that the target did; returns whether it does anew.

    If it does, `posterior`, which is given those results, no longer holds.
    """
    labs, sampled, member = data.labs, data.labs.table.sampled, posterior.member
    order = np.argsort(sampled, kind="stable")
    first = np.unique(sampled[order], return_index=True)[1]
    starts = first[SHIFT_RUN : 1 - SHIFT_RUN]

    def steps(posterior: Posterior) -> tuple[Floats, Floats]:
        """The size of a step at each start, in the target's deviations and in its own."""
        parts = posterior.steps(torch.as_tensor(order, device=data.device))
        size, variance = (part.cpu().numpy()[starts] for part in parts)
        return size, np.abs(size) / np.sqrt(variance) / outliers.stretch(*left_out(posterior))

    for count in range(MOST_SHIFTS):
        posterior = data.posterior(member) if count else posterior
        size, significance = steps(posterior) if len(starts) else (np.zeros(1), np.zeros(1))
        best, before = int(significance.argmax()), labs.table
        if significance[best] < LEAST_SHIFT or abs(size[best]) < outliers.SMALLEST_OUTLIER:
            return count > 0
        labs.add_shift(int(sampled[order[starts[best]]]), size[best])
        review_outliers(data, data.posterior(member))
        shifted = labs.table
        labs.revise(shift_variance=before.shift_variance)
        if steps(data.posterior(member))[1][best] < LEAST_SHIFT:  # one wrong result, which the review has silenced
            labs.revise(outlier_variance=np.maximum(before.outlier_variance, shifted.outlier_variance))
        else:
            labs.revise(shift_variance=shifted.shift_variance)
    return True
