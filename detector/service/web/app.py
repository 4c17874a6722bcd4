"""The web application: its routes, its middleware and its answers to errors."""

import asyncio
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.typedefs import Handler

from detector.report.page.render import compile_template, template_names
from detector.service.runtime import Runtime
from detector.service.web import access, actions, api, page, probes, questions, sign_in, silences
from detector.service.web.answers import RUNTIME, SECURITY_HEADERS, refuse
from detector.service.web.turns import taking_turns
from detector.store.database import StoreError
from detector.util.errors import ConflictError, NotFoundError, UserError

_REST_AFTER_A_TEMPLATE = 0.05


def build_app(runtime: Runtime) -> web.Application:
    app = web.Application(middlewares=[_errors, taking_turns(), access.guard])
    app[RUNTIME] = runtime
    for part in (probes, api, page, questions, actions, silences, sign_in):
        app.add_routes(part.routes)
    app.on_response_prepare.append(_add_security_headers)
    app.cleanup_ctx.append(_compiling_templates)
    return app


async def _compiling_templates(app: web.Application) -> AsyncIterator[None]:
    """Compiles the templates ahead of the first visitor, with rests that favour ingestion."""

    async def compile_all() -> None:
        for name in template_names():
            await asyncio.to_thread(compile_template, name)
            await asyncio.sleep(_REST_AFTER_A_TEMPLATE)

    task = asyncio.create_task(compile_all())
    yield
    task.cancel()


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except StoreError:
        return await refuse(request, 503, "the store cannot be read; see the log")
    except NotFoundError as error:
        return await refuse(request, 404, str(error))
    except ConflictError as error:
        return await refuse(request, 409, str(error))
    except UserError as error:
        return await refuse(request, 400, str(error))
    except web.HTTPNotFound:
        return await refuse(request, 404, "there is nothing at this address")
    except web.HTTPMethodNotAllowed as error:
        response = await refuse(request, 405, f"this address takes no {error.method}")
        response.headers["Allow"] = error.headers["Allow"]
        return response
    except web.HTTPClientError as error:
        return await refuse(request, error.status, error.text or error.reason)


async def _add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(SECURITY_HEADERS)
