import re
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from mts_torch.cli.main import main
from mts_torch.service.demo.plant import LivePlant
from mts_torch.service.demo.playback import Playback
from mts_torch.service.settings import SECOND
from mts_torch.simulate.reactor import reactor
from tests.service.page.monitors import fetch


def select(file, query):
    with closing(sqlite3.connect(file)) as connection:
        return connection.execute(query).fetchall()


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.25)


def test_the_demo_serves_until_it_is_stopped_and_runs_again_in_its_folder(tmp_path, capsys):
    words, trail = ["demo", "--live", "--port", "0", "--out", str(tmp_path)], tmp_path / "demo_live/state/trail.db"
    with subprocess.Popen([sys.executable, "-m", "mts_torch", *words], stdout=subprocess.PIPE, text=True) as demo:
        try:
            url = next(found[0] for line in demo.stdout if (found := re.search(r"http://127.0.0.1:\d+/", line)))
            wait_for(lambda: fetch(url, "api/sensors")[0]["status"] == "good")
            wait_for(lambda: fetch(url, "api/trend", target="unconverted")["latest_results"])
            wait_for(lambda: [link["up"] for link in fetch(url, "api/site")["links"]] == [True] * 4)
            assert "feed_flow" in [own["cause"] for own in fetch(url, "api/move", target="unconverted")["causes"]]
            assert main(words) == 2
            assert "Another demo is running" in capsys.readouterr().err
            demo.send_signal(signal.SIGTERM)
            assert demo.wait(90) == 0
        finally:
            demo.kill()
    ((first_end,),) = select(trail, "select time from mts_events where kind = 'stopped'")
    assert main([*words, "--seconds", "1"]) == 0
    assert "The page is at http://127.0.0.1:" in capsys.readouterr().out
    assert select(trail, "select min(time) from mts_events")[0][0] > first_end


def test_the_lims_ends_with_corrections_made_and_voided_results_gone(tmp_path):
    plant, rows = reactor(10, period="15min"), 100
    playback = Playback(plant, rows, SECOND // 100, lab_errors=True)
    changes = [own for row in range(rows + 200) for own in playback.lab_changes(row)]
    final = {own.sampled: own.value for own in changes}
    standing = [value for value in final.values() if value is not None]
    assert len(standing) < len(final) < len(changes) - 1
    query = f"select value from results order by sampled limit {len(standing)}"
    with LivePlant(playback, tmp_path / "lims.db"):
        wait_for(lambda: [value for (value,) in select(tmp_path / "lims.db", query)] == standing)


def test_a_folder_that_is_not_the_demos_is_left_alone(tmp_path, capsys):
    (site := tmp_path / "demo_live/site.yaml").parent.mkdir()
    site.write_text("mine")
    assert main(["demo", "--live", "--port", "0", "--out", str(tmp_path)]) == 2
    assert "was not made by the demo" in capsys.readouterr().err
    assert site.read_text() == "mine"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--port 1", "Add --live"),
        ("--live --port 65536", "from 0 to 65535"),
        ("--live --seconds nan", "above 0"),
        ("--live --port {taken}", "give another --port"),
    ],
)
def test_a_wrong_option_is_told_before_anything_is_written(tmp_path, capsys, words, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["demo", "--out", str(tmp_path), *words.format(taken=taken.getsockname()[1]).split()]) == 2
    assert message in capsys.readouterr().err
    assert not any(tmp_path.iterdir())
