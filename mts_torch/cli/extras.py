"""What a command says when the libraries of an extra are not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from mts_torch.errors import InputError

SERVE = ("asyncua", "cryptography", "prometheus_client", "pydantic", "sqlalchemy", "starlette", "uvicorn")


@contextmanager
def needing_serve(command: str) -> Iterator[None]:
    """Goes round the imports of `mts_torch.service`."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (package := (error.name or "").partition(".")[0]) not in SERVE:
            raise
        raise InputError(f"`{command}` needs {package}. In the clone, run: pip install '.[serve]'.") from None
