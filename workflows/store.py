"""Redis: each machine's lifecycle record, and the probe results. Nothing here is needed for safety."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import TypeAdapter, ValidationError
from redis import Redis

from clusters.errors import Unreachable
from machines.health import Record
from machines.matching import LastNode
from machines.quorum import Survey
from machines.values import Model

PROBE_QUEUE, STEP_QUEUE = "nodemend.probes", "nodemend.steps"
_KEPT_STEPS = 10_000
_RESULTS = "nodemend:probes"
_KEPT_RESULTS = 2000


class ProbeResult(Model):
    cluster: str
    policy: str = ""
    sent: float
    """The watcher's own clock, handed back so that it need trust no other."""
    error: str = ""
    survey: Survey | None = None


class Calm(Model):
    """A cluster was probed, and not frozen, at `at`. Its last freeze ended at `since`."""

    at: float
    since: float


Entry = dict[str, Record] | LastNode | Calm
"""A machine's records by policy, under its UID; its Node, under NODE_OF and its UID; the cluster's own, under CALM."""
CALM = "calm"
NODE_OF = "node-of:"
_NODE = TypeAdapter(LastNode)
_RECORDS = TypeAdapter(dict[str, Record])


def encode(entry: Entry) -> bytes:
    if isinstance(entry, LastNode):
        return _NODE.dump_json(entry)
    return entry.model_dump_json().encode() if isinstance(entry, Calm) else _RECORDS.dump_json(entry)


def decode(field: str, data: bytes) -> Entry | None:
    try:
        if field.startswith(NODE_OF):
            return _NODE.validate_json(data)
        return Calm.model_validate_json(data) if field == CALM else _RECORDS.validate_json(data)
    except ValidationError:  # as good as lost, which is safe
        return None


class Store:
    def __init__(self, connect: Callable[[], Redis], errors: tuple[type[Exception], ...]) -> None:
        self._connect, self._errors = connect, errors
        self._client: Redis | None = None

    def ping(self) -> None:
        with self._redis() as redis:
            redis.ping()

    def now(self) -> float:
        with self._redis() as redis:
            whole, micros = redis.time()
        return float(whole + micros / 1e6)

    def load(self, cluster: str) -> dict[str, Entry]:
        with self._redis() as redis:
            stored = {field.decode(): data for field, data in redis.hgetall(_key(cluster)).items()}
        return {field: entry for field, data in stored.items() if (entry := decode(field, data))}

    def save(self, entries: Mapping[tuple[str, str], bytes | None]) -> None:
        """By cluster and field. None deletes."""
        with self._redis() as redis:
            batch = redis.pipeline(transaction=False)
            for (cluster, field), data in entries.items():
                batch.hset(_key(cluster), field, data) if data else batch.hdel(_key(cluster), field)
            batch.execute()

    def trim(self, recent: int) -> None:
        """Drop the oldest tasks of a queue that nobody reads. Of probes, only the `recent` ones are of any use."""
        with self._redis() as redis:
            redis.ltrim(PROBE_QUEUE, 0, recent)
            redis.ltrim(STEP_QUEUE, 0, _KEPT_STEPS)

    def report(self, result: ProbeResult) -> None:
        with self._redis() as redis:
            redis.xadd(_RESULTS, {"result": result.model_dump_json()}, maxlen=_KEPT_RESULTS)

    def results(self, after: str) -> tuple[str, list[ProbeResult]]:
        """Wait a moment for probe results newer than `after`, which starts as "0". Returns the next `after`."""
        with self._redis() as redis:
            entries = [entry for _, entries in redis.xread({_RESULTS: after}, block=1000) for entry in entries]
        if not entries:
            return "0" if after != "0" and not self._holds(after) else after, []
        return entries[-1][0].decode(), [ProbeResult.model_validate_json(fields[b"result"]) for _, fields in entries]

    def _holds(self, entry: str) -> bool:
        """Ids follow the server's clock, so after a loss or a failover the new ones may be the lower."""
        with self._redis() as redis:
            return bool(redis.xrange(_RESULTS, entry, entry))

    @contextmanager
    def _redis(self) -> Iterator[Any]:
        try:
            self._client = self._client or self._connect()
            yield self._client
        except self._errors as error:
            if self._client:  # they may lead to a server that is no longer the primary
                self._client.connection_pool.disconnect(inuse_connections=False)
            raise Unreachable(f"cannot reach Redis: {error}") from error


def _key(cluster: str) -> str:
    return f"nodemend:records:{cluster}"
