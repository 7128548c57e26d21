import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest

from clusters.kube import Resource
from nodemend import cli

ROLES = Resource("rbac.authorization.k8s.io/v1", "roles")
BINDINGS = Resource("rbac.authorization.k8s.io/v1", "rolebindings")


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def data(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def words(self):
        """Stdout without its column padding."""
        return " ".join(self.out.split())

    def fails(self, status, *parts):
        """It ended with that status and one line of error, which has those parts."""
        (error,) = [line for line in self.err.splitlines() if line.startswith("error: ")]
        return self.status == status and self.err.endswith(f"{error}\n") and all(part in error for part in parts)


@pytest.fixture
def nodemend(lab, monkeypatch):
    """Runs a command line through `main`, in this process, which spares each the time of its imports."""
    monkeypatch.setenv("KUBECONFIG", str(lab.management.kubeconfig))

    def run(line, *more, answer=""):
        out, err, status = io.StringIO(), io.StringIO(), 0
        monkeypatch.setattr(sys, "argv", ["nodemend", *line.split(), *map(str, more)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
        with redirect_stdout(out), redirect_stderr(err):
            try:
                cli.main()
            except SystemExit as end:
                status = end.code or 0
        if isinstance(status, str):
            status, _ = 1, err.write(f"{status}\n")
        if "json" not in line:
            print(f"$ nodemend {line} [{status}]\n{out.getvalue()}{err.getvalue()}")
        return Ran(status, out.getvalue(), err.getvalue())

    return run


def viewer(lab, namespace):
    """A kubeconfig that may list policies and Remediations in one namespace, and nothing else."""
    kube, meta = lab.management.kube, {"metadata": {"name": "viewer"}}
    rule = {"apiGroups": ["nodemend.dev"], "resources": ["healthpolicies", "remediations"], "verbs": ["get", "list"]}
    kube.create(ROLES.path(namespace), meta | {"rules": [rule]})
    subjects = [{"kind": "ServiceAccount", "name": "viewer", "namespace": namespace}]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "viewer"}
    kube.create(BINDINGS.path(namespace), meta | {"subjects": subjects, "roleRef": role})
    return lab.management.write_kubeconfig(token=lab.management.token(namespace, "viewer"))
