"""Coming back from a jump in time.

When rows jump ahead, nothing tells a long stop of the plant from a wrong date. So the sensor follows them, and parks
its state from before the jump. Rows that later fall inside the jump are served from that state.
"""

from copy import deepcopy

import numpy as np

from mts_torch.sensor.arrivals import Times
from mts_torch.sensor.config import FittedConfig
from mts_torch.sensor.state import ParkedState, SensorState

SHORTEST_JUMP, JUMP_PERIODS = 12 * 3600 * 10**9, 20
MOST_PARKED = 3


def shortest_jump(config: FittedConfig) -> int:
    """The gap between two rows beyond which the state is parked."""
    return max(SHORTEST_JUMP, JUMP_PERIODS * config.basis.period)


def after_longest_jump(state: SensorState, times: Times) -> int | None:
    """The first of these later rows after their longest gap, if that is a jump."""
    steps = np.diff(times, prepend=state.now)
    return int(times[steps.argmax()]) if steps.max(initial=0) > shortest_jump(state.config) else None


def park(state: SensorState, resumed: int) -> None:
    """Keep the state as it is, since it is about to jump to the time `resumed`."""
    parked = sorted([*state.parked, _parked(state)], key=lambda own: own.now)
    if len(parked) > MOST_PARKED:  # the oldest is from before a run of wrong dates, and the latest from before one
        del parked[1]
    state.parked, state.resumed = parked, resumed


def rejoin(state: SensorState, first: int, last: int) -> None:
    """Change to the parked state that rows from `first` to `last` continue, if they do not continue the present one."""
    now, resumed, jump = state.now, state.resumed, shortest_jump(state.config)
    earlier, later = last < resumed - jump // 2, first > now + jump
    fitting = [own for own in state.parked if (earlier and own.now < last) or (later and now < own.now <= last)]
    if not fitting:
        return
    chosen = max(fitting, key=lambda own: own.now)
    others = [*(own for own in state.parked if own is not chosen), _parked(state)]
    state.load_state_dict(chosen.state)
    state.parked = others


def drop_outlived(state: SensorState) -> None:
    """Forget a later state once its time has come, and an earlier one once the rows have outlasted the jump."""
    now, resumed = state.now, state.resumed
    state.parked = [
        own for own in state.parked if (now < own.resumed if own.now > now else now - resumed <= resumed - own.now)
    ]


def _parked(state: SensorState) -> ParkedState:
    parked, state.parked = state.parked, []
    try:
        return ParkedState(state.now, state.resumed, deepcopy(state.state_dict()))
    finally:
        state.parked = parked
