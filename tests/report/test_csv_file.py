import csv

import numpy as np
import pandas as pd

from mts_torch.report.csv_file import write_csv


def test_text_stays_text_and_numbers_stay_exact(tmp_path):
    names = ["=1+1", 'a,"b"\nc', "°C", "time"]
    frame = pd.DataFrame(
        {
            names[0]: [-0.1 - 0.2, np.nan],
            names[1]: ["@SUM(A1)", " -2+3"],
            names[2]: pd.Categorical(["+x", "x=1"]),
            names[3]: pd.to_datetime(["2024-01-01 00:00:00.5", None]),
        },
        pd.date_range("2024-01-01", periods=2, freq="min", name="time"),
    )
    write_csv(frame, tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [
            ["time", "'=1+1", *names[1:]],
            ["2024-01-01 00:00:00", repr(-0.1 - 0.2), "'@SUM(A1)", "'+x", "2024-01-01 00:00:00.500"],
            ["2024-01-01 00:01:00", "", "' -2+3", "x=1", ""],
        ]


def test_an_empty_table_keeps_its_header(tmp_path):
    write_csv(pd.DataFrame({"sensor": [], "size": []}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == "sensor,size\n"
