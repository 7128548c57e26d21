"""An API server's storage and write rules, with its whole past. No stored object is ever changed in place."""

from bisect import bisect_left
from collections import defaultdict
from functools import lru_cache
from operator import itemgetter

from clusters.errors import ApiError
from machines.values import stamp
from tests.simulation.clock import EPOCH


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
    kinds = [entry["type"] for entry in old["status"]["conditions"]]
    if len(set(kinds)) < len(kinds):
        raise ApiError(422, {"message": "duplicate condition"})
    return old


def _selected(raw, query):
    labels = raw["metadata"].get("labels", {})
    for term in filter(None, query.get("labelSelector", "").split(",")):
        key, equals, value = term.partition("=")
        if key not in labels or (equals and labels[key] != value):
            return False
    return "fieldSelector" not in query or query["fieldSelector"] == f"spec.nodeName={raw['spec']['nodeName']}"


class Store:
    def __init__(self, clock):
        self._clock, self.version = clock, 1
        self._past = defaultdict(lambda: [(-1.0, {})])
        self.observers = defaultdict(list)
        """By plural. Each is told the old and the new object."""
        self._readings = {}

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
        elif raw and "deletionTimestamp" not in raw["metadata"]:
            self.edit(plural, name, {"metadata": {"deletionTimestamp": stamp(EPOCH + self._clock.now)}})

    def drop(self, plural, name):
        if name in self[plural]:
            self._commit(plural, name, self[plural][name], None)

    def _commit(self, plural, name, old, new):
        self.version += 1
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
        if part == "eviction":  # the only pods here are those that a budget protects
            raise ApiError(429, {"details": {"causes": [{"reason": "DisruptionBudget", "message": "no budget"}]}})
        if plural == "events":
            return body
        if method == "POST":
            if body["metadata"]["name"] in self[plural]:
                raise ApiError(409, {"message": "it already exists"})
            return self.create(plural, body, namespace)
        if not name:
            return {"metadata": {}, "items": [raw for raw in self[plural].values() if _selected(raw, query or {})]}
        if not (old := self[plural].get(name)):
            raise ApiError(404, {"message": f"{name} not found", "details": {"name": name}})
        if method == "GET":
            return old
        new = _patched(old, body, form) if method == "PATCH" else body
        expected = (body or {}).get("preconditions", {}) if method == "DELETE" else new["metadata"]
        if any(expected.get(key) not in (None, old["metadata"][key]) for key in ("uid", "resourceVersion")):
            raise ApiError(409, {"message": "the object has been modified"})
        if method == "DELETE":
            self.delete(plural, name)
            return {}
        if part == "status":
            return self.put(plural, old | {"status": new["status"]})
        meta = new["metadata"] if method == "PATCH" else old["metadata"] | new["metadata"]
        return self.put(plural, new | {"metadata": meta} | ({"status": old["status"]} if "status" in old else {}))
