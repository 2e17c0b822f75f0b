"""Playing a whole record through a replay, and its estimates as a table."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from mts_torch.errors import InputError
from mts_torch.records.clock import named_zone, to_index
from mts_torch.records.record import Record
from mts_torch.sensor.feed import (
    Arrivals,
    Flags,
    Floats,
    Times,
    arrivals,
    chunks,
    known_after,
    lab_results,
    sensor_times,
    union,
)
from mts_torch.sensor.replay import Issued, Replay
from mts_torch.sensor.state import Facts

Progress = Callable[[str, float], None]  # a stage's name, and how much of it is done

STRAY_ROWS = 3


def quiet(stage: str, done: float) -> None:
    """Progress that shows nothing."""


def play(replay: Replay, record: Record, *, earlier_rows: bool = True, progress: Progress = quiet) -> pd.DataFrame:
    """Estimate at each sensor time, moving the replay on to the record's end.

    Args:
        earlier_rows: Whether to give the rows before the replay's present too, in sample.
    """
    facts, memory = replay.facts, replay.memory
    inputs = _inputs(facts, record)
    lab_tags = [name for name in (find(record, tag) for tag in facts.lab_tags) if name]
    target = find(record, facts.target)
    results = lab_results(record, target, facts.lab_delay) if target else []
    times = sensor_times(record, lab_tags, target)
    if not len(times):
        raise InputError("The data has no sensor rows to estimate for. Give the sensor file too.")
    now, end = memory.now, max(int(times[-1]), memory.now)
    past, future = np.split(times, [times.searchsorted(now)])

    issued: list[Issued] = []
    if earlier_rows and len(past):
        earlier = {tag: channel.between(None, int(past[-1])) for tag, channel in inputs.items()}
        issued += replay.look_back(_pieces(earlier, past, "In sample", progress))
    # An old result that the ledger no longer lists was learnt before, or was too old even then.
    replay.offer_all([result for result in results if result.known > now or result.sampled >= memory.ledger.start])
    for tag, waiting in memory.waiting_inputs.items():
        inputs[tag] = waiting.merged(inputs[tag].between(now + 1, None))
    later = {tag: channel.between(now + 1, end) for tag, channel in inputs.items()}
    for piece in _pieces(later, future, "Replaying", progress):
        issued += replay.advance(*piece)
    memory.waiting_inputs = known_after(inputs, end)
    return _table(issued, named_zone(facts.zone) or record.zone, replay.learner.state.facts.spec is not None)


def refuse_stray_end(record: Record, facts: Facts) -> None:
    """Refuse a few last rows dated far after the rest: a saved state could never come back from their time."""
    times = sensor_times(record, facts.lab_tags, facts.target)
    for first in range(max(len(times) - STRAY_ROWS, STRAY_ROWS), len(times)):
        if times[first] - times[first - 1] > max(times[first - 1] - times[0], facts.patience):
            before, stray = to_index(times[first - 1 : first + 1], record.zone)
            raise InputError(
                f"The rows end at {before}, but for {len(times) - first} from {stray} on. Saving would move the sensor "
                "there for good. Mend those times or, if they are right, run again once more rows have followed."
            )


def check_record(record: object) -> None:
    if not isinstance(record, Record):
        raise InputError(f"Expected a Record, not a {type(record).__name__}. Pass the data through mts.read first.")


def find(record: Record, name: str) -> str | None:
    """The channel's exact name, if the record has it."""
    try:
        return record.find(name)
    except InputError:
        return None


def _inputs(facts: Facts, record: Record) -> dict[str, Arrivals]:
    check_record(record)
    if (facts.zone is None) != (record.zone is None):
        have, lack = ("model", "data") if record.zone is None else ("data", "model")
        raise InputError(
            f"The {have}'s times have a zone and the {lack}'s have none. Read both with the same --timezone."
        )
    inputs = {}
    for tag, delay in zip(facts.habits.tags, facts.delays, strict=True):
        try:
            inputs[tag] = arrivals(record.channel(tag), delay)
        except InputError as error:
            raise InputError(
                f"The model needs the tag {tag!r}. {error} Add it to the export, or fit again with --exclude-tags."
            ) from error
    return inputs


def _pieces(
    inputs: dict[str, Arrivals], wanted: Times, stage: str, progress: Progress
) -> Iterator[tuple[Times, Floats, Flags]]:
    times = union([wanted, *(channel.times for channel in inputs.values())])
    for piece, raw in chunks(inputs, times):
        places = wanted.searchsorted(piece)
        yield piece, raw, wanted.searchsorted(piece, "right") > places
        progress(stage, int(times.searchsorted(piece[-1], "right")) / len(times))


def _table(issued: list[Issued], zone: str | None, specified: bool) -> pd.DataFrame:
    places: dict[tuple[str, str], int] = {}
    codes = [np.array([places.setdefault(pair, len(places)) for pair in part.verdicts])[part.codes] for part in issued]
    times = np.concatenate([np.empty(0, np.int64), *(part.times for part in issued)])
    order = times.argsort(kind="stable")
    rows = np.concatenate([np.empty(0, np.intp), *codes])[order]
    numbers = np.concatenate([np.empty((3 + specified, 0)), *(part.numbers for part in issued)], axis=1)[:, order]
    columns = dict(zip(("estimate", "lower", "upper"), numbers[:3], strict=True))
    for position, name in enumerate(("status", "reason")):
        columns[name] = pd.array([pair[position] for pair in places], dtype="str").take(rows)
    if specified:
        columns["off_spec"] = numbers[3]
    return pd.DataFrame(columns, index=to_index(times[order], zone))
