"""Lab results beside the inputs at their sample times; for a composite, beside their mean over its period."""

import numpy as np

from mts_torch.sensor.arrivals import Flags, Floats, LabResult, Times
from mts_torch.sensor.composites import LEAST_SHARE, instants
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.inputs.pipeline import InputPipeline, Samples
from mts_torch.sensor.inputs.screen import DOWN, EXCLUDED, RESTARTING, RUNNING
from mts_torch.sensor.labs.held_back import RESTART_REASON
from mts_torch.sensor.labs.outliers import FARTHEST
from mts_torch.sensor.labs.table import LabTable

MOST_INSTANTS = 120  # of a composite's period
PHASE_REASONS = {
    RESTARTING: RESTART_REASON,
    DOWN: "sampled while the unit was down",
    EXCLUDED: "sampled in an excluded period",
}


def with_inputs(config: FittedConfig, inputs: InputPipeline, results: list[LabResult]) -> tuple[LabTable, list[str]]:
    """The results as a table, and for each the reason not to learn it, or ""."""
    sampled = np.array([result.sampled for result in results], np.int64)
    return as_lab_table(config, results, at_samples(inputs, sampled, config.periods(results), config.basis.period))


def at_samples(inputs: InputPipeline, sampled: Times, periods: Times, row_period: int) -> Samples:
    """The inputs at each sample time, or their mean over the period before it."""
    samples = inputs.samples(sampled)
    for place in np.flatnonzero(periods).tolist():
        over = inputs.samples(instants(int(sampled[place]), int(periods[place]), row_period, MOST_INSTANTS))
        samples.lag_features[place], samples.dead[place], samples.logged[place], samples.phase[place] = _mean(over)
    return samples


def as_lab_table(config: FittedConfig, results: list[LabResult], samples: Samples) -> tuple[LabTable, list[str]]:
    """`with_inputs`, from the results' `at_samples`."""
    sampled, known = np.array([(result.sampled, result.known) for result in results], np.int64).T
    reading = np.array([result.value for result in results])
    value = ((reading - config.mean) / config.std).clip(-FARTHEST, FARTHEST)
    reasons = []
    for result, logged, phase in zip(results, samples.logged.tolist(), samples.phase.tolist(), strict=True):
        if not config.allows(result.value):
            reasons.append("outside the physical limits")
        else:
            reasons.append(PHASE_REASONS.get(phase, "") if logged else "sampled before the sensor data")
    return LabTable.of(sampled, known, reading, value, samples.lag_features, samples.dead), reasons


def swing(config: FittedConfig, inputs: InputPipeline, result: LabResult) -> Floats:
    """How far each tag went below and above its mean while a sample was collected, (2, tags); 0 for a grab sample."""
    if not (config.composite or result.period):
        return np.zeros((1, 1))
    samples = _over(config, inputs, result)
    moves = samples.lag_features[:, 0] - _mean(samples)[0][0]
    moves = np.where(samples.dead | (samples.phase > RUNNING)[:, None] | ~samples.logged[:, None], 0, moves)
    return np.stack([moves.min(0), moves.max(0)])


def _over(config: FittedConfig, inputs: InputPipeline, result: LabResult) -> Samples:
    return inputs.samples(instants(result.sampled, config.periods([result]).item(), config.basis.period, MOST_INSTANTS))


def _mean(samples: Samples) -> tuple[Floats, Flags, bool, int]:
    """A period as one row of `Samples`. A short stop or gap is passed over, since the rest of it tells the mean."""
    collecting = samples.logged & (samples.phase < DOWN)
    phases, phase = samples.phase[samples.logged], RUNNING
    if (phases == EXCLUDED).any() or np.mean(samples.logged & (samples.phase <= RUNNING)) < LEAST_SHARE:
        phase = int(phases.max(initial=RUNNING))
    rows = collecting if collecting.any() else slice(None)
    alive = (~samples.dead[rows]).mean(0) >= LEAST_SHARE
    return samples.lag_features[rows].mean(0), ~alive, bool(samples.logged.mean() >= LEAST_SHARE), phase
