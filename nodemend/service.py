"""The long-running service: a watcher, a worker, or both."""

import gc
import itertools
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import structlog

from clusters import kubeconfig
from clusters.connections import Connections
from clusters.errors import ApiError, ClusterError
from clusters.kube import CONFIG_MAPS, LEASES, POLICIES, REMEDIATIONS, Kube
from nodemend import endpoints, settings
from tasks import app
from workflows.reading import Context
from workflows.runtime import Runtime

_DRAIN_S = 25.0  # within the 30 s that Kubernetes allows after SIGTERM
# The collector looks at old objects only while the heap grows fast, so a lost Lease's whole view would stay for days.
_COLLECT_S = 120

log = structlog.get_logger()


def serve(
    *,
    watch: bool,
    kubeconfig_path: str | None,
    redis: str | None,
    namespace: str,
    listen: str,
    config: Path | None,
    concurrency: int,
) -> int:
    """Runs until SIGTERM or Ctrl-C, and returns the exit status. A concurrency of 0 means no worker."""
    chosen, connections = settings.load(config), Connections(kubeconfig.from_file(kubeconfig_path))
    _check(connections.management, namespace, watch=watch)
    stop = threading.Event()
    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stop.set())
        if not redis:
            from nodemend import private_redis

            redis = stack.enter_context(private_redis.running())
        app.configure(redis)
        store = app.store()
        try:
            store.ping()
        except ClusterError as error:
            raise ClusterError(f"{error} Start it, or name another with --redis") from None

        parts: list[endpoints.Part] = []
        threads: list[threading.Thread] = []
        stack.enter_context(endpoints.serving(listen, parts))
        if concurrency:
            from tasks.worker import Worker

            worker = Worker(Context(connections, chosen, namespace, time.time, time.monotonic), store, concurrency)
            stack.callback(worker.stop, _DRAIN_S)
            parts.append(worker)
            threads.append(worker.thread)
        if watch:
            runtime = Runtime(connections, store, app.send, chosen, namespace)
            threads.append(threading.Thread(target=runtime.run, name="watcher", daemon=True))
            threads[-1].start()
            stack.callback(threads[-1].join, 10)
            stack.callback(runtime.stop)
            parts.append(runtime)
        _tune()
        log.info("started", watcher=watch, worker=bool(concurrency), listen=listen)
        seconds = itertools.count(1)
        while all(thread.is_alive() for thread in threads):
            if stop.wait(1):
                return 0
            if next(seconds) % _COLLECT_S == 0:
                gc.collect()
        log.error("stopping, as a part of the service has ended")
        return 1


def leave(status: int) -> None:
    """Exit without waiting for threads that hang on a dead cluster."""
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    os._exit(status)


def _tune() -> None:
    gc.freeze()  # what start-up has loaded lives for ever
    sys.setswitchinterval(0.001)


def _check(kube: Kube, namespace: str, *, watch: bool) -> None:
    """Name what is missing now, in one line, and not as a freeze later."""
    try:
        served = {entry["name"] for entry in kube.served(POLICIES.api_version)}
    except ClusterError as error:
        raise ClusterError(f"{error}; check --kubeconfig") from None
    if not {POLICIES.plural, REMEDIATIONS.plural} <= served:
        raise ClusterError("nodemend's CRDs are not installed; run `nodemend crds | kubectl apply -f -`")
    paths: Sequence[str] = [POLICIES.path(), *([REMEDIATIONS.path(), CONFIG_MAPS.path(namespace)] if watch else [])]
    for path in paths:
        kube.call("GET", path, query={"limit": 1})
    try:
        if watch:
            kube.call("POST", LEASES.path(namespace), {"metadata": {"generateName": "check-"}}, {"dryRun": "All"})
    except ApiError as error:
        if error.code == 404:
            raise ClusterError(
                f"namespace {namespace} does not exist; create it, or name another with --namespace"
            ) from None
        raise
