"""Seeing for ourselves what happens to Machines and etcd members, with clients that are not nodemend's."""

import base64
import itertools
import json
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPException, HTTPSConnection

from tests.soak.history import VOTERS, Act, now, pool_of

NO_ANSWER = (OSError, HTTPException, ValueError)
MACHINES = "/apis/cluster.x-k8s.io/v1beta2/machines"
REMEDIATIONS = "/apis/nodemend.dev/v1alpha1/remediations"
_WATCH_S = 20


def _request(connection, path, body=None):
    connection.request("GET" if body is None else "POST", path, None if body is None else json.dumps(body))
    if (reply := connection.getresponse()).status != 200:
        raise HTTPException(f"{path}: {reply.status} {reply.read(200)!r}")
    return reply


def _status(item, kind):
    return next((c["status"] for c in item.get("status", {}).get("conditions", ()) if c["type"] == kind), None)


def _deleting(item):
    return "deletionTimestamp" in item["metadata"]


def _handed_over(item):
    return _status(item or {}, "OwnerRemediated") == "False"


class Api:
    def __init__(self, address, tls):
        self._address, self._tls = address, tls

    def list(self, path):
        with closing(HTTPSConnection(self._address, timeout=10, context=self._tls)) as connection:
            return json.load(_request(connection, path))

    def follow(self, path, see):
        """For ever, call `see` with all objects by name, and the earliest time at which they can have changed."""
        current_at = now()
        while True:
            try:
                asked, listed = now(), self.list(path)
                items = {item["metadata"]["name"]: item for item in listed["items"]}
                see(dict(items), current_at)
                current_at = asked
                query = f"?watch=1&timeoutSeconds={_WATCH_S}&resourceVersion={listed['metadata']['resourceVersion']}"
                with closing(HTTPSConnection(self._address, timeout=_WATCH_S + 5, context=self._tls)) as connection:
                    for event in map(json.loads, _request(connection, path + query)):
                        if event["type"] == "ERROR":
                            raise HTTPException(event["object"])
                        items[name := event["object"]["metadata"]["name"]] = event["object"]
                        if event["type"] == "DELETED":
                            del items[name]
                        see(dict(items), current_at := now())
            except NO_ANSWER:
                time.sleep(0.5)


class EtcdClient:
    """Writes through the JSON gateway, and after each write asks the same member who the members are."""

    def __init__(self, history, cluster, urls, tls):
        self._history, self._cluster, self._urls, self._tls = history, cluster, list(urls), tls
        self._acknowledged = history.acknowledged[cluster]
        self._lists = {}
        self._last_listed = {}

    def write(self, stop):
        keys, turn = (f"soak/{number:06}" for number in itertools.count()), 0
        while not stop.is_set():
            url = self._urls[(turn := turn + 1) % len(self._urls)]
            with suppress(*NO_ANSWER), closing(self._connect(url, 2)) as connection:
                while not stop.wait(0.4):
                    began, key, written = now(), next(keys), False
                    try:
                        json.load(_request(connection, "/v3/kv/put", {"key": _encode(key), "value": _encode(key)}))
                        self._acknowledged.add(key)
                        written = True
                    except NO_ANSWER:  # a removal that cost quorum must be seen too
                        connection.close()
                    members = json.load(_request(connection, "/v3/cluster/member/list", {}))["members"]
                    self.see(url, members, began if written else None)
                    if not written:
                        break

    def read_back(self):
        """True once a member has answered."""
        for url in self._urls:
            with suppress(*NO_ANSWER), closing(self._connect(url, 20)) as connection:
                everything = {"key": _encode("soak/"), "range_end": _encode("soak0")}
                pairs = json.load(_request(connection, "/v3/kv/range", everything)).get("kvs", ())
                intact = (pair["key"] for pair in pairs if pair["key"] == pair.get("value"))
                self._history.stored[self._cluster] = {base64.b64decode(key).decode() for key in intact}
                return True
        return False

    def see(self, url, members, written_at):
        """A member that has not just taken a write may lag, so its list is compared only with its own last one."""
        voters = {m["name"] for m in members if m.get("name") and not m.get("isLearner")}
        fresh = self._last_listed.keys() if written_at else self._lists.get(url, set()) & self._last_listed.keys()
        for name in fresh - voters:
            self._history.acts.append(Act("removal", self._cluster, name, self._last_listed.pop(name), now()))
        self._lists[url] = voters
        if written_at:
            self._last_listed = dict.fromkeys(voters, written_at)
            self._history.rosters[self._cluster].append((written_at, voters))
            self._urls = [m["clientURLs"][0] for m in members if m.get("clientURLs")]

    def _connect(self, url, seconds):
        return HTTPSConnection(url.removeprefix("https://"), timeout=seconds, context=self._tls)


def _encode(text):
    return base64.b64encode(text.encode()).decode()


class Observer:
    def __init__(self, history, management, workloads):
        self._history, self._management, self._workloads = history, management, workloads
        self.machines, self.remediations = {}, {}
        self.step_started = threading.Event()

    def start(self):
        for path, see in (MACHINES, self.see_machines), (REMEDIATIONS, self.see_remediations):
            threading.Thread(target=self._management.follow, args=[path, see], name=path, daemon=True).start()

    def see_machines(self, machines, since):
        before, self.machines = self.machines, machines
        for name, either in (machines | before).items():
            old, new, cluster = before.get(name), machines.get(name), either["spec"]["clusterName"]
            if old and _deleting(old):
                continue
            if _handed_over(new) and not _handed_over(old):
                self._history.acts.append(Act("hand-over", cluster, name, since, now()))
            if not new or _deleting(new):
                pool = (n for n in machines if n != name and n.startswith(f"{cluster}-{pool_of(name)}-"))
                deleting = tuple(n for n in pool if _deleting(machines[n]))
                self._history.acts.append(Act("delete", cluster, name, since, now(), deleting=deleting))

    def see_remediations(self, remediations, _):
        before, self.remediations = self.remediations, remediations
        for name, item in remediations.items():
            if (steps := item.get("status", {}).get("steps")) and item != before.get(name):
                self._history.journalled.add(item["spec"]["machine"]["name"])
                if steps[-1]["state"] == "Started":
                    self.step_started.set()

    def under_repair(self):
        """What each unfinished Remediation says, by machine."""
        statuses = ((r["spec"]["machine"]["name"], r.get("status", {})) for r in self.remediations.values())
        return {
            machine: f"{status.get('phase')}, {status.get('reason')}: {status.get('message')}"
            for machine, status in statuses
            if "finishedAt" not in status or status.get("next")
        }

    def leftovers(self):
        """All that must be gone some time after the last fault."""
        try:
            return list(self._leftovers())
        except NO_ANSWER as error:
            return [f"an API server does not answer: {error}"]

    def _leftovers(self):
        yield from (f"the Remediation of {name} is {said}" for name, said in self.under_repair().items())
        for note in self._management.list("/api/v1/namespaces/nodemend-system/configmaps")["items"]:
            if json.loads(note.get("data", {}).get("slots", "{}")):
                yield f"a slot is taken: {note['data']}"
        for name, machine in self.machines.items():
            if _deleting(machine) or any(
                key.endswith("/nodemend") for key in machine["metadata"].get("annotations", ())
            ):
                yield f"Machine {name} is being deleted, or has our hook"
        for cluster, api in self._workloads.items():
            for node in api.list("/api/v1/nodes")["items"]:
                name = node["metadata"]["name"]
                if _status(node, "Ready") != "True":
                    yield f"{name} is not repaired"
                elif _status(self.machines.get(name, node), "HealthCheckSucceeded") != "True":
                    yield f"{name} is Ready, but its verdict does not say so"
                if node["spec"].get("unschedulable") or node["spec"].get("taints"):
                    yield f"Node {name} is cordoned or tainted"
            at, voters = (self._history.rosters[cluster] or [(0, ())])[-1]
            if len(voters) != VOTERS or now() - at > 10:
                yield f"the etcd of {cluster} takes no writes, or has only the voters {sorted(voters)}"
