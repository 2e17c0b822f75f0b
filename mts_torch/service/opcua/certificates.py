"""The service's own certificate, and the check of the server's."""

import socket
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from asyncua.crypto import cert_gen
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.x509.oid import ExtendedKeyUsageOID

from mts_torch.errors import InputError
from mts_torch.files import locked, replacing
from mts_torch.service.opcua.settings import Server

LIFE = 20 * 365  # days; a renewed certificate would be a stranger to the server, and stop the service
DER = serialization.Encoding.DER


class Identity(NamedTuple):
    """A certificate and its private key.

    Attributes:
        file: The certificate's; None if it is kept nowhere.
    """

    certificate: x509.Certificate
    key: Any
    file: Path | None = None

    @property
    def uri(self) -> str | None:
        """The application's name, which a session must repeat."""
        names = [own.value for own in self.certificate.extensions if isinstance(own.value, x509.SubjectAlternativeName)]
        return next((uri for own in names for uri in own.get_values_for_type(x509.UniformResourceIdentifier)), None)

    def save(self, certificate: Path, key: Path) -> None:
        with replacing(key, certificate) as (key_draft, certificate_draft):
            key_draft.chmod(0o600)
            key_draft.write_bytes(cert_gen.dump_private_key_as_pem(self.key))
            certificate_draft.write_bytes(self.certificate.public_bytes(DER))


def new_identity(name: str, days: int = LIFE) -> Identity:
    host = socket.gethostname().encode("ascii", "ignore").decode() or "localhost"
    names = [x509.UniformResourceIdentifier(f"urn:{host}:mts_torch"), x509.DNSName(host)]
    uses = [ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH]  # some servers ask for both
    key = cert_gen.generate_private_key()
    certificate = cert_gen.generate_self_signed_app_certificate(
        key, name, {"organizationName": "mts_torch"}, names, uses, days
    )
    return Identity(certificate, key)


def make_certificate(server: Server, state: Path) -> None:
    """Make the service's certificate in the state folder, if this server needs it and it is not there yet."""
    certificate, key = _files(server, state)
    if server.security == "none" or server.certificate or certificate.exists():
        return
    try:
        with locked(certificate):  # the tags and the outputs connect side by side
            if not certificate.exists():
                new_identity("mts serve").save(certificate, key)
    except OSError as error:
        raise InputError(f"{certificate} cannot be made: {error.strerror}. Make room or allow it.") from error


def own_identity(server: Server, state: Path) -> Identity | None:
    """The user's, or the one that `make_certificate` made. None if there is none yet."""
    file, key_file = _files(server, state)
    if not server.certificate and not file.exists():
        return None
    certificate, content = _certificate(file), _content(key_file)
    load = serialization.load_pem_private_key if b"-----BEGIN" in content else serialization.load_der_private_key
    try:
        identity = Identity(certificate, load(content, None), file)
    except (ValueError, TypeError):
        raise InputError(
            f"{key_file} is not a private key, or has a password. Give one in PEM or DER without."
        ) from None
    renewal = "Give a new one." if server.certificate else "Delete it to have a new one made, and trust that one."
    if identity.key.public_key() != certificate.public_key():
        raise InputError(f"The certificate {file} does not belong to the private key {key_file}. {renewal}")
    if identity.uri is None:
        raise InputError(f"The certificate {file} has no application URI among its alternative names. {renewal}")
    _refuse_expired(certificate, f"The certificate {file}", renewal)
    return identity


def verify(server: Server, offered: x509.Certificate) -> None:
    """Refuse any certificate but the one that the site file names."""
    expected = server.server_certificate
    if fingerprint(offered) != (fingerprint(_certificate(expected)) if isinstance(expected, Path) else expected):
        cause = "is not the one that server_certificate names" if expected else "is not named in the site file"
        raise InputError(
            f"The certificate of {server.url} {cause}. The server offers {described(offered)}. Compare that with what "
            f"the server's own settings show, and if they agree, write `server_certificate: {fingerprint(offered)}`."
        )
    _refuse_expired(offered, f"The certificate of {server.url}", "Renew it there, and name it in server_certificate.")


def fingerprint(certificate: x509.Certificate) -> str:
    return f"sha256:{certificate.fingerprint(hashes.SHA256()).hex()}"


def described(certificate: x509.Certificate) -> str:
    """With the SHA-1 thumbprint, since that is what OPC UA servers show."""
    thumbprint = certificate.fingerprint(hashes.SHA1()).hex().upper()
    subject, end = certificate.subject.rfc4514_string(), certificate.not_valid_after_utc
    return f"{subject!r} (thumbprint {thumbprint}, valid until {end:%Y-%m-%d})"


def _files(server: Server, state: Path) -> tuple[Path, Path]:
    folder = state / "opcua"
    return server.certificate or folder / "certificate.der", server.private_key or folder / "private_key.pem"


def _content(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}. Check its path and permissions.") from None


def _certificate(file: Path) -> x509.Certificate:
    content = _content(file)
    try:
        return (x509.load_pem_x509_certificate if b"-----BEGIN" in content else x509.load_der_x509_certificate)(content)
    except ValueError:
        raise InputError(f"{file} is not a certificate. Give one in DER or PEM.") from None


def _refuse_expired(certificate: x509.Certificate, name: str, remedy: str) -> None:
    if (end := certificate.not_valid_after_utc) < datetime.now(UTC):
        raise InputError(f"{name} expired on {end:%Y-%m-%d}. {remedy}")
