"""The site file: which sensors run, and where their tags, lab results and outputs are."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self
from zoneinfo import ZoneInfo

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails

from mts_torch.errors import InputError
from mts_torch.service.opcua.settings import OpcUaTags, OutputNodes, Server
from mts_torch.service.page.settings import Page
from mts_torch.service.settings import SECOND, Duration, Section, SitePath
from mts_torch.service.sources.settings import Query
from mts_torch.service.trail.settings import DAY, TrailSettings

SHORTEST_PERIOD = SECOND // 20


class _OneSource(Section):
    sql: Query | None = None
    folder: SitePath | None = None

    @model_validator(mode="after")
    def _has_one(self) -> Self:
        kinds = [name for name in ("opcua", "sql", "folder") if name in type(self).model_fields]
        if sum(getattr(self, name) is not None for name in kinds) != 1:
            raise InputError(f"Give exactly one of {', '.join(kinds)}.")
        return self


class Tags(_OneSource):
    opcua: OpcUaTags | None = None
    max_age: Duration | None = None


class Lab(_OneSource):
    lookback: Duration = 14 * DAY


class Publish(Section):
    """Its other keys are targets."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, OutputNodes] = Field(init=False)

    opcua: Server | None = None
    heartbeat: str | None = None

    @property
    def targets(self) -> dict[str, OutputNodes]:
        return self.__pydantic_extra__


class Site(Section):
    state: SitePath
    period: Duration
    timezone: str = "UTC"
    sensors: list[SitePath] = Field(min_length=1)
    tags: Tags
    lab: Lab | None = None
    publish: Publish | None = None
    page: Page | None = Page()
    trail: TrailSettings = TrailSettings()

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise InputError(f"There is no time zone {name!r}. Give one such as Europe/Berlin or UTC.") from None
        return name

    @field_validator("period")
    @classmethod
    def _can_be_kept(cls, period: int) -> int:
        if period < SHORTEST_PERIOD:
            raise InputError(f"The shortest period is {SHORTEST_PERIOD // 10**6}ms.")
        return period

    @model_validator(mode="after")
    def _has_a_server_to_publish_to(self) -> Self:
        if self.publish is not None and (self.publish.opcua or self.tags.opcua) is None:
            raise InputError("publish needs an OPC UA server. Give publish.opcua, since the tags come from none.")
        return self


class _Loader(yaml.SafeLoader):
    """PyYAML would keep the last of two equal keys, and read a tag named NO or 010 as a truth value or a number."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and not key.tag.endswith(":merge"):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                key.tag = self.DEFAULT_SCALAR_TAG
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_site(path: Path) -> Site:
    """Errors quote no line of the file, since someone may have put a password there."""
    try:
        tree = yaml.load(path.read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        quotes_a_value = str(error.problem).startswith(("found undefined alias", "could not determine a constructor"))
        problem = "a value that starts with * or ! needs quotes" if quotes_a_value else error.problem
        raise InputError(f"{path}{line}: {problem}. Mend the YAML there.") from None
    except yaml.YAMLError:
        raise InputError(f"{path} is not UTF-8 text. Save it as that.") from None
    if not isinstance(tree, dict):
        raise InputError(f"{path} is not a site file. It needs the keys state, period, sensors and tags.")
    try:
        return Site.model_validate(tree, context={"folder": path.absolute().parent})
    except ValidationError as error:
        # A misspelt key is also a missing one, and of a union's faults the deepest is the one that was meant.
        fault = min(error.errors(), key=lambda own: (own["type"] != "extra_forbidden", -len(own["loc"])))
        raise InputError(f"{path}: {_described(fault, tree)}") from None


def _described(fault: ErrorDetails, tree: Any) -> str:
    keys: list[str] = []
    for key in fault["loc"]:  # it also holds the names of a union's types
        if (isinstance(tree, dict) and key in tree) or (isinstance(tree, list) and isinstance(key, int)):
            keys, tree = [*keys, str(key)], tree[key]  # type: ignore[index]
    place = ".".join(keys)
    if fault["type"] == "missing":
        return f"the key {'.'.join([*keys, str(fault['loc'][-1])])} is missing. Add it."
    if fault["type"] == "extra_forbidden":
        if keys[-1] == "password":
            return f"there is no key {place}. Put the password in an environment variable, and name it in password_env."
        if keys[-1] in _keys(Section):
            return f"there is no key {place}. It belongs in another section, so check its indentation."
        nearest = get_close_matches(keys[-1], _keys(Section), 1)
        return f"there is no key {place}. " + (f"Did you mean {nearest[0]}?" if nearest else "Remove it.")
    if fault["type"] == "model_type":
        return f"{place} must hold keys and values. Check its name and its indentation."
    if fault["type"] == "list_type":
        return f"{place} must be a list. Put it in square brackets."
    cause = str(fault["ctx"]["error"]) if fault["type"] == "value_error" else f"{fault['msg']}."
    return f"{place}: {cause}" if place else cause


def _keys(section: type[BaseModel]) -> set[str]:
    return set(section.model_fields).union(*map(_keys, section.__subclasses__()))
