"""The Celery app, and the way to Redis."""

import ssl
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from celery import Celery
from kombu.exceptions import KombuError
from redis import Redis, RedisError

import celeryconfig
from clusters.errors import ClusterError, Unreachable
from workflows.store import Store

PREFIX = "nodemend."
_ERRORS = (RedisError, KombuError, OSError)

app = Celery("nodemend", fixups=[])
app.config_from_object(celeryconfig)
app.set_default()  # the pool's threads look tasks up in the default app


def configure(url: str) -> None:
    """redis://, rediss://, or sentinel:// and sentinels:// with ?master_name=, several joined by semicolons."""
    try:
        parts = [urlsplit(part) for part in url.split(";")]
        scheme, options = parts[0].scheme, dict(parse_qsl(parts[-1].query))
        valid = scheme == "redis+socket" or all(part.hostname and (part.port or True) for part in parts)
    except ValueError:  # its text would quote the password
        scheme, options, valid = "", {}, False
    if scheme not in ("redis", "rediss", "sentinel", "sentinels", "redis+socket") or not valid:
        raise ClusterError("--redis must be a URL such as redis://HOST:6379/0; percent-encode its password")
    transport: dict[str, Any] = dict(celeryconfig.broker_transport_options)
    tls: dict[str, Any] = {}
    if scheme in ("rediss", "sentinels"):  # left alone, kombu would check no certificate
        tls = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
        tls |= {name: options[name] for name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile") if name in options}
    if scheme.startswith("sentinel"):
        if "master_name" not in options:
            raise ClusterError("a sentinel URL needs ?master_name=NAME")
        sentinel = {"password": options.get("sentinel_password"), "socket_timeout": 2} | (tls and {"ssl": True, **tls})
        transport |= {"master_name": options["master_name"], "sentinel_kwargs": sentinel}
    plain = (
        part.split("?")[0].replace("sentinels:", "sentinel:").replace("rediss:", "redis:") for part in url.split(";")
    )
    app.conf.update(broker_url=";".join(plain), broker_transport_options=transport, broker_use_ssl=tls or False)


def store() -> Store:
    """On the broker's own kind of connection, so that TLS and Sentinel are set up in one place."""

    def connect() -> Redis:
        channel: Any = app.connection_for_write().channel()
        client: Redis = channel.client
        return client

    return Store(connect, _ERRORS)


def send(task: str, args: Sequence[object]) -> None:
    try:
        app.send_task(PREFIX + task, args, headers={"enqueued": time.time()}, ignore_result=True)
    except _ERRORS as error:
        raise Unreachable(f"cannot reach Redis: {error}") from error
