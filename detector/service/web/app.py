from aiohttp import web
from aiohttp.typedefs import Handler

from detector.service.runtime import Runtime
from detector.service.web import (
    access,
    actions,
    api,
    page,
    probes,
    question_pages,
    questions,
    sign_in,
    silences,
)
from detector.service.web.answers import RUNTIME, SECURITY_HEADERS, refuse
from detector.service.web.turns import taking_turns
from detector.store.database import StoreError
from detector.util.errors import ConflictError, NotFoundError, UserError


def build_app(runtime: Runtime) -> web.Application:
    app = web.Application(middlewares=[_errors, taking_turns(), access.guard])
    app[RUNTIME] = runtime
    for part in (probes, api, questions, page, question_pages, actions, silences, sign_in):
        app.add_routes(part.routes)
    app.on_response_prepare.append(_add_security_headers)
    return app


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
