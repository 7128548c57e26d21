"""What runs on control plane machines: an etcd member, a kubelet, and the pods that kubeadm would create."""

from clusters.kube import NODES
from machines.values import Json
from nodemend.lab import pods
from nodemend.lab.apiserver import ApiServer
from nodemend.lab.etcd import Etcd
from nodemend.lab.hosts import Host
from nodemend.lab.kubelet import serve_port_forward
from nodemend.lab.relay import Relay
from nodemend.lab.scope import Scope

ETCD_PORT = 2379


class ControlPlane:
    def __init__(self, scope: Scope, server: ApiServer, external_etcd: bool) -> None:
        self._scope, self._server, self.external_etcd = scope, server, external_etcd
        self.etcd = Etcd(scope)
        self.kubelets: dict[str, Relay] = {}
        """One server answers for all of them, behind a relay at each Node's own address."""
        self._port = serve_port_forward(scope, server.authority, self._route)

    def start_kubelet(self, host: Host) -> Json:
        """Returns what the Node's status says of it."""
        kubelet = self.kubelets.get(host.name)
        if not kubelet or kubelet.address != host.address:
            kubelet = self.kubelets[host.name] = self._scope.relay(self._port, host.address)
        return {"daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.port}}}

    def mirror_pods(self, host: Host) -> None:
        node = self._server.kube.get(NODES.path(name=host.name))
        components: dict[str, Json] = {"kube-apiserver": {}, "kube-controller-manager": {}, "kube-scheduler": {}}
        if seat := self.etcd.seats.get(host.name):
            components["etcd"] = {"kubeadm.kubernetes.io/etcd.advertise-client-urls": seat.url}
        for component, annotations in components.items():
            labels = {"component": component, "tier": "control-plane"}
            metadata = {"name": f"{component}-{host.name}", "labels": labels, "annotations": annotations}
            pods.run(self._server.kube, host.name, "kube-system", pods.mirror(node, metadata))

    def power_off(self, name: str) -> None:
        if (seat := self.etcd.seats.get(name)) and seat.process:
            seat.process.kill()
        if kubelet := self.kubelets.get(name):
            kubelet.cut()

    def _route(self, pod: str, port: int) -> tuple[str, int] | None:
        seat = self.etcd.seats.get(pod.removeprefix("etcd-"))
        return (seat.address, seat.client_port) if seat and port == ETCD_PORT else None
