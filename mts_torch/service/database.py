"""A SQL database as a site file names it. `engines.py` connects to it."""

import re
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote_plus

from pydantic import AfterValidator, ValidationInfo

from mts_torch.errors import InputError
from mts_torch.service.settings import Section

_SQLITE = re.compile(r"(?P<scheme>sqlite(?:\+\w+)?:///)(?P<path>[^?]*)(?P<options>.*)")
_PASSWORD_BEFORE_HOST = re.compile(r"://[^:/]*:[^@]+@")
_PASSWORD_AS_OPTION = re.compile(r"(password|passwd|pwd)\d?\s*=", re.IGNORECASE)


def _checked(url: str, info: ValidationInfo) -> str:
    if _PASSWORD_BEFORE_HOST.search(url) or _PASSWORD_AS_OPTION.search(unquote_plus(url)):
        raise InputError("It holds a password. Put that in an environment variable, and name it in password_env.")
    if not re.match(r"\w+(\+\w+)?://", url):
        raise InputError("It is not a database's URL. Write it as postgresql://user@host/name or sqlite:///file.db.")
    if not url.startswith("sqlite"):
        return url
    if not (parts := _SQLITE.fullmatch(url)) or parts["path"] in ("", ":memory:") or parts["path"].startswith("file:"):
        raise InputError("It names no SQLite file. Write it as sqlite:///file.db, with three slashes before the path.")
    path = (info.context or {}).get("folder", Path()) / Path(parts["path"]).expanduser()
    return f"{parts['scheme']}{path}{parts['options']}"


# Without a password, so that it can be shown. A SQLite file's path is relative to the site file.
Url = Annotated[str, AfterValidator(_checked)]


class Database(Section):
    url: Url
    password_env: str | None = None
