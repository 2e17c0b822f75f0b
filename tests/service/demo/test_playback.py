import time

import numpy as np

from mts_torch.service.demo.playback import FAILING, Playback
from mts_torch.service.settings import SECOND
from mts_torch.simulate.reactor import reactor

PLANT, ROWS = reactor(10, period="15min"), 500


def test_the_training_record_ends_now_and_has_only_what_was_reported():
    before = time.time_ns()
    playback = Playback(PLANT, ROWS, SECOND)
    record, end = playback.training_record(), playback.time_of(ROWS - 1)
    assert before - SECOND < end <= time.time_ns()
    assert record["feed_flow"].index[-1].value == end
    reported = [own for row in range(ROWS) for own in playback.lab_changes(row) if own.due < ROWS]
    lab = record[PLANT.target]
    assert [(own.sampled, own.value) for own in reported] == [(at.value, value) for at, value in lab.items()]
    assert {playback.time_of(own.due) - own.sampled for own in reported} == {8 * SECOND}


def test_the_live_rows_start_over():
    playback = Playback(PLANT, ROWS, SECOND)
    assert playback.readings(len(PLANT.sensors) + 3).tolist() == PLANT.sensors.iloc[ROWS + 3].tolist()


def test_upsets_come_only_when_asked_for_and_only_after_the_training():
    calm, upset = Playback(PLANT, ROWS, SECOND), Playback(PLANT, ROWS, SECOND, failing_tag="feed_flow", lab_errors=True)
    rows = range(ROWS + 220)
    assert not np.isnan([calm.readings(row) for row in rows]).any()
    assert np.argwhere(np.isnan([upset.readings(row) for row in rows])).tolist() == [[ROWS + k, 0] for k in FAILING]
    true, given = ([[c.value for c in own.lab_changes(row)] for row in rows] for own in (calm, upset))
    wild, corrected, voided = [(right, entered) for right, entered in zip(true, given, strict=True) if right != entered]
    assert true[:ROWS] == given[:ROWS]
    assert wild[1][0] - wild[0][0] > 3 * PLANT.lab[PLANT.target].std()
    assert corrected[1][0] != corrected[1][1] == corrected[0][0]
    assert voided[1] == [*voided[0], None]
