import sys

import numpy as np
import pytest
import torch

import mts_torch as mts
from mts_torch.errors import InputError
from mts_torch.export import tracing
from mts_torch.export.tracing import trace
from tests.export.runtimes import session

ROWS = torch.rand(5, 3, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) + 0.5
FIXED = ROWS[0].roll(1) * 0.9
FACTOR = FIXED[:, :3].tril()


def through_views(x):
    total = FIXED.clone()
    # onnxruntime may fold alpha into the product as a float32; the models' own are whole numbers.
    total.view(1, -1).addmm_(FIXED[:1, :2], torch.stack([x, x.exp()]).flatten(1), beta=0.1, alpha=-6)
    column = total[:, 1]
    total.diagonal().mul_(x[0, :3])
    return total + column.unsqueeze(1)


def in_chunks(x):
    result = x.new_empty(3, 2)
    for row in range(3):
        torch.add(x[row, ::2], x[row, 1::2], alpha=0.1, out=result[row])
    return result.mT


FUNCTIONS = [
    through_views,
    in_chunks,
    lambda x: x.sum() * FIXED + x.amax(0) - x.amin(-1, keepdim=True),
    lambda x: torch.linalg.solve_triangular(FACTOR, x, upper=False),
    lambda x: torch.linalg.solve_triangular(FACTOR.mT, x.mT, upper=True, left=False),
    lambda x: torch.nn.functional.pad(x, (1, 2, 0, 1), value=0.1).softmax(0),
    lambda x: x[:, [3, 0, 0]].flip(0).roll(1, 1).repeat(1, 2).index_select(1, torch.tensor([4, 1])),
    lambda x: x.gather(1, (x > 1).cumsum(1).clamp_max(3)).scatter(0, (x[:1] <= 1).long(), x[2:] * 2),
    lambda x: x.masked_fill((x != x[0, 0]) & (x >= 1).any(0) | (x < 1.4).all(), 0.1),
    lambda x: torch.baddbmm(x[None, :, :3], x[None], FIXED.mT[None]) + (x @ x[0]) * x[0].dot(x[1]),
    lambda x: (0.1 - x).clamp(-1.1, -0.7).lerp(FIXED, x).addcmul(x, x, value=0.1),
    lambda x: torch.addmv(x[:, 0], FIXED, x[1]),
    lambda x: FIXED.clone(),
    *(getattr(torch, name) for name in ("abs", "exp", "log", "neg", "round", "sign", "sqrt", "tanh")),
    *(getattr(torch, name) for name in ("expm1", "log1p", "reciprocal", "sigmoid")),
]


def traced(function, rows):
    model = trace(lambda x: {"y": function(x)}, {"x": ROWS[0]}, "test")
    return session(model.SerializeToString()).run(None, {"x": rows.numpy()})[0]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_graph_does_for_a_batch_what_the_code_does_for_a_row(function):
    np.testing.assert_allclose(traced(function, ROWS), torch.stack([function(row) for row in ROWS]), rtol=1e-13)


def test_a_row_that_would_take_another_branch_gives_nan():
    rows = torch.stack([ROWS[1], -ROWS[1]])
    results = traced(lambda x: x * 2 if (x > 0).all() else x * 3, rows)
    assert (results[0] == 2 * rows[0].numpy()).all()
    assert np.isnan(results[1]).all()


@pytest.mark.parametrize("function", [torch.sin, lambda x: x * float(x.sum()), lambda x: FIXED[(x[0] > 1).long()]])
def test_what_cannot_be_recorded_is_never_taken_for_a_constant(function):
    with pytest.raises(NotImplementedError, match="aten"):
        traced(function, ROWS)


@pytest.mark.parametrize("change", ["moved", "silent", "new operation"])
def test_a_torch_whose_hooks_have_changed_gives_one_message_and_no_file(change, monkeypatch, tmp_path):
    network = mts.FuzzyNetwork(2, 2)
    if change == "moved":
        monkeypatch.delitem(sys.modules, tracing.__name__)
        monkeypatch.setitem(sys.modules, "torch.utils._python_dispatch", None)
    elif change == "silent":
        monkeypatch.setattr(tracing._Recorder, "__enter__", lambda self: self)
        monkeypatch.setattr(tracing._Recorder, "__exit__", lambda *_: None)
    else:
        monkeypatch.setattr(tracing, "NODES", {})
    with pytest.raises(InputError, match="Export it under torch"):
        mts.export_onnx(network, tmp_path / "network.onnx")
    assert not any(tmp_path.iterdir())
