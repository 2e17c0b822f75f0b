"""Playing a whole export through a replay."""

from collections.abc import Iterator, Mapping

import numpy as np

from mts_torch.sensor.arrivals import Arrivals, Flags, Floats, Times, row_pieces
from mts_torch.sensor.estimates import Issued
from mts_torch.sensor.progress import Progress, quiet
from mts_torch.sensor.replay import Replay
from mts_torch.sensor.serving.delivery import Delivery
from mts_torch.sensor.serving.timelines import shortest_jump


def play(replay: Replay, delivery: Delivery, *, earlier_rows: bool = True, progress: Progress = quiet) -> list[Issued]:
    """Estimate at each of the delivery's times, moving the replay on to the last.

    Args:
        earlier_rows: Whether to give the rows before the replay's present too, in sample.
    """
    state, inputs, times = replay.state, delivery.inputs, delivery.times
    now, end = state.now, max(int(times.max(initial=state.now)), state.now)
    past, future = np.split(times, [times.searchsorted(now)])

    issued: list[Issued] = []
    if len(future) and future[0] == now and (again := replay.as_issued()):
        issued, future = [again], future[1:]
    state.inputs.fill_in(inputs)
    if earlier_rows and len(past):
        earlier = {tag: inputs[tag].between(None, int(past[-1])) for tag in state.config.offer.tags}
        issued += replay.look_back(_pieces(earlier, past, "In sample", progress))
    replay.follow_withdrawals(delivery.withdrawn, delivery.results)
    replay.offer([result for result in delivery.results if state.labs.may_be_new(result, now)])
    for piece in _pieces(state.inputs.due(inputs, end), future, "Replaying", progress):
        issued += replay.advance(*piece)
    state.labs.remember_columns(delivery.histories(state.labs.columns, end + shortest_jump(state.config)))
    return issued


def _pieces(
    inputs: Mapping[str, Arrivals], wanted: Times, stage: str, progress: Progress
) -> Iterator[tuple[Times, Floats, Flags]]:
    for piece in row_pieces(inputs, wanted):
        yield piece
        progress(stage, int(wanted.searchsorted(piece[0][-1], "right")) / max(len(wanted), 1))
