"""The checks that a MachineSet runs before it makes a Machine. While one fails, a deleted Machine is not replaced."""

from collections.abc import Sequence

from machines.snapshots import ClusterInfo, Owner
from machines.versions import minor

STABLE = "ControlPlaneIsStable"
KUBERNETES_SKEW = "KubernetesVersionSkew"
KUBEADM_SKEW = "KubeadmVersionSkew"
VERSION_SKEW = "ControlPlaneVersionSkew"
CHECKS = frozenset({STABLE, KUBERNETES_SKEW, KUBEADM_SKEW, VERSION_SKEW})
_SUPPORTED_SKEW = 3


def failure(owners: Sequence[Owner], cluster: ClusterInfo, control_plane: Owner | None) -> str:
    """Why a machine's owners can make no other now; empty if nothing shows that."""
    # During a rollout the replacement comes from the deployment's newest set, so its version is the one that counts.
    checks, maker = owners[0].preflight_checks, owners[-1]
    if owners[0].blocked and owners[0].kubernetes_version == maker.kubernetes_version:
        return owners[0].blocked
    # A control plane of another provider is not read, but under a ClusterClass it is on its way to that version.
    theirs = control_plane.kubernetes_version if control_plane else cluster.wanted_version
    ours = maker.kubernetes_version
    their_minor, our_minor = minor(theirs), minor(ours)
    skew = their_minor - our_minor if their_minor is not None and our_minor is not None else 0
    oldest = control_plane.oldest_version if control_plane else ""
    differs = f"its version is {ours}, and the control plane's is {theirs}"
    failed = (
        (STABLE, cluster.wanted_version not in ("", theirs), f"an upgrade to {cluster.wanted_version} is pending"),
        (STABLE, oldest not in ("", theirs), f"the control plane is upgrading from {oldest} to {theirs}"),
        (KUBERNETES_SKEW, not 0 <= skew <= _SUPPORTED_SKEW, differs),
        (KUBEADM_SKEW, maker.joins_by_kubeadm and skew != 0, differs),
        (VERSION_SKEW, bool(cluster.wanted_version) and ours not in ("", theirs), differs),
    )
    return next((f"{cause} (preflight check {name})" for name, fails, cause in failed if fails and name in checks), "")
