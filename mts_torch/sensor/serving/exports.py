"""Serving one export after another from a saved state, whatever their dates, overlaps and blank rows."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from mts_torch.errors import InputError
from mts_torch.records.clock import to_index
from mts_torch.records.record import Record
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.estimates import as_table
from mts_torch.sensor.progress import Progress
from mts_torch.sensor.replay import Replay
from mts_torch.sensor.serving import timelines
from mts_torch.sensor.serving.delivery import Export, as_export, deliver, in_its_autumn_hour, refuse_slower
from mts_torch.sensor.serving.playback import play
from mts_torch.sensor.specification import Limits
from mts_torch.sensor.state import SensorState

STRAY_ROWS = 3


class Receipt(NamedTuple):
    """What one export did to a sensor.

    Attributes:
        results: By sample time, the `value` and `fate` of each lab result that was new to it.
        start, end: The sensor's present before and after.
        left: The present that it gave up, because the export's dates showed that to be wrong; else None.
        silent: The tags that it reads and that have no value in the export, the target among them.
        blank_rows: At the end of the export. They get estimates, but the sensor does not move on to them.
    """

    results: pd.DataFrame
    start: pd.Timestamp
    end: pd.Timestamp
    left: pd.Timestamp | None
    silent: list[str]
    blank_rows: int


def checked_export(state: SensorState, record: Record) -> Export:
    export = in_its_autumn_hour(as_export(state.config, record), state.now)
    refuse_slower(state.config, export)
    return export


def predict(state: SensorState, export: Export, spec: Limits | None, progress: Progress) -> pd.DataFrame:
    """Estimates from a state that is not used again."""
    timelines.rejoin(state, int(export.times[0]), export.present)
    issued = play(Replay(state), deliver(state.config, state.labs.columns, export), progress=progress)
    return as_table(issued, state.config.limits, spec, export.zone)


def feed(
    state: SensorState, export: Export, withdraw: Iterable[int], spec: Limits | None, progress: Progress
) -> tuple[pd.DataFrame, Receipt]:
    """Estimates, moving the state on to the export's present."""
    left, fates = state.now, list[tuple[int, float, str]]()
    timelines.rejoin(state, int(export.times[0]), export.present)
    config, start, waiting, replay = state.config, state.now, set(state.labs.waiting), Replay(state, fates=fates)
    delivery = deliver(config, state.labs.columns, export)
    replay.withdraw([(sampled, None) for sampled in withdraw], delivery.results)
    issued, rest, blank = [], delivery.rows(None, export.present), delivery.rows(export.present + 1, None)
    if (resumed := timelines.after_longest_jump(state, rest.rows(state.now + 1, None).times)) is not None:
        issued += play(replay, rest.before(resumed), progress=progress)
        timelines.park(state, resumed)
        rest = rest.rows(resumed, None)
    issued += play(replay, rest, progress=progress)
    timelines.drop_outlived(state)
    if len(blank.times):  # a later export may have their values
        issued += play(Replay(state.copy()), blank, progress=progress)

    fates += [(result.sampled, result.value, "waiting") for result in state.labs.waiting if result not in waiting]
    before, after, given_up = to_index(np.array([start, state.now, left]), export.zone)
    silent = [tag for tag in (config.target, *config.measured) if np.isnan(export.record.channels[tag].values).all()]
    results = _fate_table(fates, export.zone)
    receipt = Receipt(results, before, after, given_up if left > start else None, silent, len(blank.times))
    return as_table(issued, config.limits, spec, export.zone), receipt


def refuse_stray_end(config: FittedConfig, export: Export) -> None:
    """Refuse a few last rows dated far after the rest: while exports end with them, no other row would be new."""
    times = export.times[: export.times.searchsorted(export.present, "right")]
    for first in range(max(len(times) - STRAY_ROWS, STRAY_ROWS), len(times)):
        if times[first] - times[first - 1] > max(times[first - 1] - times[0], config.patience):
            before, stray = to_index(times[first - 1 : first + 1], export.record.zone)
            raise InputError(
                f"The rows end at {before}, but for {len(times) - first} from {stray} on. Saving would move the sensor "
                "there. Mend those times or, if they are right, run again once more rows have followed."
            )


def _fate_table(fates: list[tuple[int, float, str]], zone: str | None) -> pd.DataFrame:
    table = pd.DataFrame(fates, columns=["sampled", "value", "fate"]).astype({"value": float, "fate": "str"})
    return table.set_axis(to_index(table.pop("sampled").to_numpy(np.int64), zone))
