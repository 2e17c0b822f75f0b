"""The page's addresses. All are read-only."""

import asyncio
import gzip
import time
import zlib
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from importlib.resources import files

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from mts_torch.errors import InputError
from mts_torch.service.page.metrics import SiteCollector
from mts_torch.service.page.move import move
from mts_torch.service.page.present import Json, site_now
from mts_torch.service.page.trend import trend
from mts_torch.service.view import Monitor

POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; style-src 'self' 'unsafe-inline'"  # plotly.js writes a style sheet
)
HEADERS = {"Content-Security-Policy": POLICY, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
KINDS = {"html": "text/html", "css": "text/css", "js": "text/javascript"}  # Windows' registry may say otherwise
LATEST_MILLISECOND = 9 * 10**12  # its nanoseconds fit in 64 bits
REST_PER_WORK = 3


def application(monitor: Monitor, names: Sequence[str]) -> Starlette:
    """`names` are those that a request's Host header may have."""
    registry, reader = CollectorRegistry(), _PacedReader()
    registry.register(SiteCollector(monitor))

    async def site(request: Request) -> Response:
        return JSONResponse(site_now(monitor.view), headers=HEADERS)

    async def sensors(request: Request) -> Response:
        return JSONResponse(site_now(monitor.view)["sensors"], headers=HEADERS)

    async def metrics(request: Request) -> Response:
        encode, kind = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(registry), media_type=kind, headers=HEADERS)

    async def sensor_trend(request: Request) -> Response:
        target, span = _target(request, monitor), _whole(request, "span")
        return await reader.answer(request, lambda: trend(monitor, target, span))

    async def sensor_move(request: Request) -> Response:
        target, start = _target(request, monitor), _whole(request, "start")
        return await reader.answer(request, lambda: move(monitor, target, start or 0))

    statics = {f"/{own.name}": _file(own.name, own.read_bytes) for own in (files(__package__) / "static").iterdir()}
    endpoints = statics | {
        "/": statics["/index.html"],
        "/plotly.js": _file("plotly.js", (files("plotly") / "package_data" / "plotly.min.js").read_bytes),
        "/api/site": site,
        "/api/sensors": sensors,
        "/api/trend": sensor_trend,
        "/api/move": sensor_move,
        "/metrics": metrics,
    }
    return Starlette(
        routes=[Route(path, endpoint) for path, endpoint in endpoints.items()],
        middleware=[Middleware(TrustedHostMiddleware, names, www_redirect=False)],
    )


class _PacedReader:
    """Reads the past for one request at a time, and then rests: however many watch, they get a quarter of a core."""

    def __init__(self) -> None:
        self._turn, self._rested_at = asyncio.Lock(), 0.0

    async def answer(self, request: Request, work: Callable[[], Json]) -> Response:
        async with self._turn:
            await asyncio.sleep(self._rested_at - time.monotonic())
            if await request.is_disconnected():
                return Response(status_code=503)
            return await run_in_threadpool(self._worked, work)

    def _worked(self, work: Callable[[], Json]) -> Response:
        before = time.thread_time()
        try:
            return JSONResponse(work(), headers=HEADERS)
        except InputError as error:  # the trail is down, or the sensor no longer keeps those rows
            return JSONResponse({"fault": str(error)}, headers=HEADERS)
        finally:
            self._rested_at = time.monotonic() + REST_PER_WORK * (time.thread_time() - before)


def _file(name: str, read: Callable[[], bytes]) -> Callable[[Request], Awaitable[Response]]:
    packed = cache(lambda: gzip.compress(read(), 4, mtime=0))

    async def endpoint(request: Request) -> Response:
        body = await run_in_threadpool(packed)
        headers = HEADERS | {"Cache-Control": "no-cache", "ETag": f'W/"{zlib.crc32(body)}"', "Vary": "Accept-Encoding"}
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(status_code=304, headers=headers)
        if "gzip" in request.headers.get("accept-encoding", ""):
            headers["Content-Encoding"] = "gzip"
        else:
            body = await run_in_threadpool(read)
        return Response(body, headers=headers, media_type=KINDS.get(name.rpartition(".")[2]))

    return endpoint


def _target(request: Request, monitor: Monitor) -> str:
    if (target := request.query_params.get("target", "")) not in monitor.view.sensors:
        raise HTTPException(404, "There is no such sensor. Give one of the targets in /api/sensors.", HEADERS)
    return target


def _whole(request: Request, name: str) -> int | None:
    if (text := request.query_params.get(name)) is None:
        return None
    if not (text.isdecimal() and len(text) < 20 and int(text) <= LATEST_MILLISECOND):
        raise HTTPException(400, f"Give {name} as a whole number, from 0 to {LATEST_MILLISECOND}.", HEADERS)
    return int(text)
