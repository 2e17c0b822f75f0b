"""A record as the rows that a MultiRateFuzzy, LSSVM or AANN takes, and their outputs as a table with times."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mts_torch.errors import InputError
from mts_torch.fuzzy.multirate import MultiRateFuzzy
from mts_torch.kernel.lssvm import LSSVM
from mts_torch.numerics.batches import check_single
from mts_torch.records.channel import Channel
from mts_torch.records.record import Record
from mts_torch.records.table import HELD_PERIODS, tabulate
from mts_torch.sensor.arrivals import Floats, LabResult, Times, arrivals
from mts_torch.validation.aann import AANN

TableModel = MultiRateFuzzy | LSSVM | AANN


def input_table(model: TableModel, record: Record, tags: Sequence[str]) -> pd.DataFrame:
    """The tags on the clock that most of their values have. No value shows before it was known.

    A tag on another clock holds its latest value while that is fresh. The fuzzy model fills gaps by itself, and gets
    each value once.
    """
    channels = {tag: _when_known(record.channel(tag), tag) for tag in tags}
    frame = tabulate(Record(channels, record.zone), tags).frame
    times = frame.index.asi8
    for tag, channel in channels.items() if isinstance(model, MultiRateFuzzy) else ():
        if not np.array_equal(channel.times, times):
            channel, column = channel.sampled(), np.full(len(times) + 1, np.nan)
            column[times.searchsorted(channel.times)] = channel.values
            frame[tag] = column[:-1]
    return frame


def target_column(times: Times, results: list[LabResult]) -> Floats:
    """Each result on the row that stood when it was sampled, if that row was fresh. A row takes the mean of its own."""
    sampled = np.array([result.sampled for result in results], np.int64)
    values = np.array([result.value for result in results], float)
    if len(times) < 2:
        return np.full(len(times), np.nan)
    rows = times.searchsorted(sampled, "right") - 1
    fresh = (rows >= 0) & (sampled - times[rows] <= HELD_PERIODS * np.median(np.diff(times)))
    totals, counts = (np.bincount(rows[fresh], weights, len(times)) for weights in (values[fresh], None))
    return np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)


def output_table(model: Any, x: Any, outputs: Tensor) -> pd.DataFrame:
    """A model's outputs on x. If x is a DataFrame they keep its index, and an AANN's keep its tags."""
    outputs = outputs.float() if outputs.dtype == torch.bfloat16 else outputs  # which NumPy lacks
    table = pd.DataFrame(outputs.detach().reshape(len(outputs), -1).cpu().numpy())
    if not isinstance(x, pd.DataFrame) or len(x) != len(table):
        return table.add_prefix("y")
    if isinstance(model, AANN):
        return table.set_axis(x.index).set_axis(model.names or x.columns, axis=1)
    table = table.set_axis(x.index)
    return table.add_prefix("estimate_") if table.shape[1] > 1 else table.set_axis(["estimate"], axis=1)


@torch.no_grad()
def predict_record(model: TableModel, record: Record) -> pd.DataFrame:
    """The outputs at each row's time. A model that was fitted without names takes all the columns, in order."""
    check_single(model, model.batch is not None, "a prediction from files")
    try:
        x = input_table(model, record, model.names or list(record))
    except InputError as error:
        raise InputError(f"The model reads {', '.join(model.names or ['every column'])}. {error}") from error
    if model.names is None and x.shape[1] != (count := _input_count(model)):
        raise InputError(
            f"The model has no tag names, and the files have {x.shape[1]} tags. Give its {count}, in order."
        )
    return output_table(model, x, model(x))


def _input_count(model: TableModel) -> int:
    if isinstance(model, AANN):
        return model.sensors
    return (model.x if isinstance(model, LSSVM) else model.ranges).shape[-1]


def _when_known(channel: Channel, name: str) -> Channel:
    known = arrivals(channel, 0)
    return replace(channel, name=name, times=known.times, values=known.values, known=None)
