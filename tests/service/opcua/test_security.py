import logging
import re
import stat
import sys
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from asyncua import ua
from asyncua.common.utils import ServiceError
from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import ValidationError

from mts_torch.errors import InputError
from mts_torch.service.opcua import certificates
from mts_torch.service.opcua.certificates import fingerprint, new_identity
from mts_torch.service.opcua.settings import Server
from tests.service.opcua_servers import PlantServer, node

PASSWORD = "open sesame"


def saved(folder, name):
    files = folder / f"{name}.der", folder / f"{name}.pem"
    (identity := new_identity(name)).save(*files)
    return SimpleNamespace(certificate=identity.certificate, files=files)


@pytest.fixture(scope="module")
def identities(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    return {name: saved(folder, name) for name in ("plant", "client")}


@pytest.fixture(scope="module")
def secure(identities):
    with PlantServer({"flow": 1.5}, identities["plant"].files, {"mts": PASSWORD}) as server:
        yield server


@pytest.fixture
def link(secure, source, identities, monkeypatch):
    monkeypatch.setenv("PLANT_PASSWORD", PASSWORD)
    certificate, key = identities["client"].files
    usual = {"security": "sign-and-encrypt", "user": "mts", "password_env": "PLANT_PASSWORD"}
    usual |= {"server_certificate": identities["plant"].files[0], "certificate": certificate, "private_key": key}
    return lambda **settings: source(secure, {"flow": node("flow")}, **usual | settings)


def test_the_password_reaches_no_log(link, caplog):
    caplog.set_level(logging.DEBUG)
    assert link().read(0, 1).values.tolist() == [[1.5]]
    assert PASSWORD not in caplog.text


def test_a_refused_login_is_not_tried_again_in_the_next_cycle(link):
    source = link(user="other")
    with pytest.raises(InputError, match=r"Check user and password_env\.$"):
        source.read(0, 1)
    with pytest.raises(InputError, match=r"refused the user.*next try is in 1 min"):
        source.read(1, 2)


def test_the_message_for_an_unnamed_server_certificate_has_the_line_to_add(link, identities):
    with pytest.raises(InputError, match=r"not named in the site file.*CN=plant.*thumbprint [0-9A-F]{40}") as raised:
        link(server_certificate=None).read(0, 1)
    [named] = re.findall("`server_certificate: (.*)`", str(raised.value))
    assert named == fingerprint(identities["plant"].certificate)
    assert "signed and encrypted" in link(server_certificate=named.upper()).check()[0]


def test_a_server_certificate_may_be_in_pem(link, identities, tmp_path):
    (tmp_path / "plant.crt").write_bytes(identities["plant"].certificate.public_bytes(Encoding.PEM))
    assert link(server_certificate=tmp_path / "plant.crt").check()


def test_a_server_with_another_certificate_never_sees_the_password(link, secure, identities, monkeypatch):
    logins = []
    monkeypatch.setattr(secure, "get_user", lambda *_, **login: logins.append(login))
    for other in (identities["client"].files[0], fingerprint(identities["client"].certificate)):
        with pytest.raises(InputError, match="is not the one that server_certificate names"):
            link(server_certificate=other).read(0, 1)
    assert not logins


def test_the_check_leaves_no_certificate_and_a_run_makes_one_for_good(link, tmp_path):
    own = {"certificate": None, "private_key": None}
    assert "a trial certificate" in link(**own).check()[0]
    assert not (tmp_path / "state").exists()
    link(**own).read(0, 1)
    files = {path.name: path.read_bytes() for path in (tmp_path / "state" / "opcua").iterdir()}
    assert set(files) == {"certificate.der", "private_key.pem"}
    assert sys.platform == "win32" or stat.S_IMODE((tmp_path / "state/opcua/private_key.pem").stat().st_mode) == 0o600
    link(**own).read(0, 1)
    assert (tmp_path / "state/opcua/certificate.der").read_bytes() == files["certificate.der"]


def test_an_untrusted_client_is_told_what_to_trust(link, secure, monkeypatch):
    async def refuse(*_):
        raise ServiceError(ua.StatusCodes.BadCertificateUntrusted)

    monkeypatch.setattr(secure.server.iserver, "certificate_validator", refuse)
    with pytest.raises(InputError, match=r"BadCertificateUntrusted.*trusted clients: it is .*client\.der"):
        link().check()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"user": "other"}, "refused the user 'other' or the password"),
        ({"user": None, "password_env": None}, "refused a session without a user"),
        ({"password_env": "UNSET_PLANT_PASSWORD"}, "UNSET_PLANT_PASSWORD, which password_env names, is not set"),
        ({"server_certificate": "absent.der"}, r"absent\.der cannot be read"),
        ({"server_certificate": __file__}, "is not a certificate"),
        ({"private_key": __file__}, "is not a private key"),
    ],
)
def test_a_wrong_login_or_file_is_named(link, settings, message):
    with pytest.raises(InputError, match=message) as raised:
        link(**settings).check()
    assert PASSWORD not in str(raised.value)


def test_a_key_of_another_certificate_is_refused(link, identities):
    with pytest.raises(InputError, match="does not belong to the private key"):
        link(private_key=identities["plant"].files[1]).check()


def test_expired_certificates_are_named(link, identities, monkeypatch):
    later = datetime.now(UTC) + timedelta(days=certificates.LIFE + 1)
    monkeypatch.setattr(certificates, "datetime", SimpleNamespace(now=lambda _: later))
    with pytest.raises(InputError, match=r"client\.der expired on"):
        link().check()
    with pytest.raises(InputError, match=r"The certificate of opc\.tcp.* expired on"):
        link(certificate=None, private_key=None).check()


def test_security_is_never_lowered_or_raised_unasked(plant, secure, source):
    with pytest.raises(InputError, match="offers Sign & Encrypt with none of"):
        source(plant, {"flow": node("flow")}, security="sign-and-encrypt").check()
    with pytest.raises(InputError, match="takes no session without security"):
        source(secure, {"flow": node("flow")}).check()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": "opc.tcp://mts:sesame@127.0.0.1:1"}, "may not stand in the URL"),
        ({"url": "opc.tcp://127.0.0.1:sesame"}, "not an OPC UA address"),
        ({"url": "127.0.0.1:1"}, "not an OPC UA address"),
        ({"security": "none", "user": "mts", "password_env": "P"}, "could learn the password"),
        ({"security": "none", "server_certificate": "plant.der"}, "no certificate is used"),
        ({"password_env": "P"}, "needs a user"),
        ({"certificate": "own.der"}, "both certificate and private_key"),
        ({"server_certificate": "sha256:abc"}, "64 hexadecimal digits"),
    ],
)
def test_unsafe_or_incomplete_settings_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message) as raised:
        Server(**{"url": "opc.tcp://127.0.0.1:1"} | settings)
    assert "sesame" not in str(raised.value)


def test_the_standard_port_may_be_left_out():
    assert Server(url="opc.tcp://127.0.0.1/path").url == "opc.tcp://127.0.0.1:4840/path"
