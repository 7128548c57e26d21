import pytest

from machines import gates
from machines.control_plane import History
from machines.freeze import Frost, Outage
from machines.gates import Overview, Pressure
from machines.quorum import Survey
from machines.retries import Attempt
from machines.snapshots import Earlier, Owner, RetryLimits
from machines.values import share, stamp
from tests.decisions.builders import NOW, machine, peer, situation, spec


@pytest.mark.parametrize(
    ("amount", "total", "limit"), [("40%", 5, 2), ("40%", 2, 1), ("10%", 3, 1), ("0%", 9, 0), (0, 9, 0), ("3", 9, 3)]
)
def test_shares_round_down_but_not_to_nothing(amount, total, limit):
    assert share(amount, total) == limit


def holds(manual, outage):
    policy = spec(paused=True, remediation={"mode": "Approve"})
    overview = Overview(
        pressures=[Pressure("p", policy, expected=5, unhealthy=3, in_flight=1, frost=Frost(Outage(outage, "")))],
        attempt=Attempt(4, 0, Earlier("old", NOW, 3)),
        limits=RetryLimits(3, 60, 3600),
        history=History(),
    )
    everything = situation(manual, policies={"p": policy}, owners=[])
    return [answer.name for answer in gates.answers(everything, overview) if answer.holds]


def test_gates_answer_in_the_order_of_the_manual():
    assert holds(False, "NodesUnreachable") == [
        *(
            "Paused",
            "Frozen",
            "TooManyUnhealthy",
            "NoOwner",
            "MaxRetry",
            "RetryPeriod",
            "MaxInFlight",
            "AwaitingApproval",
        )
    ]


def test_a_manual_repair_passes_all_but_a_few():
    assert holds(True, "NodesUnreachable") == ["Paused", "NoOwner"]
    assert holds(True, "NoFreshView") == ["Paused", "Frozen", "NoOwner"]


@pytest.mark.parametrize(
    ("until", "held"),
    [
        (stamp(NOW + 5), True),
        (stamp(NOW), False),
        (f" {stamp(NOW - 1).lower()}\n", False),
        ("tomorrow", True),
        ("2001-01-01", True),
    ],
)
def test_a_hold_ends_on_time_and_an_unreadable_one_holds(until, held):
    assert bool(gates.first_hold(gates.answers(situation(machine=machine(hold_until=until))))) == held


@pytest.mark.parametrize("external", [False, True])
def test_external_is_refused_unless_the_kubeadm_control_plane_says_so_too(external):
    owner = Owner(name="cp", uid="cp", kind="KubeadmControlPlane", runs_control_plane=True, external_etcd=external)
    s = situation(machine=machine(control_plane=True), owners=[owner], others=[peer("b")], survey=Survey(external=True))
    assert s.quorum.refusal == ("" if external else "EtcdUnreachable")
