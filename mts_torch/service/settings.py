"""What the sections of a site file are made of."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo

from mts_torch.errors import InputError
from mts_torch.records.clock import to_duration

SECOND = 10**9
USUAL_NAME = re.compile("[A-Z]+(_[A-Z]+)+")  # of a variable; anything else may be the password itself


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True)


def _lasting(value: Any) -> int:
    if not (length := to_duration(value)):
        raise InputError("It must be longer than 0.")
    return length


def _beside_the_site_file(path: Path, info: ValidationInfo) -> Path:
    return (info.context or {}).get("folder", Path()) / path.expanduser()


Duration = Annotated[int, BeforeValidator(_lasting)]
SitePath = Annotated[Path, AfterValidator(_beside_the_site_file)]


def password(variable: str | None) -> str | None:
    """The value of the environment variable that a `password_env` names."""
    if variable is not None and variable not in os.environ:
        if USUAL_NAME.fullmatch(variable):
            raise InputError(f"The environment variable {variable}, which password_env names, is not set. Set it.")
        raise InputError("password_env names no environment variable that is set. Give its name alone, without a $.")
    return None if variable is None else os.environ[variable]
