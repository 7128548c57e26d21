"""`explain`: gathering what is known of one machine. Policies and Remediations are enough; the machine adds to them."""

import time

from machines.policy import ClusterRef
from machines.remediation import Remediation
from nodemend.operate import overview, reports, screen, views
from nodemend.operate.explanation import Explanation
from nodemend.operate.finding import Finder, ambiguous
from nodemend.operate.session import Session, about
from nodemend.options import Output


def explain(session: Session, name: str, policy: str | None, output: Output) -> None:
    finder = Finder(session)
    policies = finder.named(policy) if policy else finder.policies
    clusters = {(p.namespace, p.name): p.cluster for p in finder.policies}

    def cluster_of(repair: Remediation) -> ClusterRef | None:
        return repair.status.cluster or clusters.get((repair.namespace, repair.spec.policy))

    repairs = session.repairs(about(name), to_show=True)
    repairs = [r for r in repairs if not policy or cluster_of(r) in {p.cluster for p in policies}]
    listing = [p for p in policies if any(entry["name"] == name for entry in reports.listed(p))]
    troubled = {p.cluster for p in listing} | {cluster_of(r) for r in repairs if not r.status.finished}
    found, failed = finder.search(name, [p for p in policies if p.cluster in troubled or not troubled])
    places = troubled or {match.reader.ref for match in found} or set(map(cluster_of, repairs))
    if len(places) > 1:
        raise ambiguous(name, list(places))
    if not (places or failed):
        raise finder.missing(name)

    ref, match = next(iter(places), None), next(iter(found), None)
    repairs = [r for r in repairs if cluster_of(r) == ref]
    if match:  # a new machine with an old name inherits nothing
        repairs = [r for r in repairs if _concerns(r, match.machine.uid) or not r.status.finished]
    named = {r.spec.policy for r in repairs if not r.status.finished}
    known = [p for p in policies if p.cluster == ref and (p in listing or p.name in named)]
    now = time.time()
    report = Explanation(
        name=name,
        namespace=ref.namespace if ref else session.namespace or "*",
        now=now,
        policies=match.policies if match else known or [p for p in policies if p.cluster in failed and not repairs],
        repairs=repairs,
        host=match.host if match else None,
        unreadable="" if match else failed.get(ref, "") if ref else next(iter(failed.values()), ""),
        warnings=overview.warnings(session),
        command=session.command,
    ).report()
    if output == Output.TABLE:
        screen.show(views.explanation(report, now))
    else:
        screen.dump(report, output)


def _concerns(repair: Remediation, uid: str) -> bool:
    return any(machine and machine.uid == uid for machine in (repair.spec.subject, repair.status.replacement))
