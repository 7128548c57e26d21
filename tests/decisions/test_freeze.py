from hypothesis import given, settings
from hypothesis import strategies as st

from machines.freeze import Freezer, Frost, Outage
from tests.decisions.builders import node


def sighted(threshold="60%"):
    freezer = Freezer()
    freezer.use([threshold], 0)
    freezer.see(None, 0)
    return freezer


nodes = st.none() | st.builds(
    node,
    ready=st.sampled_from(["True", "False", "Unknown"]),
    zone=st.sampled_from(["", "a", "b"]),
    control_plane=st.booleans(),
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 7), nodes), max_size=40))
def test_running_counts_agree_with_counting_afresh(changes):
    def dark(group):
        workers = [n for n in group if not n.control_plane]
        silent = [(sum(n.unreachable for n in part), len(part)) for part in (group, workers)]
        return any(count >= 2 and count >= 0.6 * total - 1e-9 for count, total in silent)

    freezer, fleet = sighted(), {}
    for now, (slot, new) in enumerate(changes):
        freezer.count(fleet.get(slot), new, now)
        fleet[slot] = new
        present = list(filter(None, fleet.values()))
        for zone in "ab":
            outage = freezer.frost("60%", zone).outage
            in_zone = [n for n in present if n.zone == zone]
            expected = "NodesUnreachable" if dark(present) else "ZoneUnreachable" if dark(in_zone) else None
            assert (outage and outage.reason) == expected


def test_one_node_is_no_outage_and_never_means_never():
    for threshold, count in (("60%", 1), ("Never", 5)):
        freezer = sighted(threshold)
        for _ in range(count):
            freezer.count(None, node(ready="Unknown"), 1)
        assert freezer.frost(threshold).outage is None


def test_each_return_starts_the_grace_again():
    freezer = sighted()
    for gone, back in ((10, 20), (25, 26)):
        freezer.see(Outage("APIServerUnreachable", ""), gone)
        assert freezer.frost("60%").ends(60) == float("inf")
        freezer.see(None, back)
    assert freezer.frost("60%").ends(60) == 86


def test_overlapping_outages_stop_a_clock_once():
    assert Frost(spells=((10, 30), (20, 40), (0, 5))).stood_still(12) == 28
