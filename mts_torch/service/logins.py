"""Trying a refused login only rarely, since a few failures in a row lock an account."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from mts_torch.errors import InputError

# Seconds. The first refusal may be of a server that is still starting.
FIRST_REST, LATER_REST = 60.0, 900.0


class LoginError(InputError):
    """A server answers, and refuses the user or the password."""


class Logins:
    """The attempts to log in to one account."""

    def __init__(self) -> None:
        self._refusal, self._rests_until = "", -math.inf

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """For a while after a `LoginError`, raises it again without an attempt."""
        if (left := self._rests_until - time.monotonic()) > 0:
            raise LoginError(
                f"{self._refusal} So that the account is not locked, the next try is in {math.ceil(left / 60)} min, "
                "or at a restart."
            )
        try:
            yield
        except LoginError as error:
            self._rests_until = time.monotonic() + (LATER_REST if self._refusal else FIRST_REST)
            self._refusal = str(error)
            raise
        self._refusal = ""
