import torch

import mts_torch as mts


def test_a_row_is_checked_alike_alone_and_among_1000_faulty_rows(plant):
    table = plant(1500)
    validator, rows = mts.SensorValidator(steps=5).fit(table[:499]), table[499:]
    rows[1:, 1] += 5
    among = validator.check(rows)
    assert among.faulty[1:, 1].double().mean() > 0.95
    torch.testing.assert_close(tuple(validator.check(rows[0])), tuple(part[0] for part in among), equal_nan=True)
