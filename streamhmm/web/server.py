"""The HTTP server. Its handlers run on the daemon's loop, between batches, and change nothing."""

import ipaddress
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog
from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from streamhmm.config.service import host_and_port
from streamhmm.errors import InputError
from streamhmm.runner.service_state import ServiceState
from streamhmm.web.access import Access
from streamhmm.web.metrics import Metrics
from streamhmm.web.page import page_routes

log = structlog.get_logger()

_PROBES = ("/metrics", "/healthz", "/readyz")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self';"
    " img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none';"
    " frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
    "Server": "streamhmm",
}


@asynccontextmanager
async def http_server(service: ServiceState) -> AsyncIterator[None]:
    config = service.config.service
    try:
        listener = _listen(*host_and_port(str(config.http)))
    except (OSError, UnicodeError) as error:
        problem = f"cannot listen on {config.http}: {_cause(error)}"
        if "http" in config.model_fields_set:
            raise InputError(f"service.http: {problem}") from None
        log.warning("no page, metrics or health checks; choose a service.http", cause=problem)
        listener = None
    if listener is None:
        yield
        return

    host, port = listener.getsockname()[:2]
    access = Access(config, loopback=ipaddress.ip_address(host).is_loopback)
    runner = web.AppRunner(
        _application(service, access),
        access_log=None,
        logger=_logger(),
        shutdown_timeout=0.2,
        handler_cancellation=True,
    )
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        log.info(
            "serving metrics and health checks; the page needs a service.http_token"
            if access.is_page_off
            else "serving the page, metrics and health checks",
            url=f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/",
        )
        yield
    finally:
        await runner.cleanup()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    address = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)[0][4]
    return socket.create_server(address, family=family, dualstack_ipv6=host == "::")


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno and not isinstance(error, socket.gaierror):
        return os.strerror(error.errno)
    return "there is no such host"


def _logger() -> logging.Logger:
    """It drops complaints about malformed requests, which quote headers that may hold the token."""
    logger = logging.getLogger(__name__)
    logger.filters = [
        lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
    ]
    return logger


def _application(service: ServiceState, access: Access) -> web.Application:
    metrics = Metrics(service)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        (access.check_probe if request.path in _PROBES else access.check_page)(request)
        return await handler(request)

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    async def scrape(_: web.Request) -> web.Response:
        body = generate_latest(metrics.registry)
        return web.Response(body=body, headers={hdrs.CONTENT_TYPE: CONTENT_TYPE_PLAIN_0_0_4})

    async def health(_: web.Request) -> web.Response:
        return _verdict(service.health.is_healthy, service.health.store_problem)

    async def readiness(_: web.Request) -> web.Response:
        return _verdict(
            service.health.is_ready, service.health.store_problem or service.health.broker_problem
        )

    application = web.Application(middlewares=[guard])
    application.on_response_prepare.append(add_headers)
    application.add_routes(map(web.get, _PROBES, (scrape, health, readiness)))
    if not access.is_page_off:
        application.add_routes(page_routes(service, metrics))
    return application


def _verdict(is_well: bool, problem: str | None) -> web.Response:
    return web.Response(text="ok\n") if is_well else web.Response(status=503, text=f"{problem}\n")
