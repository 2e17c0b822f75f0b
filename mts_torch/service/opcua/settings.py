"""The sections of a site file that name an OPC UA server."""

from typing import Literal

from mts_torch.service.settings import Duration, Section, SitePath


class Server(Section):
    url: str
    security: Literal["sign-and-encrypt", "none"] = "sign-and-encrypt"
    server_certificate: SitePath | None = None
    certificate: SitePath | None = None
    private_key: SitePath | None = None
    user: str | None = None
    password_env: str | None = None


class Node(Section):
    node: str
    max_age: Duration | None = None


class OpcUaTags(Server):
    nodes: dict[str, str | Node]


class OutputNodes(Section):
    estimate: str
    status: str
    lower: str | None = None
    upper: str | None = None
    off_spec: str | None = None
