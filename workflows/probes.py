"""The probes. They change nothing, so anyone may send them."""

from clusters import objects
from clusters.errors import ClusterError
from clusters.kube import CONNECT_S, LEASES, NODES, POLICIES
from machines.policy import ClusterRef, PolicySpec
from machines.quorum import Survey
from workflows.reading import Context, Reader

# Asking for an object that does not exist is cheap, and passes through authorisation and the server's own etcd.
_NOBODY = "nodemend-probe"


class Probes:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._clusters: dict[tuple[str, str], ClusterRef] = {}
        self._suspect: set[ClusterRef] = set()

    def api_server(self, namespace: str, policy: str, expected: str) -> str:
        """What keeps us from a policy's workload API server, or with no policy from the management one; else empty."""
        connections, ref = self._context.connections, self._clusters.get((namespace, policy))
        try:
            if not policy:
                connections.management.find(LEASES.path(self._context.namespace, _NOBODY), CONNECT_S)
                return ""
            if str(ref) != expected or not ref:  # so a steady probe costs the management cluster nothing
                ref = self._clusters[namespace, policy] = self._spec(namespace, policy).cluster(namespace)
            connections.workload(ref, ref in self._suspect).find(NODES.path("", _NOBODY), CONNECT_S)
        except ClusterError as error:
            self._suspect.update([ref] if ref else [])
            return str(error)
        self._suspect.discard(ref)
        return ""

    def etcd(self, namespace: str, policy: str) -> Survey:
        try:
            spec = self._spec(namespace, policy)
            reader = Reader(self._context, spec.cluster(namespace))
            peers = reader.control_plane(has_nodes=False)
            owners = reader.owners(peers[0].machine) if peers else []
            return reader.survey(spec.etcd, owners[0] if owners else None)
        except ClusterError as error:
            return Survey(error=str(error))

    def _spec(self, namespace: str, name: str) -> PolicySpec:
        raw = self._context.connections.management.find(POLICIES.path(namespace, name))
        spec = objects.policy(raw).spec if raw else None
        if not spec or self._context.settings.problem(spec, namespace, self._context.namespace):
            raise ClusterError(f"there is no valid HealthPolicy {namespace}/{name}")
        return spec
