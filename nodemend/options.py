"""The flags of the service commands. Each is also an environment variable."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

HOME = "nodemend-system"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


Kubeconfig = Annotated[
    str | None,
    Option(envvar="NODEMEND_KUBECONFIG", metavar="PATH", help="Else KUBECONFIG, in-cluster, then ~/.kube/config."),
]
REDIS_HELP = "Such as redis://HOST:6379/0. Give one with a password in the variable, where `ps` cannot see it."
Redis = Annotated[str, Option(envvar="NODEMEND_REDIS", metavar="URL", help=REDIS_HELP)]
OptionalRedis = Annotated[
    str | None, Option(envvar="NODEMEND_REDIS", metavar="URL", help=f"{REDIS_HELP} Unset: a private one is started.")
]
Namespace = Annotated[str, Option(envvar="NODEMEND_NAMESPACE", help="nodemend's own. It watches all namespaces.")]
Listen = Annotated[
    str, Option(envvar="NODEMEND_LISTEN", metavar="HOST:PORT", help="Serves /healthz, /readyz and /metrics.")
]
Config = Annotated[
    Path | None, Option(envvar="NODEMEND_CONFIG", help="The settings file: webhooks, template kinds, history.")
]
Concurrency = Annotated[int, Option(envvar="NODEMEND_CONCURRENCY", min=1, max=512, help="Repair steps at once.")]
Level = Annotated[LogLevel, Option(envvar="NODEMEND_LOG_LEVEL")]
Format = Annotated[LogFormat, Option(envvar="NODEMEND_LOG_FORMAT")]
