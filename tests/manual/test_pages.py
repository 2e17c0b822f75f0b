"""No example escapes the tests, and what the pages name exists."""

import inspect
import re
import tomllib
from itertools import pairwise
from pathlib import Path

import pytest

import benchmark
from mts_torch.cli.main import COMMANDS
from mts_torch.runs.shipped import shipped
from tests.manual.examples import FENCE, LABELS, PAGES, ROOT, blocks, commands, run
from tests.manual.options import options

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]
COMMAND = re.compile(r"(\.venv/bin/)?(mts|python|pip|pytest) |scripts/")
each_page = pytest.mark.parametrize("name", PAGES)


def prose(page):
    return FENCE.sub("", page)


def unknown_to_benchmark(words, flags):
    """A command and its part, then that part's options, and after `--only` words of the command's source."""
    match words:
        case [] | ["--help"] | [_, "--help"] if words[:-1] == [] or words[0] in benchmark.COMMANDS:
            return []
        case [command, part, *rest] if command in benchmark.COMMANDS and part in benchmark.COMMANDS[command].parts:
            function = benchmark.load(command, part)
            known = {f"--{name.replace('_', '-')}" for name in inspect.signature(function).parameters}
            paths = Path(inspect.getfile(function)).parent.rglob("*.py")
            source = "".join(path.read_text(encoding="utf-8") for path in paths)
            named = [word for before, word in pairwise(rest) if before == "--only" and word.islower()]
            return [flag for flag in flags if flag not in known] + [word for word in named if word not in source]
    return words


def unknown(words):
    """The words of a command that name nothing. Words in capitals stand for the user's own."""
    program, *words = [word.strip("[]") for word in words]
    flags = [word for word in words if word.startswith("--") and word != "--help"]
    match re.sub(r"^\.venv/(bin|Scripts)/", "", program), words:
        case "mts", ["lightning", *rest]:
            from lightning.pytorch import Trainer

            keys = {"--config", "--ckpt_path", "--out", "--print_config"}
            keys |= {f"--trainer.{key}" for key in inspect.signature(Trainer).parameters}
            configs = [word for flag, word in pairwise(rest) if flag == "--config" and word.islower()]
            return [flag for flag in flags if flag not in keys] + [name for name in configs if name not in shipped()]
        case "mts", [command, *_] if command in COMMANDS:
            return [flag for flag in flags if flag not in options(command)]
        case ("mts", [] | ["--help" | "--version"]) | ("python", ["-m", "venv", _]):
            return []
        case "python", ["-m", "mts_torch", *rest]:
            return unknown(["mts", *rest])
        case "python", ["scripts/benchmark.py", *rest]:
            return unknown_to_benchmark(rest, flags)
        case "python", [script, *_] if (ROOT / script).is_file():
            return [flag for flag in flags if f'"{flag}"' not in (ROOT / script).read_text(encoding="utf-8")]
        case "pip", ["install", wanted] | ["install", "--editable", wanted]:
            return [extra for extra in re.findall(r"\w+", wanted.partition(".[")[2]) if extra not in EXTRAS]
        case "pytest", _:
            return [path for path in words if not (ROOT / path).exists()]
    return [] if (ROOT / program).is_file() else [" ".join([program, *words])]


@each_page
def test_every_block_is_run_or_marked(name):
    assert not re.search(r"```|~~~|\n\n {4}", prose(PAGES[name])), "a block is indented, or its fence is open"
    for label, text, line in blocks(PAGES[name]):
        assert LABELS.fullmatch(label), f"line {line}; tests/manual/examples.py lists the labels"
        if label == "text":
            assert not any(COMMAND.match(row) or re.search(r"mts\.\w+\(|import ", row) for row in text.splitlines())


@each_page
def test_commands_that_are_not_run_exist(name):
    spans = [span for span in re.findall(r"`([^`]+)`", prose(PAGES[name])) if COMMAND.match(span)]
    texts = [block.text for block in blocks(PAGES[name]) if block.label == "sh not-run"]
    for text in texts + [span.replace("\n", " ") for span in spans]:
        for words in commands(text):
            assert unknown(words) == [], text


@each_page
def test_links_lead_somewhere(name):
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", PAGES[name]):
        path = (ROOT / name).parent / target if target else ROOT / name
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(path.read_text(encoding="utf-8")), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], target


def test_the_readme_lists_every_page():
    assert [name for name in PAGES if f"]({name})" not in PAGES["README.md"]] == ["README.md"]


@pytest.mark.parametrize(
    "page",
    [
        "```python\nassert False\n```",
        "```sh\nmts inspect absent.csv\n```",
        "```sh\npip install .\n```",
        "```bash\nmts demo\n```",
        "```python\nprint('better by 3')\n```\n```text output\nworse by 3\n```",
    ],
)
def test_a_wrong_example_fails(page, tmp_path):
    with pytest.raises(AssertionError):
        run(page, tmp_path)


@pytest.mark.parametrize(
    "command",
    [
        "mts train",
        "mts fit --split",
        "mts lightning fit --config absent",
        "mts lightning fit --trainer.gpus 2",
        "python scripts/absent.py",
        "python -m mts_torch train",
        "python scripts/benchmark.py accuracy absent",
        "python scripts/benchmark.py accuracy cases CASES --sizes",
        "python scripts/benchmark.py accuracy fuzzy --only absent",
        "python scripts/benchmark.py --absent",
        "pip install .[absent]",
        "scripts/absent",
    ],
)
def test_a_wrong_command_is_found(command):
    assert unknown(command.split())


def test_the_package_as_a_module_is_a_command():
    assert unknown(["python", "-m", "mts_torch", "backtest", "--split", "TIME"]) == []
