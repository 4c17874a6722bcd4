from aiohttp import web

from detector.service.runtime import Runtime

RUNTIME = web.AppKey("runtime", Runtime)
