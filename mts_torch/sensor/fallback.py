"""What dead and faulty tags cost an estimate: how far it falls back on lab results alone, and how much wider it is."""

from typing import NamedTuple

import numpy as np

from mts_torch.sensor.arrivals import Floats
from mts_torch.sensor.inputs.pipeline import Samples
from mts_torch.sensor.inputs.reconciler import InputReconciler, Reconciled
from mts_torch.sensor.inputs.screen import BRIDGED, DOWN, RESTARTING, Screened

RESTART_VARIANCE = 0.25  # of all tags' contributions, while the windows still hold the stop


class Fallback(NamedTuple):
    """For each row.

    Attributes:
        lost: How far to fall back on lab results alone, or None if not at all.
        added_variance: The variance that dead and faulty tags add.
    """

    lost: Floats | None
    added_variance: Floats


def fallback(
    contributions: Floats, reconciler: InputReconciler, rows: Screened | Samples, reconciled: Reconciled
) -> Fallback:
    """`contributions` are the variance that each tag causes in the estimate."""
    added = reconciled.unknown @ contributions
    if reconciled.faults is None and not (np.count_nonzero(added) or np.count_nonzero(rows.phase)):
        return Fallback(None, added)
    share = np.minimum(added / max(contributions.sum(), 1e-12), 1)
    # A stop reaches the product late, so the last readings serve until they are stale.
    lost = np.where((rows.phase >= DOWN) & rows.dead.any(1), 1.0, share**2)
    lost[lost < 1e-4] = 0
    added = added + ((rows.phase == RESTARTING) | (rows.phase == BRIDGED)) * RESTART_VARIANCE * contributions.sum()
    if reconciled.faults is not None and reconciler.detector is not None:
        added = added + reconciler.detector.variances(reconciled.faults) @ contributions
    return Fallback(lost if lost.any() else None, np.minimum(added, 1) * (1 - lost))
