"""What the control plane tests share."""

import json
import time
from contextlib import closing

from clusters.capi import OUR_HOOK
from clusters.connections import Connections
from clusters.objects import SKIP
from machines.policy import ClusterRef, EtcdAccess, SecretKey
from machines.values import stamp
from nodemend.lab import wait_for
from nodemend.lab.kubeadm import REMEDIATION_FOR
from tests import support

PATIENCE = 150


def policy(cluster, direct=True, **options):
    """Policy `cp`. maxUnhealthy is out of the way, so that the control plane's own gates decide."""
    spec = {"freeze": {"unfrozenGracePeriod": "0s", "unreachableNodes": "Never"}}
    spec |= {"etcd": cluster.direct_etcd()} if direct else {}
    options = {"maxUnhealthy": "100%", **options, "spec": spec | options.get("spec", {})}
    return support.policy(cluster, "cp", "cp", **options)


def control_plane(lab, count=3, name="c1", **options):
    """A cluster whose newest machine leads etcd, and its machines, oldest first."""
    cluster = lab.cluster(name)
    names = cluster.add_control_plane(count, **options)
    if cluster.etcd.seats:
        cluster.etcd.make_leader(names[-1])
    return cluster, names


def survey(lab, cluster, access=()):
    """One measurement, as a worker takes it. By default through a port-forward."""
    secret = SecretKey(name=f"{cluster.name}-kubeconfig", key="value")
    ref = ClusterRef(namespace=cluster.namespace, target="ClusterAPI", name=cluster.name, secret=secret)
    with closing(Connections(lab.management.kube).etcd(ref, EtcdAccess.model_validate(dict(access)))) as etcd:
        return etcd.survey(external=False)


def assert_advises_direct(message):
    assert all(word in message for word in ("Direct", "endpoints", "secretName")), message
    assert "or External" not in message and "to External" not in message, message


def await_hold(cluster, name, reason, saying=""):
    return wait_for(
        f"the hold of {name} says {saying!r}",
        lambda: saying in (message := support.await_hold(cluster, name, reason, PATIENCE)) and message,
        PATIENCE,
    )


def await_deleted(cluster, name):
    wait_for(f"{name} is deleted", lambda: name in cluster.deleted, PATIENCE)


def await_successor(cluster, name):
    return wait_for(f"{name} has a replacement", lambda: cluster.replacements.get(name), PATIENCE)


def await_steps(cluster, name, last="delete_machine"):
    """The steps that are done once `last` is."""

    def done():
        journals = (support.steps(r) for r in support.repairs(cluster, name) if r.get("status", {}).get("steps"))
        return next((steps for steps in journals if last in steps), None)

    return wait_for(f"{last} of {name} is done", done, PATIENCE)


def await_replaced(cluster, name):
    """Returns the Remediation."""
    return support.await_repair(cluster, name, PATIENCE, phase="Succeeded", reason="Replaced")


def await_step(cluster, name, step, saying):
    """Wait until the journal's entry for the step says that, and return it."""

    def said():
        entries = (s for r in support.repairs(cluster, name) for s in r.get("status", {}).get("steps", ()))
        return next((e for e in entries if e["name"] == step and saying in e.get("message", "")), None)

    return wait_for(f"{step} of {name} says {saying!r}", said, PATIENCE)


def members(cluster):
    return wait_for("etcd lists its members", lambda: set(cluster.etcd.members()))


def await_writes(writer):
    before = len(writer.acknowledged)
    wait_for("etcd acknowledges writes", lambda: len(writer.acknowledged) >= before + 2, 60)


def annotations(found):
    return found["metadata"].get("annotations", {})


def annotate(lab, path, notes):
    lab.management.kube.patch(path, {"metadata": {"annotations": notes}})


def hold(lab, cluster, name, held):
    annotate(lab, cluster.provider.path(name), {SKIP: "" if held else None})


def mark(machine, retry_count, at):
    """A value for either of the KubeadmControlPlane's annotations."""
    return json.dumps({"machine": machine, "timestamp": stamp(at), "retryCount": retry_count})


def made_by_repair(lab, cluster, name, retry_count, age=0):
    annotate(lab, cluster.provider.path(name), {REMEDIATION_FOR: mark("forerunner", retry_count, time.time() - age)})


def inherited(cluster, name):
    """The `remediation-for` annotation of the machine's replacement."""
    return json.loads(annotations(cluster.machine(await_successor(cluster, name)))[REMEDIATION_FOR])


def never_replace(cluster, *names):
    """The lab's owner makes no Machine in their place."""
    for name in names:
        cluster.hosts[name].owner = None


def await_gone(cluster, name):
    wait_for(f"{name} is gone", lambda: not cluster.machine(name), PATIENCE)


def guarded(cluster, name):
    """Our hook is on the Machine, and its member is still listed."""
    machine = cluster.machine(name)
    return bool(machine) and OUR_HOOK in annotations(machine) and name in members(cluster)
