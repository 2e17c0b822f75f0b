import numpy as np
import pytest

from mts_torch.sensor.model.health import HealthTest

FIT, LAB_ONLY = 0.2, 1.0


def alarms(*stretches, seed=0, missing=0.0, trained=100):
    """Whether it is degraded after each result. A stretch is a count, the sensor's error, and that of the lab alone."""
    generator, found = np.random.default_rng(seed), []
    test = HealthTest.of(*(generator.standard_t(5, (2, trained)) * [[FIT], [LAB_ONLY]]))
    for count, *sizes in stretches:
        for errors in (generator.standard_t(5, (count, 2)) * sizes).tolist():
            test = test.after(*errors, missing)
            found.append(test.degraded)
    return np.array(found)


def test_few_healthy_sensors_are_ever_degraded():
    assert np.mean([alarms((500, FIT, LAB_ONLY), seed=seed, trained=50).any() for seed in range(60)]) <= 0.05


def test_tags_that_say_nothing_are_found_soon_and_never_accepted():
    assert alarms((1000, LAB_ONLY, LAB_ONLY))[15:].all()


def test_it_recovers_as_soon_after_a_long_fault_as_after_a_short_one():
    for count in (20, 500):
        found = alarms((count, LAB_ONLY, LAB_ONLY), (60, FIT, LAB_ONLY))
        assert found[count]
        assert not found[count + 30 :].any()


@pytest.mark.parametrize(("error", "lab_only"), [(3 * FIT, 2 * LAB_ONLY), (5 * FIT, 5 * LAB_ONLY)])
def test_a_larger_error_is_accepted_in_time_if_the_tags_still_clearly_help(error, lab_only):
    runs = np.array([alarms((200, error, lab_only), seed=seed) for seed in range(10)])
    assert runs[:, 100:].mean() < 0.02


def test_dead_tags_and_single_large_errors_do_not_degrade_it():
    assert not alarms((200, LAB_ONLY, LAB_ONLY), missing=1.0).any()
    assert not alarms((10, FIT, LAB_ONLY), (2, 100, 100), (50, FIT, LAB_ONLY)).any()
