"""One session with an OPC UA server: logging in, and reading and writing within the server's limits."""

import socket
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TypeVar

from asyncua import Client, ua
from asyncua.client.ua_client import UaClientState
from asyncua.crypto import security_policies, uacrypto
from asyncua.crypto.cert_gen import dump_private_key_as_pem
from asyncua.ua.ua_binary import nodeid_to_binary

from mts_torch.errors import InputError
from mts_torch.service.links import Outage
from mts_torch.service.logins import LoginError
from mts_torch.service.opcua.certificates import DER, Identity, described, new_identity, own_identity, verify
from mts_torch.service.opcua.settings import Server
from mts_torch.service.settings import password

T = TypeVar("T")

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
REQUEST_WAIT = 10.0  # seconds; also the watchdog's, so that a pause of either side does not end the session
SESSION_LIFE = 60_000  # ms; a controller has few sessions, and keeps an abandoned one for this long
MOST_NODES = 1000  # in one request, where the server states no limit
LIMITS = ("Read", "Write", "HistoryReadData")
POLICIES = (
    security_policies.SecurityPolicyBasic256Sha256,
    security_policies.SecurityPolicyAes256Sha256RsaPss,
    security_policies.SecurityPolicyAes128Sha256RsaOaep,
)
LOGIN_REFUSALS = ("BadUserAccessDenied", "BadIdentityToken", "BadUserSignatureInvalid")
CERTIFICATE_REFUSALS = ("BadCertificate", "BadSecurityChecksFailed")


def to_time(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1) * 1000


def to_moment(time: int) -> datetime:
    return EPOCH + timedelta(microseconds=int(time) // 1000)


def status_of(reading: ua.DataValue) -> ua.StatusCode:
    """A server leaves a Good status out."""
    return reading.StatusCode or ua.StatusCode()


def type_of(reading: ua.DataValue) -> str:
    return (reading.Value or ua.Variant()).VariantType.name


def parse_node(text: str, purpose: str) -> ua.NodeId:
    try:
        node = ua.NodeId.from_string(text)
        nodeid_to_binary(node)  # a number out of range shows only here
    except (ua.UaError, struct.error):
        raise InputError(
            f"{text!r}, the node of {purpose}, is not a node id. Write it as ns=2;s=Name, ns=2;i=7 or nsu=URI;s=Name."
        ) from None
    return node


class Session:
    """A client that is logged in to a server.

    Attributes:
        summary: How it is secured, and who is logged in.
    """

    def __init__(self, server: Server) -> None:
        self.server, self.summary = server, "without security"
        self.client = Client(server.url, timeout=REQUEST_WAIT, watchdog_intervall=REQUEST_WAIT)
        self.client.name = self.client.description = "mts serve"
        self.client.session_timeout = SESSION_LIFE
        self._limits = dict.fromkeys(LIMITS, 1)
        self._namespaces: list[str] = []

    @property
    def is_open(self) -> bool:
        return self.client.state is UaClientState.CONNECTED

    async def open(self, state: Path) -> None:
        server, client, identity = self.server, self.client, None
        secret = password(server.password_env)
        if server.security != "none":
            identity = own_identity(server, state) or new_identity("mts serve --check (do not trust)", days=1)
        endpoint = self._endpoint(await client.connect_and_get_server_endpoints())
        if identity:
            await self._secure(endpoint, identity)
        if server.user:
            client.set_user(server.user)
            client.set_password(secret or "")
            self.summary += f", as {server.user!r}"
        try:
            await client.connect()
        except (ua.UaStatusCodeError, AssertionError, ConnectionResetError) as error:
            self._explain(error, identity)
            raise
        await self._read_limits()
        await self.read_namespaces()

    def abort(self) -> None:
        """End it at once. After an orderly close the system would still deliver a write that it had not got through."""
        if (protocol := self.client.uaclient.protocol) and (transport := protocol.transport):
            with suppress(OSError):
                no_linger = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
                transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
            transport.abort()

    async def read_namespaces(self) -> None:
        [reading] = await self._read_standard("Server_NamespaceArray")
        self._namespaces = reading.to_python() or []

    def resolve(self, node: ua.NodeId) -> ua.NodeId:
        """With the index that its namespace has now. Where there is no such namespace, a node that no server has."""
        if (uri := getattr(node, "NamespaceUri", None)) is None:
            return node
        if uri not in self._namespaces:
            return ua.NodeId()
        return ua.NodeId(node.Identifier, ua.Int16(self._namespaces.index(uri)))

    def batches(self, items: Sequence[T], service: str, most: int = MOST_NODES) -> Iterator[list[T]]:
        size = min(self._limits[service], most)
        return (list(items[start : start + size]) for start in range(0, len(items), size))

    async def read(
        self, nodes: Sequence[ua.NodeId], attribute: ua.AttributeIds = ua.AttributeIds.Value
    ) -> list[ua.DataValue]:
        """Each with its own status; a bad or unknown node raises nothing."""
        read = self.client.uaclient.read_attributes
        return [reading for batch in self.batches(nodes, "Read") for reading in await read(batch, attribute)]

    async def write(self, values: Sequence[tuple[ua.NodeId, ua.Variant]]) -> list[ua.StatusCode]:
        """Write the values alone, since many servers refuse one that comes with a status or a time."""
        results = []
        for batch in self.batches(values, "Write"):
            nodes, bare = [node for node, _ in batch], [ua.DataValue(value, StatusCode=None) for _, value in batch]
            results += await self.client.uaclient.write_attributes(nodes, bare, ua.AttributeIds.Value)
        return results

    async def clock(self) -> tuple[int | None, int | None]:
        """The server's time, and when it started. A server that is not running has no values worth reading."""
        names = [f"Server_ServerStatus_{name}" for name in ("State", "CurrentTime", "StartTime")]
        readings = await self._read_standard(*names)
        state, now, start = (reading.to_python() for reading in readings)
        if state:
            name = next((own.name for own in ua.ServerState if own == state), state)
            raise Outage(f"{self.server.url} is in the state {name}. Bring it back to Running.")
        return to_time(now) if now and now > EPOCH else None, to_time(start) if start and start > EPOCH else None

    def _endpoint(self, endpoints: list[ua.EndpointDescription]) -> ua.EndpointDescription:
        url, modes = self.server.url, ua.MessageSecurityMode
        if self.server.security == "none":
            wanted = [(modes.None_, security_policies.SecurityPolicyNone.URI)]
            refusal = f"{url} takes no session without security. Remove security: none."
        else:
            wanted = [(modes.SignAndEncrypt, policy.URI) for policy in POLICIES]
            names = ", ".join(policy.URI.rpartition("#")[2] for policy in POLICIES)
            refusal = f"{url} offers Sign & Encrypt with none of {names}. Enable one there, or write security: none."
        for mode, policy in wanted:
            with suppress(ua.UaError):
                return Client.find_endpoint(endpoints, mode, policy)
        raise InputError(refusal)

    async def _secure(self, endpoint: ua.EndpointDescription, identity: Identity) -> None:
        offered = uacrypto.x509_from_der(endpoint.ServerCertificate)
        verify(self.server, offered)
        self.client.application_uri = str(identity.uri)
        await self.client.set_security(
            next(policy for policy in POLICIES if endpoint.SecurityPolicyUri == policy.URI),
            identity.certificate.public_bytes(DER),
            uacrypto.CertProperties(dump_private_key_as_pem(identity.key), "pem"),
            server_certificate=offered.public_bytes(DER),
        )
        kept = (
            f"the certificate {identity.file}" if identity.file else "a trial certificate; the first run makes its own"
        )
        self.summary = f"signed and encrypted, to {described(offered)}, with {kept}"

    def _explain(self, error: Exception, identity: Identity | None) -> None:
        """Raise what the user can do about a refused login, if there is anything."""
        url, user = self.server.url, self.server.user
        # A server that does not trust us may just hang up, which asyncua can report as a failed assertion.
        code = ua.StatusCode(error.code).name if isinstance(error, ua.UaStatusCodeError) else "it hung up"
        if code.startswith(LOGIN_REFUSALS):
            who = f"the user {user!r} or the password" if user else "a session without a user"
            raise LoginError(f"{url} refused {who} ({code}). Check user and password_env.") from None
        if identity is None or (code.startswith("Bad") and not code.startswith(CERTIFICATE_REFUSALS)):
            return
        if identity.file is None:
            raise InputError(
                f"{url} takes only clients that it trusts ({code}), and the service has no certificate yet. "
                "Run mts serve once without --check: it makes one, and says what to trust."
            ) from None
        remedy = "Check the server's clock" if "TimeInvalid" in code else "Add it to the server's trusted clients"
        raise InputError(
            f"{url} refused the service's certificate ({code}). {remedy}: "
            f"it is {identity.file}, {described(identity.certificate)}."
        ) from None

    async def _read_limits(self) -> None:
        names = [f"Server_ServerCapabilities_OperationLimits_MaxNodesPer{service}" for service in LIMITS]
        readings = await self._read_standard(*names)
        self._limits = {service: own.to_python() or MOST_NODES for service, own in zip(LIMITS, readings, strict=True)}

    async def _read_standard(self, *names: str) -> list[ua.DataValue]:
        return await self.read([ua.NodeId(getattr(ua.ObjectIds, name)) for name in names])
