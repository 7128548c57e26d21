import itertools

import pytest

from machines.quorum import Peer, Survey, assess
from tests.decisions.builders import machine, member, node, peer

KINDS = list(itertools.product(("voter", "learner", "unstarted"), (True, False)))


def naive(victim, others, keeps_member):
    """Count hands: who could vote afterwards, and who of them would answer?"""
    dead_voter = victim in (("voter", False), ("unstarted", False))
    if any(role != "voter" for role, _ in others) and not dead_voter:
        return False
    ballots = [healthy for role, healthy in others if role != "learner"]
    if keeps_member and victim and victim[0] != "learner":
        ballots.append(False)
    return ballots.count(True) > ballots.count(False)


def build(index, role, healthy):
    name = "" if role == "unstarted" else f"m{index}"
    urls = (f"https://10.0.0.{index}:2380",)
    return member(name, "healthy" if healthy else "down", id=str(index), peer_urls=urls, learner=role == "learner")


@pytest.mark.parametrize("size", range(1, 8))
def test_every_cluster_of_up_to_seven_members_agrees_with_a_naive_count(size):
    peers = [peer(f"m{index}", addresses=(f"10.0.0.{index}",)) for index in range(size + 1)]
    built = {(index, kind): build(index, *kind) for index in range(size + 1) for kind in KINDS}
    # The victim has each kind of member, or none; the rest are every mix of kinds.
    for victim, count in [*((kind, size - 1) for kind in KINDS), (None, size)]:
        for others in itertools.combinations_with_replacement(KINDS, count):
            members = tuple(built[pair] for pair in enumerate((victim, *others)) if pair[1])
            for keeps_member in (False, True):
                answer = assess(Survey(members), peers[0], peers[1 : count + 1], keeps_member=keeps_member)
                assert (not answer.refusal) == naive(victim, others, keeps_member), (victim, others, answer)


def check(members, others=("b", "c"), victim=None, **options):
    victim = victim or peer("a")
    return assess(Survey(tuple(members)), victim, [peer(n) for n in others], **{"keeps_member": False} | options)


def test_the_sentence_has_the_numbers():
    answer = check([member("a"), member("b", "down"), member("c")])
    assert answer.refusal == "EtcdQuorum"
    assert answer.message == "1 of the 2 voters that would remain are healthy; quorum needs 2 (b is down)"


@pytest.mark.parametrize("health", ["unhealthy", "down", "unknown"])
def test_only_a_good_answer_counts(health):
    assert check([member("a"), member("b", health), member("c")]).refusal == "EtcdQuorum"


def test_a_member_of_no_machine_is_unhealthy():
    assert "belongs to no machine" in check([member("a"), member("b"), member("x")], others="b").message


@pytest.mark.parametrize("survey", [Survey(), Survey(error="no answer"), Survey((member("a"), member("x")))])
def test_ignorance_and_a_strange_etcd_authorise_nothing(survey):
    assert assess(survey, peer("a"), [peer("b")], keeps_member=False).refusal == "EtcdUnreachable"


def test_a_member_is_found_by_address_unless_that_is_ambiguous():
    victim = Peer(machine("a", addresses=("10.0.0.1",)), node("a"))
    renamed = member("custom", peer_urls=("https://10.0.0.1:2380",))
    assert check([renamed, member("b"), member("c")], victim=victim).member is renamed
    twin = member("twin", peer_urls=("https://10.0.0.1:2390",))
    assert "cannot tell" in check([renamed, twin, member("b"), member("c")], victim=victim).message


def test_a_member_that_has_a_machine_is_no_orphan():
    members = [member("b"), member("c"), member("x")]
    assert check(members, orphan="id-x").refusal == ""
    assert check(members, orphan="id-b").refusal == "EtcdQuorum"


def test_the_newest_healthy_voter_comes_first():
    others = [peer("b", created=3), peer("c", created=2), peer("d", created=4)]
    members = (member("a"), member("b"), member("c"), member("d", "down"))
    assert [m.name for m, _ in assess(Survey(members), peer("a"), others, keeps_member=False).survivors] == ["b", "c"]
