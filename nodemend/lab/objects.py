"""Small operations on raw Kubernetes objects."""

import copy
import time
from collections.abc import Callable

from clusters.errors import ApiError
from clusters.kube import Kube
from machines.values import Json, stamp


def merged(base: Json, changes: Json) -> Json:
    """As a JSON merge patch: maps merge, None removes, and anything else replaces."""
    result = dict(base)
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        else:
            nested = isinstance(value, dict) and isinstance(base.get(key), dict)
            result[key] = merged(base[key], value) if nested else value
    return result


def ensure(kube: Kube, collection: str, body: Json) -> Json:
    """Create the object, or return the one that has its name."""
    try:
        return kube.create(collection, body)
    except ApiError as error:
        if not error.conflict:
            raise
        return kube.get(f"{collection}/{body['metadata']['name']}")


def edit(kube: Kube, path: str, change: Callable[[Json], object], known: Json | None = None) -> Json | None:
    """Change an object in place, without losing anyone else's write. None if it is gone."""
    while before := known or kube.find(path):
        after, known = copy.deepcopy(before), None
        change(after)
        try:
            return before if after == before else kube.replace(path, after)
        except ApiError as error:
            if error.code not in (404, 409):
                raise
    return None


def erase(kube: Kube, path: str) -> None:
    """Delete with no grace period, and accept that it may be gone."""
    try:
        kube.call("DELETE", path, {"gracePeriodSeconds": 0})
    except ApiError as error:
        if error.code != 404:
            raise


def annotations(item: Json) -> dict[str, str]:
    return item["metadata"].get("annotations") or {}


def is_deleting(item: Json) -> bool:
    return "deletionTimestamp" in item["metadata"]


def owner_reference(owner: Json) -> Json:
    identity = {"name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]}
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True, **identity}


def find_condition(item: Json | None, kind: str) -> Json:
    listed = (item or {}).get("status", {}).get("conditions") or ()
    return next((condition for condition in listed if condition["type"] == kind), {})


def put_condition(item: Json, kind: str, status: str, reason: str = "Lab", message: str = "") -> None:
    if not (condition := find_condition(item, kind)):
        item.setdefault("status", {}).setdefault("conditions", []).append(condition)
    if condition.get("status") != status:
        condition["lastTransitionTime"] = stamp(time.time())
    condition.update(type=kind, status=status, reason=reason, message=message)


def drop_condition(item: Json, kind: str) -> None:
    if condition := find_condition(item, kind):
        item["status"]["conditions"].remove(condition)
