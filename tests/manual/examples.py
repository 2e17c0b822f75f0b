"""Finding and running the examples of the README and docs/. Each page runs by itself, in an empty folder.

A fenced block has one of these labels:

    python        run, with the names of the page's earlier blocks
    sh            run; each line is an `mts` command or a `cd`
    sh not-run    installs, benchmarks and the like, whose commands and options are only checked to exist
    yaml NAME     written to that file
    text output   lines that the example before it must have printed, but for their numbers
    text          equations and listings
"""

import io
import os
import re
import shlex
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from mts_torch.cli.main import main

ROOT = Path(__file__).resolve().parents[2]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
FENCE = re.compile(r"^( *)```([^\n]*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)
LABELS = re.compile(r"python|sh|sh not-run|yaml [\w.]+|text output|text")


class Block(NamedTuple):
    label: str
    text: str
    line: int


def blocks(page):
    return [
        Block(found[2], re.sub(f"(?m)^{found[1]}", "", found[3]), page.count("\n", 0, found.start(3)))
        for found in FENCE.finditer(page)
    ]


def commands(text):
    """The words of each command of a shell block."""
    lines = text.replace("\\\n", " ").replace(" && ", "\n").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def run(page, folder, name="page"):
    """Run a page's examples in order, and return the names that they made."""
    names, printed = {}, io.StringIO()
    with chdir(folder):
        for label, text, line in blocks(page):
            assert LABELS.fullmatch(label), f"{name}:{line} has a block labelled {label!r}; see {__file__}"
            if label in ("python", "sh"):
                with redirect_stdout(printed := io.StringIO()):
                    if label == "sh":
                        _shell(text)
                    else:
                        exec(compile("\n" * line + text, ROOT / name, "exec"), names)
            elif label.startswith("yaml "):
                Path(label.removeprefix("yaml ")).write_text(text, encoding="utf-8")
            elif label == "text output":
                missing = _wording(text) - _wording(printed.getvalue())
                assert not missing, f"{name}:{line} shows {missing}, but the output is\n{printed.getvalue()}"
    return names


def _shell(text):
    for program, *words in commands(text):
        assert program in ("mts", "cd"), f"{program} cannot run here; label the block `sh not-run`"
        if program == "cd":
            os.chdir(*words)
        else:
            assert main(words) == 0, f"mts {shlex.join(words)}"


def _wording(text):
    return {" ".join(re.sub(r"[-+]?\d[\d.,]*", "0", line).split()) for line in text.splitlines() if line.strip()}


def pages(*, of_the_sensor):
    """The pages with examples, in two halves that two test files run side by side."""
    code = {
        name: "".join(block.text for block in blocks(page) if block.label in ("python", "sh"))
        for name, page in PAGES.items()
    }
    return [
        name
        for name in PAGES
        if code[name] and bool(re.search("SoftSensor|lab.delay|mts demo", code[name])) == of_the_sensor
    ]
