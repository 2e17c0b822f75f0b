"""Which faults end a start with the status 2, after which a supervisor must not try again, and which do not."""

import threading

import pytest
import yaml

import mts_torch as mts
from mts_torch.cli.main import main
from mts_torch.errors import InputError
from mts_torch.service import run, start
from mts_torch.service.cycle import Service
from mts_torch.service.links import Outage
from mts_torch.service.logins import LoginError
from mts_torch.service.opcua.session import Session
from mts_torch.service.site import read_site
from mts_torch.service.trail.store import Trail
from tests.service.bench import TARGET, fitted
from tests.service.opcua_servers import free_port, node

FOLDERS = {"tags": {"folder": "share"}, "lab": {"folder": "share"}}


@pytest.fixture
def site(tmp_path):
    """Writes a site file with these keys, and gives its path."""
    mts.save(fitted(), tmp_path / "sensor.mts")

    def write(**keys):
        tree = {"state": "state", "period": "100ms", "sensors": ["sensor.mts"], "page": None, **FOLDERS, **keys}
        (tmp_path / "site.yaml").write_text(yaml.dump(tree))
        return tmp_path / "site.yaml"

    return write


def starts(path):
    stop = threading.Event()
    run.serve(read_site(path), stop, lambda _: stop.set())
    return stop.is_set()


def opcua(**keys):
    nodes = {tag: node(tag) for tag in fitted().fitted_state().config.measured}
    return {"opcua": {"url": f"opc.tcp://127.0.0.1:{free_port()}", "nodes": nodes, "user": "mts", **keys}}


def test_a_missing_folder_stops_only_settings_or_models_that_have_not_run(site, tmp_path, caplog):
    with pytest.raises(InputError, match=r"tags: The folder .*share cannot be read"):
        starts(site())
    (tmp_path / "share").mkdir()
    assert starts(site())
    (tmp_path / "share").rmdir()
    assert starts(site())
    assert "The service starts, and keeps trying" in caplog.text
    with pytest.raises(InputError, match="share cannot be read"):
        starts(site(period="1s"))
    other = mts.load(tmp_path / "sensor.mts")
    other.spec = (None, 9)
    mts.save(other, tmp_path / "sensor.mts")
    with pytest.raises(InputError, match="share cannot be read"):
        starts(site())


def test_a_login_that_has_worked_is_tried_once_and_a_missing_password_is_not_waited_for(site, monkeypatch):
    tries = []

    async def refuse(*_):
        tries.append(1)
        raise LoginError("It refused the password.")

    monkeypatch.setenv("PLANT_PASSWORD", "open sesame")
    tags = opcua(security="none", password_env="PLANT_PASSWORD", unprotected_password=True)
    path = site(tags=tags, lab=None, publish={TARGET: {"estimate": node("estimate"), "status": node("status")}})
    assert starts(path)  # although nothing listens there
    monkeypatch.setattr(Session, "open", refuse)
    assert starts(path)
    assert len(tries) == 1
    monkeypatch.delenv("PLANT_PASSWORD")
    with pytest.raises(InputError, match="tags: The environment variable PLANT_PASSWORD"):
        starts(path)


def test_a_full_disk_is_waited_out_and_a_failed_cycle_is_not_a_refused_start(site, tmp_path, monkeypatch, caplog):
    faults, record = [Outage("The disk is full.")] * 2, Trail.record

    def record_at_last(*given):
        if faults:
            raise faults.pop()
        record(*given)

    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(Trail, "record", record_at_last)
    monkeypatch.setattr(Service, "cycle", exhausted)
    monkeypatch.setattr(start, "RETRY_SECONDS", 0)
    monkeypatch.setattr("mts_torch.cli.serve.log_to_the_terminal", lambda: None)
    (tmp_path / "share").mkdir()
    with pytest.raises(RuntimeError, match="may be started again"):
        main(["serve", str(site())])
    assert caplog.text.count("The disk is full.") == 1
    assert len(list((tmp_path / "state/models").iterdir())) == 2  # the deployed one, and that of the stop


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sensors": "sensor.mts"}, "sensors must be a list"),
        ({"periode": "1s"}, "Did you mean period"),
        ({"lookback": "2D"}, "check its indentation"),
        ({"tags": {"opcua": {"url": "opc.tcp://127.0.0.1:1", "server_certificate": "F1" * 20}}}, "thumbprint"),
        ({"lab": {"sql": {"url": "sqlite:///sensor.mts", "query": "select * from results"}}}, "cannot be opened"),
        ({"trail": {"url": "sqlite:///absent/trail.db"}}, "mend trail.url"),
    ],
)
def test_a_newcomers_slip_is_named(site, tmp_path, keys, message, capsys):
    (tmp_path / "share").mkdir()
    assert main(["serve", str(site(**keys)), "--check"]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("written", ["hunter2", "HUNTER2", "*hunter2", "!hunter2"])
def test_a_password_in_place_of_its_variable_is_not_shown(site, written):
    path = site(tags=opcua(password_env="PLACE"))
    path.write_text(path.read_text().replace("PLACE", written))
    with pytest.raises(InputError, match=r"password_env names no|needs quotes") as refusal:
        starts(path)
    assert "hunter2" not in str(refusal.value).lower()
