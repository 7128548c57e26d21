"""A freeze counts the hosts that are meant to be up, whether or not they still have a Node."""

import pytest

from nodemend.lab import wait_for
from tests.support import UNLIMITED, await_policy, impatient, policy_status, states, stays
from tests.targets.site import GARDENER_IF_SLOW

SHUT_DOWN = {"key": "node.cloudprovider.kubernetes.io/shutdown", "effect": "NoSchedule"}


def frozen_by(lab, cluster):
    return policy_status(lab, cluster)["conditions"]["Frozen"]["reason"]


def test_leftover_nodes_freeze_nothing(lab, site):
    cluster, past = site.cluster, lab.cluster("past", "Node")
    names = victim, *_ = cluster.add_workers(3)
    for name in past.add_workers(5, "retired"):
        past.break_machine(name)
        if not cluster.provider:  # with no Machines to go by, only its cloud can tell that a host is meant to be off
            site.edit_node(name, spec={"taints": [SHUT_DOWN]})
    site.policy()
    site.start()
    site.watch(names)

    cluster.break_machine(victim, "False")
    await_policy(lab, cluster, "Frozen", "NotFrozen")
    site.replaced(victim)


def darken_a_zone(lab, site):
    cluster = site.cluster
    dark, lit = cluster.add_workers(3, zone="a"), cluster.add_workers(4, zone="b")
    site.policy(timeout="1h", **UNLIMITED)
    site.start()
    site.watch(dark + lit)
    for name in dark:
        cluster.break_machine(name)
    wait_for("all three are seen", lambda: states(lab, cluster) == dict.fromkeys(dark, "Unknown"))
    await_policy(lab, cluster, "Frozen", "ZoneUnreachable")
    impatient(lab, cluster)
    return dark, lit


@pytest.mark.parametrize("site", GARDENER_IF_SLOW, indirect=True)
def test_a_machine_stays_in_its_dark_zone_when_its_node_is_removed(lab, site):
    """A cloud controller that is cut off from the zone takes its running hosts for gone."""
    cluster = site.cluster
    dark, lit = darken_a_zone(lab, site)
    for name in dark:
        cluster.delete_node(name)
        stays(lambda: (cluster.deleted, frozen_by(lab, cluster)) == ([], "ZoneUnreachable"), 1.5)

    site.service.terminate(40)
    site.start()
    cluster.break_machine(lit[0], "False")
    site.replaced(lit[0])
    assert (cluster.deleted, frozen_by(lab, cluster)) == ([lit[0]], "ZoneUnreachable")

    for name in dark[1:]:
        cluster.register(name)
    site.replaced(dark[0])


def test_removing_plain_nodes_thaws_their_zone_only_when_no_dark_one_is_left(lab, open_site):
    site = open_site("Node")
    cluster = site.cluster
    (last, *others), _ = darken_a_zone(lab, site)
    for name in others:
        cluster.delete_node(name)
    stays(lambda: (cluster.remediations(), frozen_by(lab, cluster)) == ([], "ZoneUnreachable"), 3)

    cluster.delete_node(last)
    await_policy(lab, cluster, "Frozen", "NotFrozen")
    assert not site.requests
