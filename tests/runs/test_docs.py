import shlex
from pathlib import Path

from mts_torch.cli.main import main
from tests.test_manual import blocks


def test_the_commands_of_the_page_run(pytestconfig):
    for line in "".join(blocks(pytestconfig.rootpath / "docs/lightning.md", "bash")).splitlines():
        assert main(shlex.split(line)[1:]) == 0
    assert Path("estimates.csv").read_text().startswith("time,estimate,lower,upper,status,reason")
    assert Path("early.mts").is_file()
