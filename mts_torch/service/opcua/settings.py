"""The sections of a site file that name an OPC UA server."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, ValidatorFunctionWrapHandler, WrapValidator, field_validator, model_validator

from mts_torch.errors import InputError
from mts_torch.service.settings import Duration, Section, SitePath

STANDARD_PORT = 4840


def _fingerprint_or_file(value: Any, as_file: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(value, str) and re.fullmatch("([0-9a-f]{2}[ :]?){20}", value.lower()):
        raise InputError("A thumbprint is not enough. Leave the key out, and --check gives the line to write.")
    if not (isinstance(value, str) and value.lower().startswith("sha256:")):
        return as_file(value)
    if not re.fullmatch("[0-9a-f]{64}", digits := re.sub(r"[\s:]", "", value.lower().removeprefix("sha256:"))):
        raise InputError("A fingerprint is sha256: and 64 hexadecimal digits. Copy it whole.")
    return f"sha256:{digits}"


class Server(Section):
    """An OPC UA server, and how to log in to it.

    Attributes:
        server_certificate: A file, or as a string the certificate's fingerprint. That it is missing is told on
            connecting, when the message can show the certificate that the server offers.
    """

    url: str
    security: Literal["sign-and-encrypt", "none"] = "sign-and-encrypt"
    server_certificate: Annotated[SitePath, WrapValidator(_fingerprint_or_file)] | None = None
    certificate: SitePath | None = None
    private_key: SitePath | None = None
    user: str | None = None
    password_env: str | None = None
    unprotected_password: bool = False

    @field_validator("url")
    @classmethod
    def _is_an_address(cls, url: str) -> str:
        if "@" in url:
            raise InputError("A user or password may not stand in the URL. Give them as user and password_env.")
        try:
            parts = urlsplit(url)
            port = parts.port
        except ValueError:
            parts = None
        if parts is None or parts.scheme != "opc.tcp" or not parts.hostname:
            raise InputError("It is not an OPC UA address. Write it as opc.tcp://HOST:PORT.")
        return (
            url if port is not None else parts._replace(netloc=f"{parts.netloc.rstrip(':')}:{STANDARD_PORT}").geturl()
        )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.certificate is None) != (self.private_key is None):
            raise InputError("Give both certificate and private_key, or neither to have them made.")
        if self.password_env and not self.user:
            raise InputError("password_env needs a user. Add the key user.")
        if self.security == "none" and (self.server_certificate or self.certificate):
            raise InputError("With security: none no certificate is used or checked. Remove it, or the certificates.")
        if self.security == "none" and self.password_env and not self.unprotected_password:
            raise InputError(
                "With security: none, others on the network could learn the password. "
                "Remove security: none, or accept that with unprotected_password: true."
            )
        return self

    @property
    def address(self) -> tuple[str | None, int | None]:
        parts = urlsplit(self.url)
        return "127.0.0.1" if parts.hostname == "localhost" else parts.hostname, parts.port


class Node(Section):
    node: str
    max_age: Duration | None = None


class OpcUaTags(Server):
    nodes: dict[str, str | Node] = Field(min_length=1)

    @property
    def full_nodes(self) -> dict[str, Node]:
        return {name: Node(node=own) if isinstance(own, str) else own for name, own in self.nodes.items()}


class OutputNodes(Section):
    estimate: str
    status: str
    lower: str | None = None
    upper: str | None = None
    off_spec: str | None = None
