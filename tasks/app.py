"""The Celery app, and the way to Redis."""

import os
import time
from collections.abc import Sequence
from typing import Any

from celery import Celery
from kombu.exceptions import KombuError
from redis import Redis, RedisError

import celeryconfig
from clusters.errors import Unreachable
from tasks import broker
from workflows.store import Store

PREFIX = "nodemend."
_LOCAL = "redis://127.0.0.1:6379/0"
_ERRORS = (RedisError, KombuError, OSError)

app = Celery("nodemend", fixups=[])
app.config_from_object(celeryconfig)
# For `celery call`, which never calls `configure`, and must check certificates all the same.
app.add_defaults(lambda: broker.settings(os.environ.get("NODEMEND_REDIS") or _LOCAL, celeryconfig.transport))
app.set_default()  # the pool's threads look tasks up in the default app


def configure(url: str) -> None:
    for name in ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL"):
        os.environ.pop(name, None)  # Celery would prefer it to our setting
    app.conf.update(broker.settings(url, celeryconfig.transport))


def store() -> Store:
    """On the broker's own kind of connection, so that TLS and Sentinel are set up in one place."""

    def connect() -> Redis:
        channel: Any = app.connection_for_write().channel()
        client: Redis = channel.client
        return client

    return Store(connect, _ERRORS)


def send(task: str, args: Sequence[object], enqueued: float | None = None) -> None:
    """`enqueued` is when the task was due. A step's is by Redis's clock, the only one that sender and worker share."""
    headers = {"enqueued": enqueued or time.time()}
    with app.producer_or_acquire() as producer:
        try:
            app.send_task(PREFIX + task, args, headers=headers, ignore_result=True, producer=producer)
        except _ERRORS as error:
            producer.connection.collect()  # it may lead to a server that is no longer the primary
            raise Unreachable(f"cannot reach Redis: {error}") from error
