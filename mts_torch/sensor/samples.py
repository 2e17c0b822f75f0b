"""Lab results beside the inputs at their sample times."""

import numpy as np

from mts_torch.sensor.arrivals import LabResult
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.inputs.pipeline import InputPipeline
from mts_torch.sensor.inputs.screen import DOWN, EXCLUDED, RESTARTING
from mts_torch.sensor.labs.held_back import RESTART_REASON
from mts_torch.sensor.labs.outliers import FARTHEST
from mts_torch.sensor.labs.table import LabTable

PHASE_REASONS = {
    RESTARTING: RESTART_REASON,
    DOWN: "sampled while the unit was down",
    EXCLUDED: "sampled in an excluded period",
}


def with_inputs(config: FittedConfig, inputs: InputPipeline, results: list[LabResult]) -> tuple[LabTable, list[str]]:
    """The results as a table, and for each the reason not to learn it, or ""."""
    sampled, known = np.array([(result.sampled, result.known) for result in results], np.int64).T
    reading, samples = np.array([result.value for result in results]), inputs.samples(sampled)
    value = ((reading - config.mean) / config.std).clip(-FARTHEST, FARTHEST)
    reasons = []
    for result, logged, phase in zip(results, samples.logged.tolist(), samples.phase.tolist(), strict=True):
        if not config.allows(result.value):
            reasons.append("outside the physical limits")
        else:
            reasons.append(PHASE_REASONS.get(phase, "") if logged else "sampled before the sensor data")
    return LabTable.of(sampled, known, reading, value, samples.lag_features, samples.dead), reasons
