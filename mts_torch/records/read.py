"""Files and DataFrames as one Record."""

from os import PathLike

import pandas as pd

from mts_torch.records.record import Channel, Record


def read(*sources: str | PathLike[str] | pd.DataFrame, **options: object) -> Record:
    """Read CSV files, or DataFrames indexed by time."""
    channels = {}
    for number, source in enumerate(sources):
        frame = source if isinstance(source, pd.DataFrame) else pd.read_csv(source, index_col=0, parse_dates=True)
        times = frame.index.as_unit("ns").asi8
        for name in frame:
            channels[name] = Channel(name, times, frame[name].to_numpy(float), table=str(number))
    return Record(channels)
