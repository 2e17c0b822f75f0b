import re

import yaml

import mts_torch as mts
from mts_torch.cli.main import main


def blocks(path, language):
    return re.findall(rf"```{language}\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL)


def test_the_readme_and_the_live_example_run(pytestconfig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    names = {}
    for page in ("README.md", "docs/live.md"):
        (code,) = blocks(pytestconfig.rootpath / page, "python")
        exec(code, names)
    assert names["now"].lower < names["now"].estimate < names["now"].upper
    assert mts.load("live.mts").held_back().empty


def test_the_config_example_is_accepted(pytestconfig):
    (text,) = blocks(pytestconfig.rootpath / "docs/commands.md", "yaml")
    assert mts.SoftSensor(**yaml.safe_load(text)).gain_signs == {"reflux": 1}


def test_links_lead_somewhere(pytestconfig):
    for page in [pytestconfig.rootpath / "README.md", *pytestconfig.rootpath.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([\w./-]+)(?:#[\w-]*)?\)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
