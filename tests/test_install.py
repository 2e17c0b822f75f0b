import os
import shutil
import subprocess
import sys
from pathlib import Path

# Each config runs one epoch here; tests/runs takes them to their ends.
PROGRAM = """
import sys
import warnings
from importlib.metadata import distribution

import mts_torch
from mts_torch.cli.main import main
from mts_torch.runs.shipped import shipped

warnings.filterwarnings("error", category=EncodingWarning, module="mts_torch")  # text in the locale's encoding
assert mts_torch.__file__.startswith(sys.argv[1]), mts_torch.__file__
assert distribution("mts_torch").entry_points["mts"].load()
assert main(["demo"]) == 0
for name in shipped():
    words = ["--config", f"configs/{name}.yaml", "--trainer.max_epochs", "1", "--out", f"{name}.mts"]
    assert main(["lightning", "fit", *words, "--trainer.accelerator", "cpu"]) == 0
"""


def test_the_demo_and_every_config_run_from_an_installed_wheel(pytestconfig, tmp_path):
    root, source, site, work = pytestconfig.rootpath, *(tmp_path / name for name in ("source", "site", "work"))
    shutil.copytree(root / "mts_torch", source / "mts_torch", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(root / name, source)
    work.mkdir()
    pip, offline = [sys.executable, "-m", "pip", "--quiet"], ["--no-deps", "--no-index"]
    subprocess.run([*pip, "wheel", *offline, "--no-build-isolation", "--wheel-dir", tmp_path, source], check=True)
    subprocess.run([*pip, "install", *offline, "--no-compile", "--target", site, *tmp_path.glob("*.whl")], check=True)
    path = {"PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))}
    python = [sys.executable, "-X", "warn_default_encoding"]
    subprocess.run([*python, "-c", PROGRAM, site], cwd=work, env=os.environ | path, check=True)
    assert (work / "mts-demo/report.html").is_file()
    page = "mts_torch/service/page/static"
    assert {path.name for path in (site / page).iterdir()} == {path.name for path in (root / page).iterdir()}
    assert {path.stem for path in work.glob("*.mts")} == {path.stem for path in Path(root, "configs").iterdir()}
