"""The page's web server, in a thread beside the cycle."""

import errno
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address

import uvicorn

from mts_torch.errors import InputError
from mts_torch.service.page.app import application
from mts_torch.service.page.settings import Page
from mts_torch.service.view import Monitor

LOOPBACK_NAMES = ["localhost", "127.0.0.1", "[::1]"]
MOST_CONNECTIONS, CLOSING_SECONDS = 200, 1


def check(page: Page) -> list[str]:
    """Try the address. Returns lines that say what was found."""
    with _listen(page) as listener:
        reach = "this machine only" if _is_loopback(listener) else "anyone who can reach this machine, with no password"
        return [f"The page can listen at {_url(page, listener)}, for {reach}."]


@contextmanager
def serving(page: Page, monitor: Monitor) -> Iterator[str]:
    """Serve the page, and yield its address. `monitor` must answer from the start."""
    with _listen(page) as listener:
        # A web site can point its own name at 127.0.0.1, and would then be let in by the operator's browser.
        checked = _is_loopback(listener) or page.names
        names = [*LOOPBACK_NAMES, _bracketed(page.host), *page.names] if checked else ["*"]
        config = uvicorn.Config(
            application(monitor, names),
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
            lifespan="off",
            ws="none",
            limit_concurrency=MOST_CONNECTIONS,
            timeout_graceful_shutdown=CLOSING_SECONDS,
        )
        config.load()
        server, url = uvicorn.Server(config), _url(page, listener)
        thread = threading.Thread(target=server.run, args=([listener],), name="page", daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join(5 * CLOSING_SECONDS)


def _listen(page: Page) -> socket.socket:
    """`create_server` takes a port that a killed service has just left, and never one in use, on Windows too."""
    family = socket.AF_INET6 if ":" in page.host else socket.AF_INET
    try:
        return socket.create_server((page.host, page.port), family=family)
    except (OSError, TypeError) as error:
        code = getattr(error, "errno", None)
        if code == errno.EADDRINUSE:
            cause = "it is in use. Stop the program that has it, which may be this service, or give another page.port"
        elif code == errno.EACCES:
            cause = f"{os.strerror(code).lower()}. Give another page.port, above 1023"
        else:
            cause = "this machine has no such address. Mend page.host"
        raise InputError(f"The page cannot listen on port {page.port} of {page.host}: {cause}.") from None


def _is_loopback(listener: socket.socket) -> bool:
    return ip_address(listener.getsockname()[0]).is_loopback


def _url(page: Page, listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    if ip_address(address).is_unspecified:
        return f"http://{'[::1]' if ':' in address else '127.0.0.1'}:{port}/"
    return f"http://{_bracketed(page.host)}:{port}/"


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host
