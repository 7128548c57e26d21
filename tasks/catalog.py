"""The tasks. Each takes names, reads the state afresh, and returns a sentence."""

import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import structlog
from celery import current_task
from celery.events.dispatcher import EventDispatcher

from clusters.errors import ClusterError
from machines.remediation import StepName
from tasks.app import PREFIX, app
from workflows import metrics, steps
from workflows.link import BUNDLE
from workflows.probes import Probes
from workflows.reading import Context
from workflows.store import ProbeResult, Store

_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")

log = structlog.get_logger()


@dataclass
class Workbench:
    context: Context
    probes: Probes
    store: Store
    last_task: float
    """When a task last reached this worker, by the stopwatch."""


_bench: Workbench


def equip(context: Context, store: Store) -> Workbench:
    """Called once, before the worker starts."""
    global _bench
    _bench = Workbench(context, Probes(context), store, context.stopwatch())
    app.events.Dispatcher = _unbuffered  # type: ignore[assignment, misc]
    return _bench


def _unbuffered(*args: Any, **options: Any) -> EventDispatcher:
    """Celery's buffer drops what a thread adds while it is being sent, and Flower then shows the task as running."""
    options.update(app=app, buffer_group=None)
    return EventDispatcher(*args, **options)


def _define(name: str, body: Callable[..., str], *, routine: bool) -> None:
    def task(*args: Any, **kwargs: Any) -> str:
        _bench.last_task = _bench.context.stopwatch()
        enqueued = getattr(current_task.request, "enqueued", None)
        if isinstance(enqueued, float):
            metrics.QUEUE_AGE.labels("probes" if routine else "steps").observe(max(0.0, time.time() - enqueued))
        try:
            result = body(*args, **kwargs)
        except steps.Refused as refusal:
            result = f"refused: {refusal}"
        except ClusterError as error:
            log.warning(
                "a task could not finish; it will be sent again if it is still due", task=name, cause=str(error)
            )
            return f"not finished: {error}"
        # Only our own sender stamps a task. `celery call` shows no result, so a person reads it here.
        if enqueued is None:
            log.info("a task was sent by hand", task=PREFIX + name, id=current_task.request.id, result=result)
        elif not routine:
            log.debug(result, task=name, arguments=args)
        return result

    # Probes send no events, or they would bury the repairs in Flower.
    app.task(name=PREFIX + name, send_events=not routine, typing=False, shared=False)(task)


def _names(args: tuple[object, ...], kwargs: dict[str, object], kind: str) -> tuple[str, str]:
    match args:
        case (str(namespace), str(name)) if not kwargs and _NAME.fullmatch(namespace) and _NAME.fullmatch(name):
            return namespace, name
    raise steps.Refused(f"the arguments must be a namespace and the name of a {kind}")


def _step(name: StepName) -> Callable[..., str]:
    def body(*args: object, **kwargs: object) -> str:
        namespace, remediation = _names(args, kwargs, "Remediation")
        enqueued = getattr(current_task.request, "enqueued", None)
        queued_s = _bench.store.now() - enqueued if isinstance(enqueued, int | float) else 0.0
        return steps.run(_bench.context, name, namespace, remediation, queued_s)

    return body


def _reply_to(args: tuple[object, ...]) -> tuple[str, float] | None:
    """The watcher adds which cluster it means, and when it asked. A person leaves both out."""
    match args[2:]:
        case (str(cluster), float(sent)):
            return cluster, sent
    return None


def probe_api_server(*args: object, **kwargs: object) -> str:
    namespace, policy = ("", "") if args[:2] in ((), ("", "")) else _names(args[:2], kwargs, "HealthPolicy")
    reply_to = _reply_to(args)
    error = _bench.probes.api_server(namespace, policy, reply_to[0] if reply_to else "")
    if reply_to:
        _bench.store.report(ProbeResult(cluster=reply_to[0], sent=reply_to[1], error=error))
    return error or "the API server answers"


def probe_api_servers(*bundle: object, **_: object) -> str:
    """Side by side, each reporting for itself, so that one that hangs delays no other."""
    probes = [args for args in bundle if isinstance(args, list)]
    if not 0 < len(probes) == len(bundle) <= BUNDLE:
        raise steps.Refused(f"the arguments must be 1 to {BUNDLE} lists of arguments for probe_api_server")
    with ThreadPoolExecutor(len(probes), "probe") as pool:
        return "; ".join(pool.map(lambda args: probe_api_server(*args), probes))


def probe_etcd(*args: object, **kwargs: object) -> str:
    namespace, policy = _names(args[:2], kwargs, "HealthPolicy")
    survey = _bench.probes.etcd(namespace, policy)
    result = survey.error or ", ".join(f"{m.label} is {m.health}" for m in survey.members) or "etcd is external"
    if reply_to := _reply_to(args):
        _bench.store.report(ProbeResult(cluster=reply_to[0], policy=policy, sent=reply_to[1], survey=survey))
    return result


_define("probe_api_server", probe_api_server, routine=True)
_define("probe_api_servers", probe_api_servers, routine=True)
_define("probe_etcd", probe_etcd, routine=True)
_define("probe_worker", lambda *_, **__: "alive", routine=True)
for _name in StepName:
    _define(_name, _step(_name), routine=False)
