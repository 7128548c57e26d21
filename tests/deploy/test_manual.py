"""The commands of the manual, as written, on an API server that starts empty."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from nodemend.lab import binaries, wait_for
from nodemend.lab.apiserver import CRDS, ApiServer
from nodemend.lab.scope import Scope, environment
from tests.deploy.chart import ROOT, fetch


def commands(page, *headings):
    sections = dict(re.findall(r"(?ms)^##? ([^\n]+)\n(.*?)(?=^## |\Z)", (ROOT / f"docs/{page}.md").read_text()))
    blocks = re.findall(r"(?s)```sh\n(.*?)```", "".join(sections[name] for name in headings or sections))
    return "".join(blocks).splitlines()


@pytest.mark.slow
def test_the_commands_run():
    with Scope() as scope:
        server, address = ApiServer(scope, "empty"), f"127.0.0.1:{scope.port()}"
        folders = [Path(sys.executable), *map(binaries.find, ("helm", "kubectl", "promtool"))]
        path = ":".join([*(str(program.parent) for program in folders), "/usr/bin", "/bin"])
        env = {"PATH": path, "KUBECONFIG": str(server.kubeconfig), "NODEMEND_LISTEN": address, "REGISTRY": "example"}
        (scope.folder / "deploy").symlink_to(ROOT / "deploy")
        scope.write("redis-url", "rediss://:PASSWORD@127.0.0.1:6379/0?ssl_ca_certs=/etc/nodemend/redis/ca.crt\n")
        scope.write("ca.crt", server.authority.pair.certificate)

        def run(*lines):
            for line in lines:
                argv = ["bash", "-o", "pipefail", "-c", line.replace("127.0.0.1:9780", address)]
                done = subprocess.run(
                    argv, cwd=scope.folder, env=environment(env), input="y\n", capture_output=True, text=True
                )
                assert not done.returncode, f"{line}\n{done.stdout}{done.stderr}"

        *before, serve, admission = commands("install", "Outside a cluster")
        run(*before)
        service = scope.spawn("run", ["bash", "-c", serve], env)
        wait_for("it exports metrics", lambda: "nodemend_machines{" in fetch(f"http://{address}/metrics")[1], 180)
        run(admission, *commands("monitoring"), admission.replace("apply", "delete"))
        assert service.terminate() == 0
        run("kubectl delete -f deploy/chart/crds/")

        run(*(line for line in commands("install", "With Helm") if not line.startswith("docker")))
        assert len(server.kube.items(CRDS.path())) == 2
        *rest, last = commands("install", "Redis", "Upgrading", "Uninstalling")
        run(*commands("security"), *rest, f"{last} --wait=false")  # no controller runs that would finish a namespace
        assert not server.kube.items(CRDS.path())
