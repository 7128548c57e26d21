from hypothesis import given, settings
from hypothesis import strategies as st

from machines.freeze import Counted, Freezer, Frost, Outage

DARK, UP = Counted("a", False, True), Counted("a", False, False)


def sighted(threshold="60%", hosts=()):
    freezer = Freezer()
    freezer.use([threshold])
    freezer.see(None, 0)
    for host in hosts:
        freezer.count(None, host)
    freezer.review(0)
    return freezer


def after(freezer, *changes):
    """The cause of zone a's freeze after each change."""
    causes = []
    for now, (old, new) in enumerate(changes, 1):
        freezer.count(old, new)
        freezer.review(now)
        causes.append((outage := freezer.frost("60%", "a").outage) and outage.reason)
    return causes


hosts = st.none() | st.builds(Counted, st.sampled_from(["", "a", "b"]), st.booleans(), st.booleans())


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 7), hosts), max_size=40))
def test_running_counts_agree_with_counting_afresh(changes):
    def dark(group):
        workers = [host for host in group if not host.control_plane]
        silent = [(sum(host.dark for host in part), len(part)) for part in (group, workers)]
        return any(count >= 2 and count >= 0.6 * total - 1e-9 for count, total in silent)

    freezer, fleet = sighted(), {}
    for slot, new in changes:
        freezer.count(fleet.get(slot), new)
        fleet[slot] = new
    freezer.review(1)
    present = list(filter(None, fleet.values()))
    for zone in "ab":
        outage = freezer.frost("60%", zone).outage
        in_zone = [host for host in present if host.zone == zone]
        expected = "NodesUnreachable" if dark(present) else "ZoneUnreachable" if dark(in_zone) else None
        assert (outage and outage.reason) == expected


def test_one_node_is_no_outage_and_never_means_never():
    for threshold, count in (("60%", 1), ("Never", 5)):
        assert sighted(threshold, [DARK] * count).frost(threshold).outage is None


def dark_zone():
    return sighted(hosts=[DARK] * 3 + [Counted("b", False, False)] * 6)


def test_removals_do_not_end_a_freeze_until_no_dark_machine_is_left():
    assert after(dark_zone(), *[(DARK, None)] * 3) == ["ZoneUnreachable", "ZoneUnreachable", None]


def test_enough_reports_end_a_freeze():
    assert after(dark_zone(), (DARK, UP), (DARK, UP)) == ["ZoneUnreachable", None]
    assert after(dark_zone(), (DARK, None), (DARK, None), (None, UP)) == ["ZoneUnreachable", "ZoneUnreachable", None]


def test_a_new_watcher_goes_on_with_a_freeze_unless_nodes_have_reported_meanwhile():
    for hosts, cause in (([DARK], "ZoneUnreachable"), ([DARK, UP], None)):
        freezer = sighted(hosts=hosts)
        freezer.resume("60%", dark_zone().dark_scopes("60%"))
        assert after(freezer, (None, None)) == [cause]


def test_a_machine_of_no_known_zone_is_held_by_any_dark_one():
    assert dark_zone().frost("60%", None).outage.reason == "ZoneUnreachable"
    assert dark_zone().frost("60%", "b").outage is None


def test_each_return_starts_the_grace_again():
    freezer = sighted()
    for gone, back in ((10, 20), (25, 26)):
        freezer.see(Outage("APIServerUnreachable", ""), gone)
        assert freezer.frost("60%").ends(60) == float("inf")
        freezer.see(None, back)
    assert freezer.frost("60%").ends(60) == 86


def test_overlapping_outages_stop_a_clock_once():
    assert Frost(spells=((10, 30), (20, 40), (0, 5))).stood_still(12) == 28
