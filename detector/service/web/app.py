from aiohttp import web
from aiohttp.typedefs import Handler

from detector.service.runtime import Runtime
from detector.service.web import access, api, page, probes
from detector.service.web.answers import RUNTIME, SECURITY_HEADERS, refuse
from detector.store.database import StoreError
from detector.util.errors import NotFoundError, UserError


def build_app(runtime: Runtime) -> web.Application:
    app = web.Application(middlewares=[access.guard, _errors])
    app[RUNTIME] = runtime
    for part in (probes, api, page, access):
        app.add_routes(part.routes)
    app.on_response_prepare.append(_add_security_headers)
    return app


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except StoreError:
        return await refuse(request, 503, "the store cannot be read; see the log")
    except UserError as error:
        return await refuse(request, 404 if isinstance(error, NotFoundError) else 400, str(error))


async def _add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(SECURITY_HEADERS)
