"""Adding a command's own columns to the user's."""

from typing import Any

import pandas as pd


def with_columns(frame: pd.DataFrame, **columns: Any) -> pd.DataFrame:
    """The frame with more columns at its end. One that would take a tag's name gets underscores after its own."""
    named = {}
    for name, values in columns.items():
        while name in frame.columns:
            name += "_"
        named[name] = values
    # `assign` warns if the frame holds many columns apart.
    return pd.concat([frame, frame.iloc[:, :0].assign(**named)], axis=1)
