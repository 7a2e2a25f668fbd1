"""The live page's routes: its files, and the JSON that it polls."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from importlib.resources import files

import msgspec
from aiohttp import web

from streamhmm.protocol.results import encode
from streamhmm.runner.service_state import ServiceState
from streamhmm.web.history import MOST_STEPS, History
from streamhmm.web.metrics import Metrics
from streamhmm.web.views import View, Views

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}

# However many browsers ask, answering takes this share of the time, after a first burst.
_SHARE, _BURST_SECONDS = 0.02, 0.2


class _Query(msgspec.Struct):
    search: str = ""
    decoder: str = ""
    name: str = ""
    last: int = MOST_STEPS


class _Answerer:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._paid_off_at = 0.0

    async def answer(
        self, view: Callable[[_Query], View | None], request: web.Request
    ) -> web.Response:
        try:
            query = msgspec.convert(dict(request.query), _Query, strict=False)
        except msgspec.ValidationError as error:
            raise web.HTTPBadRequest(text=f"{error}\n") from None
        async with self._turn:
            await asyncio.sleep(self._paid_off_at - _BURST_SECONDS / _SHARE - time.monotonic())
            started = time.thread_time()
            body = None if (found := view(query)) is None else encode(found)
            spent = time.thread_time() - started
            self._paid_off_at = max(self._paid_off_at, time.monotonic()) + spent / _SHARE
        if body is None:
            raise web.HTTPNotFound(text="There is no such stream.\n")
        return web.Response(body=body, content_type="application/json")


def page_routes(service: ServiceState, metrics: Metrics) -> list[web.RouteDef]:
    """From now on, history is kept."""
    service.observers.append(history := History(service))
    views, answerer = Views(service, history, metrics), _Answerer()
    answers: dict[str, Callable[[_Query], View | None]] = {
        "overview": lambda _: views.overview(),
        "streams": lambda query: views.streams(query.search),
        "stream": lambda query: views.stream(query.decoder, query.name, max(1, query.last)),
    }
    routes = [web.get(f"/api/{n}", partial(answerer.answer, view)) for n, view in answers.items()]
    for file in files(__package__).joinpath("static").iterdir():
        if kind := _TYPES.get(file.name.rpartition(".")[2]):
            path = "/" + file.name.removesuffix("index.html")
            routes.append(web.get(path, partial(_send, file.read_bytes(), kind)))
    return routes


async def _send(body: bytes, kind: str, _: web.Request) -> web.Response:
    return web.Response(body=body, content_type=kind, charset="utf-8")
