import pytest

from clusters import capi, objects
from machines.health import Record, Sight, judge
from machines.matching import LastNode, match
from machines.policy import Checks
from tests.decisions.builders import CLUSTER, NOW, machine, node

OURS = "aws:///eu-1a/i-1"
NAMELESS = {"node_name": "", "joined": False, "provider_id": OURS}


@pytest.mark.parametrize(
    ("provider_id", "own"),
    [(OURS, True), ("aws://i-1", True), ("AWS:///EU-1A/I-1/", True), ("", True), ("aws:///eu-1a/i-2", False)],
)
def test_a_namesake_is_another_hosts_only_if_the_last_segments_differ(provider_id, own):
    matched, found = match(machine(provider_id=OURS), node(provider_id=provider_id), (), None)
    assert (bool(found), bool(matched.node_doubt), matched.own_node_name) == (own, not own, "m" * own)


def test_a_namesake_is_no_doubt_once_we_saw_the_machines_own_node_go():
    last = LastNode("m", "old", seen_go=True)
    matched, found = match(machine(provider_id=OURS), node(provider_id="aws://i-2"), (), last)
    assert (found, matched.node_doubt, matched.namesake) == (None, "", True)


def test_a_machine_that_names_no_node_has_the_one_with_its_provider_id():
    own = node("other-name", provider_id=OURS, control_plane=True)
    matched, found = match(machine(**NAMELESS), None, [own], None)
    assert found is own
    assert (matched.node_name, matched.joined, matched.control_plane) == ("other-name", True, True)
    assert not matched.has_node_ref


def test_two_nodes_with_its_provider_id_are_a_doubt_unless_one_was_matched_before():
    first, second = node("a", provider_id=OURS), node("b", provider_id=OURS)
    assert match(machine(**NAMELESS), None, [first, second], None)[0].node_doubt
    assert match(machine(**NAMELESS), first, [first, second], LastNode.of(first))[1] is first


def test_a_node_once_matched_stays_the_machines():
    before, respelt = node(), node(provider_id="other://spelling")
    assert match(machine(provider_id=OURS), respelt, (), LastNode.of(before))[1] is respelt


def test_a_machine_keeps_the_name_and_role_of_a_node_that_has_gone():
    matched, found = match(machine(**NAMELESS), None, (), LastNode("n", "uid", control_plane=True))
    assert (found, matched.node_name, matched.joined, matched.control_plane) == (None, "n", True, True)


def test_a_self_managed_group_is_known_by_the_labels_that_its_nodes_share():
    def group(name, scheme="aws", **labels):
        own = {"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": name}
        return objects.autoscaled_group(node(name, provider_id=f"{scheme}:///{name}", labels=own | labels))

    assert group("a", role="gpu") == group("b", role="gpu") != group("c", role="web")
    assert not group("d", "metal", role="gpu")


@pytest.mark.parametrize(("owner", "state"), [("K0sControlPlane", "Provisioning"), ("KubeadmControlPlane", "Failed")])
def test_only_a_k0s_controller_may_go_without_a_node(owner, state):
    reference = {"apiVersion": "controlplane.cluster.x-k8s.io/v1beta1", "kind": owner, "controller": True}
    meta = {"name": "m", "uid": "m", "resourceVersion": "1", "ownerReferences": [reference]}
    sight = Sight(capi.read_machine({"apiVersion": "cluster.x-k8s.io/v1beta2", "metadata": meta}), None, CLUSTER)
    assert judge("p", Checks(), sight, Record(), NOW, 0).health == state
