"""Installing the chart on the lab, and running its containers' own commands as processes."""

import base64
import json
import re
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import yaml

from clusters import kubeconfig
from clusters.errors import ApiError
from clusters.kube import SECRETS, Resource
from nodemend.lab import binaries, wait_for
from nodemend.lab.environment import NAMESPACE, Service
from nodemend.lab.scope import environment

ROOT = Path(__file__).resolve().parents[2]
CHART = ROOT / "deploy/chart"
DEPLOYMENTS = Resource("apps/v1", "deployments")
RBAC = "rbac.authorization.k8s.io/v1"


def tool(name, *args, stdin=None, check=True):
    argv = [binaries.find(name), *map(str, args)]
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=300, cwd=ROOT)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def helm(lab, *args, **values):
    where = ["--kubeconfig", lab.management.kubeconfig, "-n", NAMESPACE]
    return tool("helm", *args, *where, *(["-f", "-"] if values else []), stdin=json.dumps(values))


def render(**values):
    done = tool("helm", "template", "nodemend", CHART, "-n", NAMESPACE, "-f", "-", stdin=json.dumps(values))
    return {(item["kind"], item["metadata"]["name"]): item for item in yaml.safe_load_all(done.stdout) if item}


def secret(lab, name):
    data = lab.management.kube.get(SECRETS.path(NAMESPACE, name))["data"]
    return {key: base64.b64decode(value).decode() for key, value in data.items()}


def refusal(call, *args):
    """Why the API server forbids it; empty if it was done."""
    try:
        call(*args)
    except ApiError as error:
        assert error.code == 403, error
        return str(error)
    return ""


def person(lab, name, namespace, rules=(), role=None):
    """A client with those rules, or that ClusterRole, in one namespace; in all if it is None."""
    admin, token = lab.management.kube, lab.management.token("default", name)
    if not role:
        admin.create(Resource(RBAC, "clusterroles").path(), {"metadata": {"name": name}, "rules": list(rules)})
    binding = {
        "metadata": {"name": name},
        "roleRef": {"kind": "ClusterRole", "name": role or name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
    }
    admin.create(Resource(RBAC, "rolebindings" if namespace else "clusterrolebindings").path(namespace or ""), binding)
    kube = kubeconfig.from_secret(lab.management.kubeconfig_text(token=token).encode())
    policies = Resource("nodemend.dev/v1alpha1", "healthpolicies").path(namespace or "")
    wait_for(f"{name} has their rights", lambda: not refusal(kube.get, policies))
    kube.file = lab.management.write_kubeconfig(token=token)
    return kube


def fetch(url, headers=()):
    """The status and the body; status 0 if nothing listens."""
    try:
        with urllib.request.urlopen(urllib.request.Request(url, headers=dict(headers)), timeout=20) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return 0, ""


class Kubelet:
    """Starts the pods of the installed chart. Only addresses and mount points are swapped for the lab's."""

    def __init__(self, lab):
        self._lab, self.redis_port = lab, lab.scope.port()

    def start(self, component):
        lab, port = self._lab, self._lab.scope.port()
        pod = lab.management.kube.get(DEPLOYMENTS.path(NAMESPACE, f"nodemend-{component}"))["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        name, root = f"{component}-{port}", lab.scope.folder / f"{component}-{port}"
        swaps = {
            "nodemend-redis:6379": f"127.0.0.1:{self.redis_port}",
            ":9780": f":{port}",
            "0.0.0.0:5555": f"127.0.0.1:{port}",
            "/etc/nodemend": f"{root}/etc/nodemend",
            "/data": f"{root}/data",
        }
        env = {}

        def local(text):
            for old, new in swaps.items():
                text = text.replace(old, new)
            return text

        def expand(text):
            return re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], local(text))

        for entry in container["env"]:
            if reference := entry.get("valueFrom", {}).get("secretKeyRef"):
                env[entry["name"]] = local(secret(lab, reference["name"])[reference["key"]])
            else:
                env[entry["name"]] = expand(entry["value"]) if "value" in entry else "127.0.0.1"
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        for mount in container["volumeMounts"]:
            folder = root / mount["mountPath"].lstrip("/")
            folder.mkdir(parents=True)
            for file, text in self._files(volumes[mount["name"]]).items():
                (folder / file).write_text(local(text))
        args = list(map(expand, container["args"]))

        if component == "redis":
            env["PATH"] = f"{binaries.find('redis-server').parent}:/usr/bin:/bin"
            loopback = ["--bind", "127.0.0.1", "--port", str(self.redis_port)]
            process = lab.spawn(name, [*container["command"], *args, *loopback], env)
            wait_for("Redis is ready", lambda: "Ready to accept" in process.log())
            process.root = root
            return process
        if account := pod.get("serviceAccountName"):
            env["KUBECONFIG"] = str(lab.management.write_kubeconfig(token=lab.management.token(NAMESPACE, account)))
        argv = [sys.executable, "-P", "-m", "nodemend", *args]
        service = Service(name, argv, lab.scope.folder / f"{name}.log", environment(env))
        service.port, service.container = port, container
        lab.services.append(lab.scope.adopt(service))
        return service

    def start_all(self):
        """Redis, a watcher and a worker, once their probes pass."""
        redis, services = self.start("redis"), [self.start("watcher"), self.start("worker")]
        for service in services:
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                url = service.url + service.container[probe]["httpGet"]["path"]
                wait_for(f"{url} passes", lambda url=url: fetch(url)[0] == 200, 120)
        return redis, *services

    def _files(self, volume):
        if "secret" in volume:
            return secret(self._lab, volume["secret"]["secretName"])
        sources = [source["secret"] for source in volume.get("projected", {}).get("sources", ())]
        return {item["path"]: secret(self._lab, s["name"])[item["key"]] for s in sources for item in s["items"]}
