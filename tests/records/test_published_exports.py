import numpy as np
import pandas as pd
import pytest

import mts_torch as mts


def test_every_form_reads_as_the_clean_file(shared):
    clean = pd.read_csv(shared / "exports/clean.csv", index_col=0, parse_dates=True)
    paths = [shared / "exports/clean.csv", *(shared / "exports/same").iterdir()]
    assert len(paths) == 19
    for path in paths:
        record = mts.read(path)
        for name, expected in zip(record, clean, strict=True):
            assert record[name].tolist() == clean[expected].dropna().tolist(), path
            assert record[name].index.tz_localize(None).tolist() == clean[expected].dropna().index.tolist(), path


@pytest.mark.parametrize(("name", "cause"), [("header_only", "no rows"), ("day_or_month_first", "--month-first")])
def test_refused_forms_name_their_cause(shared, name, cause):
    with pytest.raises(mts.InputError, match=cause):
        mts.read(shared / f"exports/refused/{name}.csv")


def test_air_quality(shared):
    record = mts.read(shared / "data/AirQualityUCI.csv")
    assert (len(record), len(record["CO(GT)"]), len(record["T"])) == (13, 7674, 8991)
    assert record["T"].index[0] == pd.Timestamp("2004-03-10 18:00")


def test_water_treatment_days(shared):
    record = mts.read(shared / "data/water-treatment.data")
    assert (len(record), len(record["column 3"])) == (38, 527)
    assert record["column 1"]["1990-03-01"] == 44101


def test_files_without_times(shared):
    assert len(mts.read(shared / "data/gas_turbine", period="1h")["NOX"]) == 7411 + 7628
    record = mts.read(shared / "data/tennessee_eastman/d00_te.dat", period="3min")
    assert [len(record.results(f"column {j}").values) for j in (1, 23, 41)] == [960, 480, 192]


def test_sensors_of_the_cases_are_not_touched(shared):
    for path in (shared / "cases").glob("*/sensors.csv"):
        record = mts.read(path)
        for name, expected in pd.read_csv(path, index_col=0).items():
            np.testing.assert_allclose(record.channels[name].values, expected, rtol=1e-14, err_msg=name)


@pytest.mark.parametrize("fill", [pd.Series.ffill, pd.Series.interpolate])
def test_debutanizer_lab_on_the_sensor_grid(shared, fill):
    sensors, lab = (
        pd.read_csv(shared / f"cases/debutanizer/{name}.csv", index_col=0, parse_dates=True)
        for name in ("sensors", "lab")
    )
    results = mts.read(sensors.assign(butane=fill(lab["butane"].reindex(sensors.index)))).results("butane")
    np.testing.assert_array_equal(results.times, lab.index.as_unit("ns").asi8)
    np.testing.assert_allclose(results.values, lab["butane"])
