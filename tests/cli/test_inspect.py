import json
import subprocess
import sys

import pytest

from mts_torch.cli.main import main

EXPORT = """Unit 2
time;feed;grade;纯度;dead
;t/h;;%;
13.03.2024 01:00;1,5;A;97;Bad
13.03.2024 02:00;2,5;A;;Bad
13.03.2024 03:00;-9999;B;;Bad
13.03.2024 04:00;3,5;B;;Bad
13.03.2024 05:00;4,5;B;;Bad
13.03.2024 06:00;5,5;B;;Bad
13.03.2024 16:00;6,5;A;98;Bad
"""


@pytest.fixture
def export(tmp_path):
    (tmp_path / "export.csv").write_text(EXPORT, encoding="utf-8")
    return str(tmp_path / "export.csv")


def test_json(export, capsys):
    assert main(["inspect", export, "--json", "--timezone", "Europe/Berlin"]) == 0
    summary = json.loads(capsys.readouterr().out)
    feed, grade, purity, dead = summary["channels"].values()
    assert feed | {"table": ""} == {
        **{"count": 6, "mean": 4, "min": 1.5, "max": 6.5, "unit": "t/h", "period_s": 3600, "kind": "sensor"},
        **{"first": "2024-03-13T01:00:00+01:00", "last": "2024-03-13T16:00:00+01:00"},
        **{"gaps": 1, "longest_gap_s": 36000, "delay_s": None, "table": ""},
    }
    assert grade["states"] == {"grade=a": 3, "grade=b": 4}
    assert (purity["kind"], dead["count"], dead["mean"]) == ("lab", 0, None)
    assert any("-9999" in note for note in summary["notes"])


def test_table(export, capsys):
    assert main(["inspect", export]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].split()[:9] == ["feed", "6", "1", "h", "1.5", "4", "6.5", "t/h", "1,"]
    assert any("decimal comma" in line for line in lines)


def test_an_ambiguous_file_exits_with_2_until_settled(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("time,a\n01/02/2024,1\n")
    assert main(["inspect", str(tmp_path / "a.csv")]) == 2
    assert "--day-first or --month-first" in capsys.readouterr().err
    assert main(["inspect", str(tmp_path / "a.csv"), "--month-first"]) == 0
    assert "2024-01-02" in capsys.readouterr().out


def test_needs_neither_torch_nor_a_unicode_terminal(export):
    code = """if True:
        import sys
        from mts_torch.cli import inspect, main
        assert "pandas" not in sys.modules
        sys.stdout.reconfigure(encoding="ascii")
        assert main.main(["inspect", sys.argv[1]]) == 0
        assert "torch" not in sys.modules
    """
    output = subprocess.run([sys.executable, "-c", code, export], check=True, capture_output=True, text=True).stdout
    assert "\\u7eaf\\u5ea6" in output
