"""Flower, with safe defaults. Left alone it listens on every address, and lets anyone who is logged in send tasks."""

import asyncio
import base64
import ipaddress
import os
import re
import signal
from contextlib import suppress
from typing import Any

import structlog
from flower.app import Flower
from flower.options import options
from flower.urls import settings
from tornado.httputil import HTTPServerRequest
from tornado.ioloop import IOLoop
from tornado.web import ErrorHandler

from clusters.errors import ClusterError
from nodemend.endpoints import address
from nodemend.operate.exits import Exit, Stop
from tasks import app

LOGIN = "NODEMEND_FLOWER_LOGIN"
_KEPT_TASKS = 10_000
_INSPECT_S = 30

log = structlog.get_logger()


def is_loopback(host: str) -> bool:
    """No name is looked up, since a name can point anywhere tomorrow."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def refusal(host: str, login: str, *, writable: bool) -> str:
    """Why Flower may not run like that; empty if it may."""
    if login:
        return "" if re.fullmatch(r"[!-9;-~]+:[ -~]+", login) else f"{LOGIN} must be user:password, in ASCII"
    if writable or not is_loopback(host):
        return f"{'--writable' if writable else f'listening on {host}'} needs a login; set {LOGIN} to user:password"
    return ""


class _Guarded(Flower):  # type: ignore[misc]
    def find_handler(self, request: HTTPServerRequest, **kwargs: Any) -> Any:
        # Without a login, a web page could reach us through a name of its own that resolves to loopback.
        foreign = not self.options.basic_auth and not is_loopback(request.host_name)
        if foreign or request.path == "/metrics":  # which Flower serves without asking for the login
            return self.get_handler_delegate(request, ErrorHandler, {"status_code": 403 if foreign else 404})
        if not _comparable(request.headers.get("Authorization", "")):
            del request.headers["Authorization"]
        return super().find_handler(request, **kwargs)


def _comparable(authorization: str) -> bool:
    """Flower answers a login that is not ASCII with a traceback and a report on its host."""
    try:
        return all(base64.b64decode(word).isascii() for word in authorization.split()[1:])
    except ValueError:
        return False


def serve(redis: str, listen: str, *, writable: bool) -> None:
    (host, port), login = address(listen), os.environ.get(LOGIN, "").rstrip("\r\n")
    if cause := refusal(host, login, writable=writable):
        raise Stop(cause, Exit.USAGE)
    os.environ.pop("FLOWER_UNAUTHENTICATED_API", None)  # it would open the API to every web page
    app.configure(redis)
    try:
        app.store().ping()
    except ClusterError as error:
        raise ClusterError(f"{error} Start it, or name another with --redis") from None

    options.address, options.port = host, port
    options.basic_auth, options.read_only = [login] if login else [], not writable
    options.enable_events = False  # our workers always send them
    options.max_tasks, options.inspect_timeout = _KEPT_TASKS, 3000.0
    options.tasks_columns = "name,args,result,received,runtime,uuid"
    asyncio.run(_run(listen))


async def _run(listen: str) -> None:
    flower, stop = _Guarded(capp=app.app, options=options, io_loop=IOLoop.current(), **settings), asyncio.Event()
    try:
        flower.start_http_server()
    except OSError as error:
        raise ClusterError(f"cannot listen on {listen}: {error.strerror}; name another address with --listen") from None
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    flower.events.start()
    log.info(
        "Flower is serving", url=f"http://{listen}", writable=not options.read_only, login=bool(options.basic_auth)
    )
    # Flower asks the workers about themselves once, at its start, and so would never know those that come later.
    while not stop.is_set():
        flower.update_workers()
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), _INSPECT_S)
    os._exit(0)  # an inspection may be waiting for a Redis that is gone
