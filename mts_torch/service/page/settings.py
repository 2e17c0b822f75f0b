"""The `page` section of a site file."""

from typing import Annotated

from pydantic import Field

from mts_torch.service.settings import Section


class Page(Section):
    port: int = Field(default=8750, ge=0, le=65535)
    host: str = Field(default="127.0.0.1", min_length=1)
    names: list[Annotated[str, Field(pattern=r"^[^*/\s]+$")]] = Field(default_factory=list)
