"""The recipe of docs/surfacing.md, beside Cluster API's real controllers.

It needs the acceptance rig, which is not part of this project, and skips without it:

    CAPI_MANAGER=... RIG_TESTS=$PWD/tests/beside_capi PATH=$PWD/.venv/bin:$PATH ../shared/acceptance/run
"""

import re
from pathlib import Path

import pytest
import yaml

from nodemend.lab.objects import merged
from tests.support import stays

rig = pytest.importorskip("rig.fleet")
KIND = "FrequentKubeletRestart"


def test_a_mirrored_condition_pauses_a_rollout_until_it_clears(fleet):
    page = (Path(__file__).parents[2] / "docs/surfacing.md").read_text()
    policy, gates = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", page, re.DOTALL))
    fleet.cluster("prod")
    fleet.checker.apply("kubelet-restarts", policy["spec"])
    for name in ("old", "new"):
        fleet.create(rig.INFRA, "FakeMachineTemplate", name, {"template": {"spec": {}}})
    infrastructure = {"apiGroup": rig.INFRA.split("/")[0], "kind": "FakeMachineTemplate", "name": "old"}
    labels = {rig.CLUSTER_LABEL: "prod", "pool": "workers"}
    machine = {"clusterName": "prod", "bootstrap": {"dataSecretName": "unused"}, "infrastructureRef": infrastructure}
    template = {"metadata": {"labels": labels}, "spec": machine}
    spec = {"clusterName": "prod", "replicas": 1, "selector": {"matchLabels": labels}, "template": template}
    fleet.create(rig.CAPI, "MachineDeployment", "md", merged(spec, gates["spec"]), labels=labels)

    def joined(*besides):
        found = (name for name, m in list(fleet.machines.items()) if "nodeRef" in m.get("status", {}))
        name = next((name for name in found if name not in besides), None)
        for pressure in ("MemoryPressure", "DiskPressure", "PIDPressure") if name else ():
            fleet.report(name, "False", pressure)  # Cluster API takes no Node for healthy without them
        return name

    old = rig.until("the first Machine joins", joined, 120)
    fleet.report(old, "False", KIND)
    rig.until("it is available", lambda: fleet.condition(old, "Available").get("status") == "True", 120)

    change = {"spec": {"template": {"spec": {"infrastructureRef": {"name": "new"}}}}}
    fleet.api.call("PATCH", rig.path(rig.CAPI, "MachineDeployment", "md"), change)
    new = rig.until("a new Machine joins", lambda: joined(old), 120)
    fleet.report(new, "True", KIND, message="5 in 20m")
    rig.until("it is not ready", lambda: "5 in 20m" in fleet.condition(new, "Ready").get("message", ""), 120)
    stays(lambda: not fleet.deleted, 15)

    fleet.report(new, "False", KIND)
    fleet.await_deletion(old, 120)
    fleet.expect_deleted(old)
