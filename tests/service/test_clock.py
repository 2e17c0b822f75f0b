import threading

import pytest

from mts_torch.service.clock import Clock

SECOND, START = 10**9, 1_700_000_000 * 10**9


class Machine:
    """The `time` module of a machine whose wall clock can be set, and that sleeps in no time."""

    def __init__(self):
        self.steady, self.offset = 5 * SECOND, START

    def time_ns(self):
        return self.steady + self.offset

    def monotonic_ns(self):
        return self.steady

    def monotonic(self):
        return self.steady / SECOND

    def sleep(self, seconds):
        self.steady += int(seconds * SECOND) + 1


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.setattr("mts_torch.service.clock.time", made := Machine())
    return made


def ticks(clock, count):
    found = [clock.wait(threading.Event()) for _ in range(count)]
    return [((tick.time - START) // SECOND, tick.missed, bool(tick.doubt)) for tick in found]


def test_ticks_are_multiples_of_the_period_and_late_ones_are_counted(machine):
    clock = Clock(10 * SECOND)
    assert ticks(clock, 2) == [(10, 0, False), (20, 0, False)]
    machine.sleep(35)
    assert ticks(clock, 2) == [(50, 2, False), (60, 0, False)]


def test_a_jump_that_is_undone_leaves_no_trace(machine):
    clock = Clock(10 * SECOND)
    machine.offset += 365 * 86400 * SECOND
    assert ticks(clock, 2) == [(10, 0, True), (20, 0, True)]
    machine.offset = START
    assert ticks(clock, 1) == [(30, 0, False)]


@pytest.mark.parametrize(("jump", "doubted"), [(25, 3), (-25, 3), (86400, 61)])
def test_a_jump_is_believed_once_it_has_lasted(machine, jump, doubted):
    clock = Clock(10 * SECOND)
    machine.offset += jump * SECOND
    found = ticks(clock, 70)
    assert sum(doubt for _, _, doubt in found) in (doubted - 1, doubted)
    assert found[-1] == ((machine.time_ns() - START) // SECOND, 0, False)


def test_a_small_step_back_repeats_no_tick(machine):
    clock = Clock(SECOND)
    first = ticks(clock, 1)
    machine.offset -= 3 * SECOND // 2
    assert first + ticks(clock, 2) == [(6, 0, False), (7, 0, False), (8, 0, False)]


def test_a_stop_ends_the_wait(machine):
    (stop := threading.Event()).set()
    assert Clock(SECOND).wait(stop) is None
