"""An API server's storage and write rules, with its whole past. No stored object is ever changed in place."""

import re
from bisect import bisect_left
from collections import defaultdict
from functools import lru_cache, reduce
from operator import itemgetter

from clusters.errors import ApiError
from machines.values import stamp
from tests.simulation.clock import EPOCH

_SERVERS_OWN = ("uid", "namespace", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp")
_TERM = re.compile(r"(!?)([^\s,!=]+)\s*(?:(!=|==?)([^,]*)|(in|notin)\s*\(([^)]*)\))?")


@lru_cache(maxsize=4096)
def parse(path):
    """A path's namespace, plural, name and subresource."""
    parts = path.split("/")[3 if path.startswith("/api/") else 4 :]
    namespace, parts = (parts[1], parts[2:]) if parts[:1] == ["namespaces"] else ("", parts)
    return namespace, *parts, *[""] * (3 - len(parts))


def merged(old, change):
    result = dict(old) if isinstance(old, dict) else {}
    for key, value in change.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value) if isinstance(value, dict) else value
    return result


def with_conditions(raw, entries):
    """A strategic merge of conditions, by type."""
    by_type = {entry["type"]: entry for entry in raw["status"].get("conditions", ())}
    for entry in entries:
        by_type[entry["type"]] = by_type.get(entry["type"], {}) | entry
    return merged(raw, {"status": {"conditions": [c for c in by_type.values() if "$patch" not in c]}})


def condition(raw, kind):
    for entry in raw.get("status", {}).get("conditions", ()) if raw else ():
        if entry["type"] == kind:
            return entry
    return {}


def notes(raw):
    return raw["metadata"].get("annotations", {})


def deleting(raw):
    return "deletionTimestamp" in raw["metadata"]


def _operated(value, keys, operation):
    """One operation of a JSON patch."""
    value, key, verb = value.copy(), keys[0], operation["op"]
    if isinstance(value, list):
        key = len(value) if key == "-" else int(key)
    if keys[1:]:
        value[key] = _operated(value[key], keys[1:], operation)
    elif verb == "test":
        if value[key] != operation["value"]:
            raise LookupError
    elif verb == "remove":
        del value[key]
    elif verb == "add" and isinstance(value, list):
        value.insert(key, operation["value"])
    else:
        value[key] = operation["value"]
    return value


def _patched(old, body, form):
    if form == "merge":
        return merged(old, body)
    if form == "strategic-merge":
        return with_conditions(merged(old, {"metadata": body["metadata"]}), body["status"]["conditions"])
    try:
        for operation in body:
            old = _operated(old, operation["path"].split("/")[1:], operation)
    except LookupError:
        raise ApiError(422, {"message": "the patch does not apply"}) from None
    kinds = [entry["type"] for entry in old.get("status", {}).get("conditions", ())]
    if len(set(kinds)) < len(kinds):
        raise ApiError(422, {"message": "duplicate condition"})
    return old


@lru_cache(maxsize=256)
def _terms(selector):
    """Each as its key, the values that it names (None for any) and whether it is negated."""
    return [
        (key, [value] if equals else values.replace(" ", "").split(",") if among else None, bool(bang) or negated)
        for bang, key, equals, value, among, values in _TERM.findall(selector)
        for negated in [equals == "!=" or among == "notin"]
    ]


def _satisfied(selector, look_up):
    return all(
        (look_up(key) in values if values else look_up(key) is not None) != negated
        for key, values, negated in _terms(selector)
    )


def _selected(raw, query):
    def field(path):
        return reduce(lambda value, key: value.get(key, {}), path.split("."), raw) or ""

    labelled = _satisfied(query.get("labelSelector", ""), raw["metadata"].get("labels", {}).get)
    return labelled and _satisfied(query.get("fieldSelector", ""), field)


class Store:
    def __init__(self, clock, beside=None):
        """A store `beside` another is on the same server: they share one series of versions, and the ConfigMaps."""
        self._clock, self._versions = clock, beside._versions if beside else [1]
        self._past = defaultdict(lambda: [(-1.0, {})])
        self.observers = defaultdict(list)
        """By plural. Each is told the old and the new object."""
        self._readings = {}
        self.evict = None
        """Answers a request to evict a pod."""
        if beside:
            self._past["configmaps"] = beside._past["configmaps"]
            self.observers["configmaps"] = beside.observers["configmaps"]

    @property
    def version(self):
        return self._versions[0]

    def __getitem__(self, plural):
        return self._past[plural][-1][1]

    def read(self, reader, raw):
        """`reader(raw)`, worked out once. The object is kept, so that no other gets its id."""
        key = reader, id(raw)
        if key not in self._readings:
            self._readings[key] = reader(raw), raw
        return self._readings[key][0]

    def during(self, plural, start, end):
        """Every state that the table was in between the two times."""
        past = self._past[plural]
        first = max(0, bisect_left(past, start, key=itemgetter(0)) - 1)
        return [table for at, table in past[first:] if at <= end]

    def timeline(self, plural):
        return self._past[plural]

    def record(self, plural, table):
        if table != self[plural]:
            self._past[plural].append((self._clock.now, table))

    def create(self, plural, raw, namespace=""):
        meta = {"uid": f"{self.version:05x}-uid", "creationTimestamp": stamp(EPOCH + self._clock.now), "generation": 1}
        return self.put(plural, merged(raw, {"metadata": meta | {"namespace": namespace}}))

    def put(self, plural, raw):
        name = raw["metadata"]["name"]
        if raw == (old := self[plural].get(name)):
            return old
        return self._commit(plural, name, old, raw)

    def edit(self, plural, name, change):
        if name in self[plural]:
            self.put(plural, merged(self[plural][name], change))

    def delete(self, plural, name):
        raw = self[plural].get(name)
        if raw and not raw["metadata"].get("finalizers"):
            self.drop(plural, name)
        elif raw and not deleting(raw):
            self.edit(plural, name, {"metadata": {"deletionTimestamp": stamp(EPOCH + self._clock.now)}})

    def drop(self, plural, name):
        if name in self[plural]:
            self._commit(plural, name, self[plural][name], None)

    def _commit(self, plural, name, old, new):
        self._versions[0] += 1
        table = self[plural].copy()
        if new:
            table[name] = new = {**new, "metadata": {**new["metadata"], "resourceVersion": str(self.version)}}
        else:
            del table[name]
        self._past[plural].append((self._clock.now, table))
        for observer in self.observers[plural]:
            observer(old, new)
        return new

    def serve(self, method, path, body, query, form):
        namespace, plural, name, part = parse(path)
        if plural == "events":
            return body
        if method == "POST" and not part:
            if body["metadata"]["name"] in self[plural]:
                raise ApiError(409, {"message": "it already exists"})
            return self.create(plural, body, namespace)
        if not name:
            return {"metadata": {}, "items": [raw for raw in self[plural].values() if _selected(raw, query or {})]}
        if not (old := self[plural].get(name)):
            raise ApiError(404, {"message": f"{name} not found", "details": {"name": name}})
        if method == "GET":
            return old
        if part == "eviction":
            self.evict(old)
            return {}
        new = _patched(old, body, form) if method == "PATCH" else body
        expected = (body or {}).get("preconditions", {}) if method == "DELETE" else new["metadata"]
        if any(expected.get(key) not in (None, old["metadata"][key]) for key in ("uid", "resourceVersion")):
            raise ApiError(409, {"message": "the object has been modified"})
        if method == "DELETE":
            self.delete(plural, name)
            return {}
        if part == "status":
            return self.put(plural, old | {"status": new["status"]})
        meta = new["metadata"] | {key: old["metadata"][key] for key in _SERVERS_OWN if key in old["metadata"]}
        return self._update(
            plural, old, new | {"metadata": meta} | ({"status": old["status"]} if "status" in old else {})
        )

    def _update(self, plural, old, new):
        """An object that is being deleted takes no new finalizer, and goes with its last one."""
        finalizers = new["metadata"].get("finalizers", ())
        if deleting(old) and not finalizers:
            self.drop(plural, old["metadata"]["name"])
            return new
        if deleting(old) and not set(finalizers) <= set(old["metadata"]["finalizers"]):
            raise ApiError(422, {"message": "no new finalizers can be added if the object is being deleted"})
        return self.put(plural, new)
