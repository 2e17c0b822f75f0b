"""What a new process pays before any work. Every other row is timed without it."""

import sys

from benchmarks.speed.racing import Bench, Job, Program, Race

OURS = "import mts_torch.cli.fit, mts_torch.sensor.soft_sensor, mts_torch.training.trainer"
THEIRS = "import pandas, lightgbm, sklearn.cross_decomposition, sklearn.model_selection, sklearn.svm"


def start_up(rows: int, bench: Bench) -> Race:
    """The imports of `mts fit`, which has the most, and those of the careful engineer's script."""
    return Race(*(Program([sys.executable, "-c", f"{code}; import os; os._exit(0)"]) for code in (OURS, THEIRS)))


JOBS = [Job("start-up", 0, "pandas, scikit-learn, LightGBM", "", start_up)]
