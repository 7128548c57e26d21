"""Flags that several commands share. Those of the service are also environment variables."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

HOME = "nodemend-system"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


class Output(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"


def duration(text: str) -> float:
    from pydantic import TypeAdapter, ValidationError

    from machines.values import Duration, problems, seconds

    try:
        length = seconds(TypeAdapter(Duration).validate_python(text))
    except ValidationError as error:
        raise BadParameter(problems(error)) from None
    if length < 1:
        raise BadParameter("must be at least 1s")
    return length


KUBECONFIG_HELP = "Else KUBECONFIG, in-cluster, then ~/.kube/config."
Kubeconfig = Annotated[str | None, Option(envvar="NODEMEND_KUBECONFIG", metavar="PATH", help=KUBECONFIG_HELP)]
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
DryRun = Annotated[bool, Option("--dry-run", help="Show what would happen, and change nothing.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask.")]


@dataclass(frozen=True)
class Logging:
    log_level: Level = LogLevel.INFO
    log_format: Format = LogFormat.TEXT


@dataclass(frozen=True)
class Service(Logging):
    kubeconfig: Kubeconfig = None
    namespace: Namespace = HOME
    config: Config = None


@dataclass(frozen=True)
class Where:
    """The cluster that a command for people goes to."""

    kubeconfig: Annotated[str | None, Option(metavar="PATH", help=KUBECONFIG_HELP)] = None
    context: Annotated[str | None, Option(metavar="NAME", help="Else the kubeconfig's current one.")] = None
    nodemend_namespace: Annotated[str, Option(envvar="NODEMEND_NAMESPACE", help="Where the service runs.")] = HOME


@dataclass(frozen=True)
class Going:
    """How a repair by hand goes ahead."""

    dry_run: DryRun = False
    yes: Yes = False
    wait: Annotated[bool, Option(help="Follow the steps until it ends.")] = True
    timeout: Annotated[
        float | None, Option(parser=duration, metavar="DURATION", help="Stop following after this long.")
    ] = None


def spread(command: Callable[..., None]) -> Callable[..., None]:
    """Typer has no shared flags. This shows it each dataclass parameter as that class's fields."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in own if is_dataclass(p.annotation)}
    flat = [
        flag.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for p in own
        for flag in (inspect.signature(p.annotation).parameters.values() if p.name in groups else [p])
    ]

    @wraps(command)
    def gathered(**flags: Any) -> None:
        built = {name: group(**{f.name: flags.pop(f.name) for f in fields(group)}) for name, group in groups.items()}
        command(**flags, **built)

    gathered.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    gathered.__annotations__ = {p.name: p.annotation for p in flat}
    return gathered
