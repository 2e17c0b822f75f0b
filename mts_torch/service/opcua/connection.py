"""Calls to an OPC UA server from ordinary code, each with a deadline."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from asyncua import ua

from mts_torch.errors import InputError
from mts_torch.service.links import Outage
from mts_torch.service.logins import Logins
from mts_torch.service.opcua.certificates import make_certificate
from mts_torch.service.opcua.session import Session
from mts_torch.service.opcua.settings import Server
from mts_torch.service.settings import SECOND

T = TypeVar("T")
log = logging.getLogger(__name__)

LEAST_WAIT, MOST_WAIT = 3.0, 5.0  # seconds for a cycle's call; between them it is the period
CHECK_WAIT = 20.0
FAREWELL_WAIT = 1.0


class Connection:
    """Keeps a session alive on a thread of its own, so that the caller's work cannot starve it.

    A call that finds no session opens one, and a call that fails ends its own. So nothing is queued for a server that
    is away, and the first call after its return gets through; asyncua's own reconnecting does neither.
    """

    def __init__(self, server: Server, period: int, state: Path, logins: Logins | None = None) -> None:
        self.server, self._period, self._state = server, period, state
        self._loop: asyncio.AbstractEventLoop | None = None
        self._opening: asyncio.Task[Session] | None = None
        self._farewells: set[asyncio.Task[None]] = set()
        self._logins = logins or Logins()

    def call(self, job: Callable[[Session], Awaitable[T]], wait: float | None = None) -> T:
        """The job's result. Nothing of it is sent after `wait` seconds, which by default suit a cycle."""
        make_certificate(self.server, self._state)
        return self._call(job, wait or min(max(self._period / SECOND, LEAST_WAIT), MOST_WAIT))

    def check(self, job: Callable[[Session], Awaitable[list[str]]]) -> list[str]:
        """As `call`, but it makes no certificate, and so keeps no session: that may have had a trial one."""

        async def with_summary(session: Session) -> list[str]:
            return [f"Connected to {self.server.url}, {session.summary}.", *await job(session)]

        try:
            return self._call(with_summary, CHECK_WAIT)
        finally:
            self.close()

    def close(self) -> None:
        if loop := self._loop:
            self._loop = None
            asyncio.run_coroutine_threadsafe(self._finish(), loop).result()
            loop.call_soon_threadsafe(loop.stop)

    def _call(self, job: Callable[[Session], Awaitable[T]], wait: float) -> T:
        loop = self._loop = self._loop or _started_loop()
        return asyncio.run_coroutine_threadsafe(self._attempt(job, wait, loop.time() + wait), loop).result()

    async def _attempt(self, job: Callable[[Session], Awaitable[T]], wait: float, deadline: float) -> T:
        session = None
        try:
            async with asyncio.timeout_at(deadline):
                session = await self._session()
                return await job(session)
        except InputError:
            raise
        except Exception as error:  # asyncua lets errors of all kinds out of a broken exchange
            log.debug("A call to %s failed.", self.server.url, exc_info=True)
            if session:
                self._opening = None
                self._abandon(session)
            cause = f"no answer within {wait:g} s" if isinstance(error, TimeoutError) else cause_of(error)
            raise Outage(
                f"The OPC UA server {self.server.url} is not available: {cause}. Check the address and that it runs."
            ) from None

    async def _session(self) -> Session:
        if (opening := self._opening) and opening.done():
            if opening.cancelled() or opening.exception():
                self._opening = None
            elif not opening.result().is_open:
                self._opening = None
                self._abandon(opening.result())
        self._opening = self._opening or asyncio.create_task(self._open())
        return await asyncio.shield(self._opening)  # a slow handshake may outlast one call, and serve the next

    async def _open(self) -> Session:
        with self._logins.attempt():
            session = Session(self.server)
            try:
                await session.open(self._state)
            except BaseException:
                self._abandon(session)
                raise
        return session

    def _abandon(self, session: Session) -> None:
        session.abort()
        farewell = asyncio.create_task(_log_out(session))  # ends asyncua's own tasks
        self._farewells.add(farewell)
        farewell.add_done_callback(self._farewells.discard)

    async def _finish(self) -> None:
        opening, self._opening = self._opening, None
        if opening and opening.done() and not opening.cancelled() and not opening.exception():
            await _log_out(opening.result())
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=FAREWELL_WAIT)


def cause_of(error: Exception) -> str:
    if isinstance(error, ua.UaStatusCodeError):
        return f"it answered {ua.StatusCode(error.code).name}"
    if isinstance(error, ConnectionRefusedError):
        return "nothing listens there"
    return str(getattr(error, "strerror", None) or error).rstrip(".") or type(error).__name__


async def _log_out(session: Session) -> None:
    with suppress(Exception):
        await asyncio.wait_for(session.client.disconnect(), FAREWELL_WAIT)
    session.abort()


def _started_loop() -> asyncio.AbstractEventLoop:
    # It logs a traceback for every failure that we report ourselves, and at the level DEBUG the login too.
    logging.getLogger("asyncua").setLevel(logging.CRITICAL + 1)
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda _, context: log.debug("%s", context["message"]))

    def run() -> None:
        loop.run_forever()
        loop.close()

    threading.Thread(target=run, name="opcua", daemon=True).start()
    return loop
