"""The page's addresses. All are read-only."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from mts_torch.service.page.metrics import SiteCollector
from mts_torch.service.page.present import site_now
from mts_torch.service.view import Monitor


def application(monitor: Monitor, names: Sequence[str]) -> Starlette:
    """`names` are those that a request's Host header may have."""
    registry = CollectorRegistry()
    registry.register(SiteCollector(monitor))

    async def site(request: Request) -> Response:
        return JSONResponse(site_now(monitor.view))

    async def sensors(request: Request) -> Response:
        return JSONResponse(site_now(monitor.view)["sensors"])

    async def metrics(request: Request) -> Response:
        encode, kind = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(registry), media_type=kind)

    routes = [Route("/api/site", site), Route("/api/sensors", sensors), Route("/metrics", metrics)]
    return Starlette(routes=routes, middleware=[Middleware(TrustedHostMiddleware, names, www_redirect=False)])
