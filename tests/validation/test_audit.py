import numpy as np
import pandas as pd
import pytest
import torch

import mts_torch as mts
from mts_torch.simulate.turbine import turbine
from mts_torch.validation.audit import audit
from mts_torch.validation.baseline import HealthyBaseline
from mts_torch.validation.faults import STEPPED, Fault, dense_stretches, describe, until_recovery
from tests.devices import strict_devices


def quick(x, **options):
    return audit(mts.SensorValidator(steps=0), x, **options)


def test_stretches_bridge_lapses_and_gaps_but_not_recoveries():
    marks = "..x..." + "xxxxx.xx----xxx" + "." * 12 + "xxxxxx" + "...x"
    flags, read = (torch.tensor([mark in kinds for mark in marks]) for kinds in ("x", "x."))
    assert dense_stretches(flags, read, 5) == [(6, 20), (33, 38)]


def test_each_kind_of_fault_is_listed_with_its_rows_and_size(plant):
    clean = plant(3000)
    x = clean.copy()
    x[1600:1800, 1] -= 1.5
    x[1900:2100, 5] = x[1900, 5]
    x[2150:2300, 8] += 2 * np.random.default_rng(0).normal(size=150)
    x[2320:2335, 7] += 20
    x[2400:, 2] += np.linspace(0, 2, 600)
    x[[1550, 1560], 4] += 9
    x[1700:1720, 1] = np.nan
    found = quick(x)
    kinds = [(fault.column, fault.kind) for fault in found.faults]
    assert kinds == [(1, "bias"), (5, "stuck"), (8, "erratic"), (7, "bias"), (2, "drift")]
    bias, stuck, *_, drift = found.faults
    assert (stuck.first, stuck.last) == (1900, 2099)
    assert (bias.first, bias.last) == pytest.approx((1600, 1799), abs=2)
    assert (bias.size, drift.final_size) == pytest.approx((-1.5, 1.9), abs=0.1)
    assert np.nanmean(abs(found.corrected.numpy() - clean)[1600:].sum(1)) < 0.12
    assert np.array_equal(found.corrected[:1598], x[:1598])
    assert found.corrected[1700:1720, 1].isnan().all()


@pytest.mark.parametrize(("first", "last"), [(200, 400), (400, 600), (900, 1700), (700, 2000)])
def test_a_fault_in_the_first_half_is_not_learnt(plant, first, last):
    x = plant(2000)
    x[first:last, 4] += 1.5
    found = quick(x)
    ((column, *rows, size),) = [fault[:4] for fault in found.faults]
    assert (column, size) == (4, pytest.approx(1.5, abs=0.1))
    assert rows == pytest.approx([first, last], abs=4)
    assert not found.reference[first:last].any()


def test_only_the_user_can_say_that_the_start_is_the_healthy_part(plant):
    x = plant(2000)
    x[300:, 4] += 1.5
    found = quick(x)
    assert not found.faults
    assert "from the start" in found.doubtful[0].doubt
    for refit in (None, 600):
        (fault,) = quick(x, healthy=300, refit=refit).faults
        assert (fault.column, fault.first, fault.last) == pytest.approx((4, 300, 1999), abs=2)


def test_of_two_sensors_that_only_have_each_other_neither_is_condemned(plant):
    x = plant(2000, 6)
    generator = np.random.default_rng(5)
    twins = generator.normal(size=(2000, 1)) + 0.03 * generator.normal(size=(2000, 2))
    twins[1500:, 0] += 1
    found = quick(np.c_[x, twins])
    assert not found.faults
    assert found.doubtful
    assert all({fault.column, fault.rival} == {6, 7} for fault in found.doubtful)


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("ramp", [1, 12])
def test_a_machine_that_switches_off_is_doubted_and_left_as_read(plant, noise, ramp):
    x = plant(2000) + 10
    running = np.interp(np.arange(2000), [1400, 1400 + ramp, 1700, 1700 + ramp], [1, 0, 0, 1])
    x[:, 4] = running * x[:, 4] + noise * np.random.default_rng(1).normal(size=2000)
    found = quick(x)
    assert not found.faults
    assert [(fault.column, fault.doubt) for fault in found.doubtful] == [(4, STEPPED)]
    assert np.array_equal(found.corrected, x)


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("moves", [{1500: 5}, {1400: 4, 1550: 6, 1700: 3.5}, {1400: None}])
def test_a_set_point_that_moves_or_stays_alone_is_doubted(plant, noise, moves):
    generator = np.random.default_rng(2)
    load = generator.uniform(-1.7, 1.7, 50).repeat(40)
    tags = load[:, None] * [1, 2, -1, 0.5] + [noise, 0.05, 0.05, 0.05] * generator.normal(size=(2000, 4))
    for row, level in moves.items():
        tags[row:, 0] = (load[row] if level is None else level) + noise * generator.normal(size=2000 - row)
    found = quick(np.c_[tags, plant(2000, 6)])
    assert not found.faults
    assert {(fault.column, fault.doubt) for fault in found.doubtful} == {(0, STEPPED)}


@pytest.mark.parametrize("error", [np.full(600, 0.2), np.linspace(0, 0.4, 600)])
def test_an_offset_on_a_plant_that_holds_its_loads_is_no_set_point(error):
    x = turbine(1, 4000).x
    x[3000:3600, 3] += error
    assert [fault.column for fault in quick(x).faults] == [3]


def test_a_fault_goes_on_while_its_error_does_though_no_row_is_blamed(plant):
    x = plant(2000)
    x[1200:1900, 4] += 1.5
    validator = mts.SensorValidator(steps=0).fit(x[:1000])
    fault = Fault(4, 1200, 1400, 1.5, 1.5, "bias", "", None)
    later = fault._replace(first=1600, last=1650, doubt="the plant was in an unfamiliar state")
    (whole,) = until_recovery([fault, later], validator.check(x), validator.spread, 20)
    assert whole == fault._replace(last=1899)


def test_a_real_fault_that_outlasts_the_learnt_season_goes_on(shared):
    table = pd.read_csv(shared / "data/AirQualityUCI.csv", sep=";", decimal=",", na_values=[-200]).iloc[:9357, 2:15]
    table = table.drop(columns="NMHC(GT)")
    (fault,) = audit(mts.SensorValidator(), table).faults
    assert (table.columns[fault.column], fault.last) == ("PT08.S4(NO2)", pytest.approx(len(table), abs=10))


@pytest.mark.parametrize("seed", [8, 9])
def test_loads_that_the_reference_lacks_are_no_faults(seed):
    assert not quick(turbine(seed).x[::2]).faults


def test_a_small_error_past_the_learnt_range_is_doubted(plant):
    x = torch.from_numpy(plant(1000))
    validator = mts.SensorValidator(steps=0).fit(x)
    verdict, baseline = validator.check(x), HealthyBaseline(validator, x)

    def doubt(reading, times_clear):
        y, errors = x.clone(), torch.full_like(x[:100, 1], times_clear * baseline.clear[1])
        y[:100, 1] = reading + 1e-3 * x[:100, 1]
        return describe((1, 0, 99), y, verdict, errors, baseline).doubt

    assert "unfamiliar" in doubt(x[:, 1].max() + 0.1, 1.2)
    assert "unfamiliar" not in doubt(x[:, 1].max() + 0.1, 2) + doubt(0, 1.2)


def test_a_real_turbine_that_drifts_has_no_faults(shared):
    assert not audit(mts.SensorValidator(), pd.read_csv(shared / "data/gas_turbine/gt_2012.csv")[::2]).faults


def test_a_bias_that_outlasts_the_learnt_season_is_found(shared):
    x = pd.read_csv(shared / "data/gas_turbine/gt_2011.csv")[::3]
    x.loc[2600:, "TEY"] -= 16
    (fault,) = quick(x).faults
    assert (x.columns[fault.column], fault.first, fault.last) == ("TEY", 867, len(x) - 1)
    assert fault.size == pytest.approx(-16, abs=2)


def test_it_makes_no_tensor_off_its_device(plant):
    x = torch.from_numpy(plant(300, 8))
    x[250:, 1] += 2
    with strict_devices():
        found = quick(x)
    assert [fault.column for fault in found.faults] == [1]
