"""The open routes: `/healthz`, `/readyz` and `/metrics`."""

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from detector.service.web.answers import RUNTIME
from detector.store.database import OutdatedError

routes = web.RouteTableDef()


@routes.get("/healthz")
async def healthz(request: web.Request) -> web.Response:
    """Healthy unless a loop has stopped making progress. A task that dies ends the process."""
    if stalled := request.app[RUNTIME].progress.stalled():
        return web.json_response({"status": "stalled", "loops": stalled}, status=503)
    return web.json_response({"status": "ok"})


@routes.get("/readyz")
async def readyz(request: web.Request) -> web.Response:
    """Ready if the store answers, and has this release's format.

    A source that is down is shown here, but does not count: the page is needed most then, and
    Kubernetes sends nothing to a pod that is not ready.
    """
    runtime = request.app[RUNTIME]
    try:
        await runtime.store.read(runtime.store.check_format)
    except OutdatedError:
        error = "another release has migrated the store; replace this replica with that release"
        return web.json_response({"error": error}, status=503)
    return web.json_response({"status": "ready", "sources": runtime.sources_up})


@routes.get("/metrics")
async def metrics(request: web.Request) -> web.Response:
    runtime = request.app[RUNTIME]
    body = await runtime.metrics.exposition(runtime.store)
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
