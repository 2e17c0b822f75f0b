"""What to say when the libraries of an extra are not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from mts_torch.errors import InputError

SERVE = ("asyncua", "cryptography", "prometheus_client", "pydantic", "sqlalchemy", "starlette", "uvicorn")


def how_to_install(extra: str) -> str:
    """The remedy. It names no package, since pip would look for that on PyPI, where this project is not."""
    return f"In a clone of mts_torch, run: pip install '.[{extra}]'"


@contextmanager
def needing_serve(command: str) -> Iterator[None]:
    """Wraps the imports of `mts_torch.service`."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (package := (error.name or "").partition(".")[0]) not in SERVE:
            raise
        raise InputError(f"`{command}` needs {package}. {how_to_install('serve')}") from None
