"""A scheduled job's sensor after a rollback."""

from dataclasses import replace

import numpy as np

from mts_torch.records.channel import Channel
from mts_torch.records.record import Record
from mts_torch.sensor.arrivals import LabResult
from mts_torch.sensor.replay import Replay
from mts_torch.sensor.serving.delivery import Export, deliver
from mts_torch.sensor.serving.playback import play
from mts_torch.sensor.soft_sensor import SoftSensor
from mts_torch.service.trail.entries import Step, Version
from mts_torch.service.trail.fates import ROLLED_BACK
from mts_torch.service.trail.saved_models import saved_model
from mts_torch.service.trail.store import Trail


def restored(trail: Trail, version: Version, superseded: SoftSensor) -> SoftSensor:
    """The version's sensor, moved on through the runs since. It takes over the results that wait for their time."""
    sensor, table = saved_model(trail, version).sensor.to(superseded.device), trail.results(version.target)
    stands = table["withdrawn"].isna() & (table["fate"] != ROLLED_BACK)
    standing = set(zip(table["sampled"][stands], table["value"][stands], strict=True))
    for step in trail.steps_after(version.step):
        entries = [entry for entry in step.results if entry.row.analysis == version.target]
        results = [LabResult(own.row.sampled, own.known, own.row.value, period=own.row.period) for own in entries]
        replay = Replay(sensor.fitted_state())
        # For good, since the next export may list them again.
        replay.withdraw([key for own in results if (key := (own.sampled, own.value)) not in standing], results)
        learnt = [own for own, entry in zip(results, entries, strict=True) if not entry.withdrawn]
        _play(replay, step, sorted((own for own in learnt if (own.sampled, own.value) in standing), key=_known))
    labs = superseded.fitted_state().labs
    sensor.fitted_state().labs.remember_columns(labs.columns)
    Replay(sensor.fitted_state()).offer(list(labs.waiting))
    return sensor


def _known(result: LabResult) -> int:
    return result.known


def _play(replay: Replay, step: Step, results: list[LabResult]) -> None:
    config, rows = replay.config, step.readings
    channels = {name: Channel(name, rows.times[:0], np.empty(0)) for name in (config.target, *config.offer.measured)}
    for name, values in zip(rows.tags, rows.values.T, strict=True):
        if name in config.offer.measured:
            channels[name] = Channel(name, rows.times, values)
    export = Export(Record(channels), rows.times, replay.state.now, None)
    play(replay, replace(deliver(config, {}, export), results=results), earlier_rows=False)
