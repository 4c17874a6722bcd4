"""Who may see incidents. Probes and metrics hold no names, and are open."""

import hmac

from aiohttp import web
from aiohttp.typedefs import Handler

from detector.service.web.keys import RUNTIME

OPEN_PATHS = ("/healthz", "/readyz", "/metrics")


@web.middleware
async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    config = request.app[RUNTIME].config
    if request.path in OPEN_PATHS or (config.token is None and config.is_on_loopback):
        return await handler(request)
    offered = request.headers.get("Authorization", "").encode(errors="replace")
    if config.token and hmac.compare_digest(offered, f"Bearer {config.token}".encode()):
        return await handler(request)
    error = "send the config's `token` as `Authorization: Bearer`"
    return web.json_response({"error": error}, status=401, headers={"WWW-Authenticate": "Bearer"})
