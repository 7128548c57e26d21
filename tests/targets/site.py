"""A cluster, the shipped webhook receiver as its provider, and a nodemend that may call it."""

import threading

import pytest
import yaml

from clusters import nodes, objects
from clusters.kube import PODS
from examples.webhook_receiver import Receiver
from nodemend.lab import wait_for
from tests.support import await_repair, await_verdict, policy

TARGETS = ["ClusterAPI", "Gardener", "Node"]
WITH_MACHINES = TARGETS[:2]
# For long tests of code that Gardener shares with Cluster API.
GARDENER_IF_SLOW = ["ClusterAPI", pytest.param("Gardener", marks=pytest.mark.slow)]
KEY = "key-that-must-stay-secret"
TOKEN = "token-that-must-stay-secret"
RESTART = {"type": "Webhook", "webhook": "provider"}
REPLACE = RESTART | {"effect": "Replace"}


def serve(server):
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    return server


def pods(cluster):
    """Those that nobody has asked to go."""
    listed = cluster.server.kube.items(PODS.path("default"))
    return {pod["metadata"]["name"] for pod in listed if not objects.deleting(pod)}


def marks(cluster, name):
    node = cluster.node(name)
    taints = [taint for taint in node["spec"].get("taints", ()) if "not-ready" not in taint["key"]]
    return node["spec"].get("unschedulable", False), taints, objects.annotations(node)


def fenced(cluster, name):
    return nodes.OUT_OF_SERVICE in marks(cluster, name)[1]


class Site:
    def __init__(self, lab, folder, target, **options):
        self.lab, self.folder = lab, folder
        self.cluster = lab.cluster(target=target, **options)
        self.replace = REPLACE if target == "Node" else {"type": "Delete"}
        self.requests = []
        """Those that the provider acted on."""
        self.on_restart = self.cluster.reboot
        self.on_replace = self.rebuild
        self.receiver = serve(Receiver(("127.0.0.1", 0), KEY.encode(), folder / "state", self._repair))

    def close(self):
        self.receiver.shutdown()
        self.receiver.server_close()

    def rebuild(self, name):
        self.cluster.replace_node(name)
        return {"poweredOff": True}

    def _repair(self, request):
        self.requests.append(request)
        act = self.on_restart if request["effect"] == "Restart" else self.on_replace
        return act(request["node"]["name"]) or {}

    def effects(self, name):
        return [request["effect"] for request in self.requests if request["machine"]["name"] == name]

    def start(self, *where, args=(), **settings):
        self.service = self.lab.service("run", args=[*self.flags(*where, **settings), *args])

    def flags(self, port=None, timeout="20s", namespaces=(), **settings):
        (self.folder / "key").write_text(f"{KEY}\n")
        webhook = {
            "url": f"http://127.0.0.1:{port or self.receiver.server_port}/repair?token={TOKEN}",
            "keyFile": str(self.folder / "key"),
            "namespaces": [self.cluster.namespace, *namespaces],
            "timeout": timeout,
        }
        path = self.folder / "settings.yaml"
        path.write_text(yaml.safe_dump({"webhooks": {"provider": webhook}} | settings))
        return ["--config", path]

    def policy(self, *actions, **fields):
        return policy(self.cluster, actions=list(actions or [self.replace]), **fields)

    def watch(self, names):
        """Wait until nodemend has seen them healthy."""
        await_verdict(self.cluster, names, seconds=120)

    def replaced(self, name, **status):
        """Wait for the whole repair. Returns the replacement's name."""
        repair = await_repair(self.cluster, name, 120, phase="Succeeded", reason="Replaced", **status)
        wait_for(f"{name} is gone", lambda: name in self.cluster.deleted and name in self.cluster.replacements, 60)
        return repair["status"]["replacement"]["name"]

    def annotate(self, name, annotations):
        """On the Machine, or the plain Node."""
        provider = self.cluster.provider
        if not provider:
            return self.edit_node(name, metadata={"annotations": annotations})
        return provider.kube.patch(provider.path(name), {"metadata": {"annotations": annotations}})

    def edit_node(self, name, **body):
        return self.cluster.server.kube.patch(f"/api/v1/nodes/{name}", body)
