import errno
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch

import mts_torch
from mts_torch.cli import inspect, predict
from mts_torch.cli.main import main
from mts_torch.errors import InputError


def fail(error, cause=None):
    raise error from cause


@pytest.mark.parametrize(("returned", "status"), [(None, 0), (3, 3)])
def test_a_command_chooses_its_exit_status(monkeypatch, returned, status):
    monkeypatch.setattr(inspect, "run", lambda arguments: returned)
    assert main(["inspect", "a.csv"]) == status


@pytest.mark.parametrize(
    "work",
    [
        lambda: bytearray(2**60),
        lambda: np.empty(2**57),
        lambda: np.empty((2**40, 2**40)),
        lambda: torch.empty(2**58),
        lambda: torch.empty(2**40, 2**40),
        lambda: pa.allocate_buffer(2**60),
        lambda: fail(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")),
        lambda: fail(OSError(errno.ENOMEM, "in mapping a file")),
        lambda: fail(InputError("a.csv is damaged."), MemoryError()),
    ],
)
def test_running_out_of_memory_gives_one_message(monkeypatch, capsys, work):
    monkeypatch.setattr(inspect, "run", lambda arguments: work())
    assert main(["inspect", "a.csv"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("mts: There is not enough memory")


def test_a_fault_of_the_program_keeps_its_traceback(monkeypatch):
    monkeypatch.setattr(inspect, "run", lambda arguments: torch.ones(2) + torch.ones(3))
    with pytest.raises(RuntimeError, match="must match"):
        main(["inspect", "a.csv"])


def test_wildcards_are_expanded_in_models_and_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("a.mts", "b.mts", "1.csv", "2.csv"):
        Path(name).touch()
    given = []
    monkeypatch.setattr(predict, "run", given.append)
    assert main(["predict", "*.mts", "?.csv", "--out", "out"]) == 0
    assert (given[0].model, given[0].files) == (Path("a.mts"), ["b.mts", "1.csv", "2.csv"])
    assert main(["inspect", "*.txt"]) == 2
    assert "no file or folder '*.txt'" in capsys.readouterr().err
    assert main(["inspect", "1*.csv"]) == 2
    assert "1.csv" in capsys.readouterr().err


def test_without_a_command_it_gives_its_version_or_its_commands(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"mts {mts_torch.__version__}\n"
    assert main([]) == 2
    assert "Name a command: demo, inspect, backtest" in capsys.readouterr().err
