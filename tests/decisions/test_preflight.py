import pytest

from clusters import capi
from machines import preflight
from machines.snapshots import ClusterInfo

SKIP = "machineset.cluster.x-k8s.io/skip-preflight-checks"


def owner(kind, spec, status=None, annotations=None):
    meta = {"name": "o", "uid": kind, "resourceVersion": "1", "annotations": annotations}
    return capi.read_owner({"apiVersion": "v", "kind": kind, "metadata": meta, "spec": spec, "status": status})


def pool(version, bootstrap="KubeadmConfigTemplate", kind="MachineSet", **more):
    return owner(
        kind, {"template": {"spec": {"version": version, "bootstrap": {"configRef": {"kind": bootstrap}}}}}, **more
    )


def failure(owners, version="v1.33.1", oldest=None, topology=""):
    control_plane = version and owner("KubeadmControlPlane", {"version": version}, {"version": oldest or version})
    return preflight.failure(owners, ClusterInfo(name="c", uid="c", wanted_version=topology), control_plane or None)


@pytest.mark.parametrize(
    ("owners", "cluster", "check"),
    [
        ([pool("v1.33.1")], {}, ""),
        ([pool("v1.33.0")], {}, ""),
        ([pool("v1.33.0")], {"topology": "v1.33.1"}, "ControlPlaneVersionSkew"),
        ([pool("v1.33.1")], {"topology": "v1.34.0"}, "ControlPlaneIsStable"),
        ([pool("v1.33.1")], {"oldest": "v1.32.0"}, "ControlPlaneIsStable"),
        ([pool("v1.32.0")], {}, "KubeadmVersionSkew"),
        ([pool("v1.32.0", "EKSConfigTemplate")], {}, ""),
        ([pool("v1.29.0", "EKSConfigTemplate")], {}, "KubernetesVersionSkew"),
        ([pool("v1.34.0", "EKSConfigTemplate")], {}, "KubernetesVersionSkew"),
        ([pool("v1.32.0", annotations={SKIP: "ControlPlaneIsStable, KubeadmVersionSkew"})], {}, ""),
        ([pool("v1.20.0", annotations={SKIP: "All"})], {}, ""),
        ([pool("v1.32.0"), pool("v1.33.1", kind="MachineDeployment")], {}, ""),
        ([pool("v1.32.0", kind="MachinePool")], {}, ""),
        ([pool("v1.32.0")], {"version": ""}, ""),
        ([pool("v1.32.0", "RKE2ConfigTemplate")], {"version": "", "topology": "v1.33.1"}, "ControlPlaneVersionSkew"),
    ],
)
def test_the_checks_of_a_machine_set(owners, cluster, check):
    said = failure(owners, **cluster)
    assert said.endswith(f"(preflight check {check})") if check else not said


def test_a_set_that_says_it_would_be_blocked_is_believed():
    said = "Scaling up would be blocked because AWSMachineTemplate does not exist"
    assert failure([pool("v1.33.1", status={"conditions": [{"type": "ScalingUp", "message": said}]})]) == said
