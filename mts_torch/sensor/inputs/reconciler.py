"""Lag features as the members should read them: dead tags filled in, faults taken out, and excursions bounded."""

from typing import NamedTuple

import numpy as np

from mts_torch.sensor.arrivals import Flags, Floats, Rows
from mts_torch.sensor.inputs.checked import CheckedConditions
from mts_torch.sensor.inputs.faults import FaultDetector, Faults, FaultThresholds
from mts_torch.sensor.inputs.imputation import TagImputer
from mts_torch.sensor.inputs.screen import ReadingLimits
from mts_torch.validation.validator import SensorValidator

RANGE_MARGIN = 0.5  # an input counts up to this share of its range beyond that range
FAULT_TOLERANCE = 0.3  # the variance that a fault may add, as a share of the sensor's recent squared error
LEAST_SHARE = 0.01  # of all tags' contributions, for a tag's faults to matter
MANY_TAGS = 32  # beyond it that share falls in proportion


class InputSnapshot(NamedTuple):
    """The input pipeline between two lab results. The last four may have a leading axis of rows.

    Attributes:
        low, high: Each tag's range, in standard deviations: that of training, and of lab results since.
        faults: From `FaultDetector.standing`; empty without a detector.
    """

    limits: ReadingLimits
    imputer: TagImputer | None
    detector: FaultDetector | None
    validator: SensorValidator | None
    checked: CheckedConditions
    low: Floats
    high: Floats
    faults: Floats

    @staticmethod
    def of_rows(snapshots: list["InputSnapshot"], owners: Rows) -> "InputSnapshot":
        """One for rows that each have their own, at `owners`."""
        low, high, faults = (np.array(own)[owners] for own in zip(*(own[-3:] for own in snapshots), strict=True))
        checked = CheckedConditions.of_rows([own.checked for own in snapshots], owners)
        return snapshots[0]._replace(checked=checked, low=low, high=high, faults=faults)


class Reconciled(NamedTuple):
    """Rows of lag features, (rows, windows, tags).

    Attributes:
        lag_features: For the members.
        readings: With dead tags filled in, and nothing else done.
        unknown: The share of each tag's contribution that is lost because it is dead, (rows, tags).
        faults: The sudden faults, or None if there are none.
    """

    lag_features: Floats
    readings: Floats
    unknown: Floats
    faults: Faults | None


class InputReconciler:
    """Reconciles each row by itself, and changes nothing. What holds for each tag is (..., 1, tags).

    Args:
        contributions: The variance that each tag causes in the estimate.
        mean_square: The sensor's recent squared error.

    Attributes:
        bounds: The lowest and highest lag features. They follow the lab results, and so real drift.
    """

    def __init__(self, inputs: InputSnapshot, contributions: Floats, mean_square: float | Floats) -> None:
        self.inputs = inputs
        self.detector = None if inputs.detector is None else inputs.detector.as_it_stood(inputs.faults)
        low, high = inputs.low[..., None, :], inputs.high[..., None, :]
        self.margin = RANGE_MARGIN * (high - low)
        self.bounds = low - self.margin, high + self.margin
        tolerance = FAULT_TOLERANCE * np.asarray(mean_square)[..., None, None]
        least = np.sqrt(tolerance / np.maximum(contributions, 1e-12))
        share = LEAST_SHARE * MANY_TAGS / max(len(contributions), MANY_TAGS)
        matters = (least < self.margin) & (contributions > share * contributions.sum())
        self.thresholds = FaultThresholds(contributions, np.where(matters, least, np.inf))

    def bounded(self, lag_features: Floats) -> Floats:
        return np.minimum(np.maximum(lag_features, self.bounds[0]), self.bounds[1])

    def named_faults(self, rows: Reconciled) -> Floats | None:
        """The size of each sudden or slow fault that would move the estimate, (rows, tags); None without any."""
        detector = self.detector
        if detector is None or (rows.faults is None and not detector.drift.any()):
            return None
        sizes = detector.drift if rows.faults is None else detector.drift + rows.faults.sizes[:, :1]
        return np.broadcast_to((sizes * (np.abs(sizes) > self.thresholds.least))[..., 0, :], rows.unknown.shape)

    def __call__(self, lag_features: Floats, dead: Flags) -> Reconciled:
        imputer, validator, unknown = self.inputs.imputer, self.inputs.validator, dead.astype(float)
        if imputer is not None and dead.any():
            filled, unknown = imputer.fill(self.bounded(lag_features), dead)
            lag_features = np.where(dead[:, None], filled, lag_features)
        if self.detector is not None and validator is not None:
            faults = self.detector.find(validator, lag_features, dead, self.thresholds)
            if faults is not None:
                corrected = lag_features - self.detector.corrections(faults)
                return Reconciled(self.bounded(corrected), lag_features, unknown, faults)
        return Reconciled(self.bounded(lag_features), lag_features, unknown, None)
