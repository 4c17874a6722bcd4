from aiohttp import web
from aiohttp.typedefs import Handler

from detector.service.runtime import Runtime
from detector.service.web import api, probes
from detector.service.web.access import guard
from detector.service.web.keys import RUNTIME
from detector.store.database import StoreError


def build_app(runtime: Runtime) -> web.Application:
    app = web.Application(middlewares=[guard, _store_outage])
    app[RUNTIME] = runtime
    app.add_routes(probes.routes)
    app.add_routes(api.routes)
    return app


@web.middleware
async def _store_outage(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except StoreError:
        return web.json_response({"error": "the store cannot be read; see the log"}, status=503)
