import numpy as np
import pytest

import mts_torch as mts
from mts_torch.sensor.specification import off_spec
from mts_torch.simulate.reactor import reactor
from tests.plants import HOUR, SPLIT, assert_same, go_live

OPEN = [None, None]
SKEWED = np.array([[10.0], [9.0], [14.0]])


@pytest.mark.parametrize(
    ("spec", "limits", "chance"),
    [
        ([9, None], OPEN, 0.05),
        ([None, 14], OPEN, 0.05),
        ([9, 14], OPEN, 0.1),
        ([None, 10], OPEN, 0.5),
        ([None, 9], OPEN, 0.95),
        ([14, None], OPEN, 0.95),
        ([9, 14], [9, 20], 0.05),
        ([None, 10 + 4 * 4.604095 / 2.131847], OPEN, 0.005),
    ],
)
def test_it_agrees_with_an_asymmetric_interval_and_has_heavy_tails(spec, limits, chance):
    assert off_spec(*SKEWED, spec, limits).item() == pytest.approx(chance)


def test_an_interval_without_width_gives_a_number():
    estimate = np.array([0.0, 1.0, 2.0])
    assert off_spec(estimate, estimate, estimate, [None, 1], OPEN).tolist() == [0, 0.5, 1]


def test_it_is_calibrated():
    plant = reactor(90, period="15min", seed=3)
    record, lab = mts.read(plant.sensors, plant.lab), plant.lab[plant.target][SPLIT:]
    estimates = mts.SoftSensor(plant.target, "2h").fit(record, SPLIT).predict(record).reindex(lab.index, method="ffill")
    numbers, limits = estimates.to_numpy()[:, :3].T.astype(float), lab.quantile(np.linspace(0.05, 0.95, 60))
    # Upper and lower limits alike: this plant fouls, and the estimate's slight lag is not the formula's doing.
    chances = np.concatenate([off_spec(*numbers, spec, OPEN) for x in limits for spec in ([None, x], [x, None])])
    outside = np.concatenate([beyond for x in limits for beyond in (lab > x, lab < x)])
    bands = np.digitize(chances, [0.02, 0.1, 0.3, 0.7, 0.9, 0.98])
    for band in range(7):
        assert outside[bands == band].mean() == pytest.approx(chances[bands == band].mean(), abs=0.03)


def test_predict_and_a_saved_stream_carry_it_last(plant, record, sensor, estimates, tmp_path):
    specified = sensor.copy()
    specified.spec = (None, plant.truth.median())
    table = specified.predict(record)[SPLIT:]
    assert list(table) == [*estimates, "off_spec"]
    assert_same(table, estimates, 0)
    assert ((table["off_spec"] > 0.95) == (table["lower"] > plant.truth.median())).all()
    mts.save(specified.stream(), tmp_path / "live.mts")
    steps = go_live(mts.load(tmp_path / "live.mts"), plant, SPLIT, SPLIT + 20 * HOUR)
    np.testing.assert_allclose(steps["off_spec"], table["off_spec"][: len(steps)], atol=1e-8)
    assert "off_spec" not in go_live(sensor.stream(), plant, SPLIT, SPLIT)


@pytest.mark.parametrize("spec", [(5, 1), 5, (1, 2, 3), ("low", None), (np.nan, 1)])
def test_bad_limits_are_refused(spec):
    with pytest.raises(mts.InputError, match="specification limits"):
        mts.SoftSensor("purity", 0, spec=spec)
