import sqlite3
from contextlib import closing

import pandas as pd
import pytest

import mts_torch as mts
from mts_torch.service import lab_feed
from mts_torch.service.plant import plant_of
from mts_torch.service.site import Site
from tests.plants import SPLIT
from tests.service.bench import PLANT, TARGET, Bench, assert_as_predicted
from tests.service.sources.plants import export

SQL = {
    name: {"sql": {"url": "sqlite:///plant.db", "query": f"select * from {name} where {time} >= :since"}}
    for name, time in (("tags", "time"), ("lab", "sampled"))
}


def write(folder, now):
    """What the plant has written by now, as exports that overlap and as tables."""
    tags, lab = PLANT.sensors[now - pd.Timedelta("1h") : now], PLANT.lab[SPLIT - pd.Timedelta("1D") :]
    lab = lab[: now - pd.Timedelta(PLANT.lab_delay)]
    export(folder / "exports" / f"{now:%d%H%M}.csv", tags.to_csv())
    export(folder / "exports" / "lab.csv", lab.to_csv())
    with closing(sqlite3.connect(folder / "plant.db")) as connection:
        tags[-1:].rename_axis("time").to_sql("tags", connection, if_exists="append")
        lab.rename_axis("sampled").rename(columns={TARGET: "value"}).to_sql("lab", connection, if_exists="replace")


@pytest.mark.parametrize("keys", [SQL, {name: {"folder": "exports"} for name in SQL}], ids=["sql", "folder"])
def test_the_estimates_are_those_of_predict_across_a_restart(tmp_path, monkeypatch, keys):
    monkeypatch.setattr(lab_feed, "REST", 0)
    bench = Bench(tmp_path, polled=False)
    site = Site.model_validate(keys | {"state": ".", "period": "15min", "sensors": ["."]}, context={"folder": tmp_path})
    (tmp_path / "exports").mkdir()
    for cycle, now in enumerate(PLANT.sensors[SPLIT:].index[1:90]):
        write(tmp_path, now)
        if cycle in (0, 8):
            bench.service.close()
            plant = plant_of(site, [bench.sensor])
            bench.tags, bench.lims = plant.tags, plant.lab
            bench.start()
        bench.run()
        if cycle >= 16 and len(bench.results()):  # the lab is polled in real time
            break
    bench.service.close()
    assert len(bench.estimates()) == cycle + 1
    results = bench.results()
    assert len(results) > 0
    lab = pd.DataFrame({name: pd.to_datetime(results[name].astype("int64")) for name in ("sampled", "known")})
    lab[TARGET] = PLANT.lab[TARGET][lab["sampled"]].to_numpy()
    assert_as_predicted(bench.estimates(), bench.sensor.predict(mts.read(PLANT.sensors[:now], lab)))
