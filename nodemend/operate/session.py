"""One command's way to the management cluster."""

import gc
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pydantic import TypeAdapter, ValidationError

from clusters import kubeconfig, objects, ours
from clusters.errors import ApiError
from clusters.kube import LEASES, POLICIES, REMEDIATIONS, Resource
from machines.remediation import FINISHED, Remediation
from machines.snapshots import Policy
from machines.values import Json, Name, epoch, problems, span
from nodemend.operate.exits import Exit, Stop
from nodemend.options import Where
from nodemend.text import plain
from workflows.leadership import DURATION_S, LEASE

_NAME = TypeAdapter(Name)
# Our clock is not the watcher's, so a Lease must be well overdue before we call its holder dead.
_OVERDUE_S = 2 * DURATION_S


def checked(name: str) -> str:
    try:
        return _NAME.validate_python(name)
    except ValidationError:
        raise Stop(f"{name!r} is not a Kubernetes name", Exit.USAGE) from None


@contextmanager
def if_allowed() -> Iterator[None]:
    """For what is good to know, and not every viewer may read."""
    try:
        yield
    except ApiError as error:
        if error.code != 403:
            raise


def unfinished(raw: Json) -> bool:
    return objects.dig(raw, "status", "phase") not in FINISHED


def about(name_or_uid: str) -> Callable[[Json], bool]:
    """Picks the repairs of that machine, and the one that it is the replacement of."""

    def wanted(raw: Json) -> bool:
        old = objects.dig(raw, "spec", "machine") or objects.remediation(raw).spec.subject.wire()
        machines = (old, objects.dig(raw, "status", "replacement"))
        return any(objects.dig(machine, field) == name_or_uid for machine in machines for field in ("name", "uid"))

    return wanted


class Session:
    def __init__(self, where: Where, namespace: str | None = None, everywhere: bool = False) -> None:
        self._where, self.home = where, checked(where.nodemend_namespace)
        self.kube = kubeconfig.from_file(where.kubeconfig, where.context)
        self.namespace = (
            "" if everywhere else checked(namespace or kubeconfig.default_namespace(where.kubeconfig, where.context))
        )
        """Empty for all of them."""

    @property
    def scope(self) -> str:
        return f"in namespace {self.namespace}" if self.namespace else "in any namespace"

    def command(self, words: str, namespace: str = "") -> str:
        """A command to paste, which goes to the same cluster as this one."""
        flags = {"-n": namespace, "--context": self._where.context, "--kubeconfig": self._where.kubeconfig}
        return plain(" ".join(["nodemend", words, *(f"{flag} {shlex.quote(v)}" for flag, v in flags.items() if v)]))

    def policies(self) -> list[Policy]:
        with self._reading(POLICIES) as path:
            return list(map(objects.policy, self.kube.each(path)))

    def repairs(self, wanted: Callable[[Json], bool] | None = None, *, to_show: bool = False) -> list[Remediation]:
        """Oldest first. Only the wanted ones are parsed. Those `to_show` may be a moment old."""
        with self._reading(REMEDIATIONS) as path:
            listed = self.kube.glance(path) if to_show else self.kube.each(path)
            return sorted(map(objects.remediation, filter(wanted, listed)), key=lambda r: (r.created, r.name))

    def lease(self) -> Json | None:
        return self.kube.find(LEASES.path(self.home, LEASE))

    def hold_all(self) -> str:
        with if_allowed():
            return ours.hold_all(ours.read_note(self.kube, self.home, ours.HOLD_ALL))
        return ""

    def absent_watcher(self) -> str:
        """Why the statuses may be out of date; empty if a watcher runs, or we may not ask."""
        with if_allowed():
            spec = (self.lease() or {}).get("spec", {})
            if not spec.get("holderIdentity"):
                return f"no watcher is running in namespace {self.home}"
            if (silent := time.time() - epoch(spec.get("renewTime"))) > _OVERDUE_S:
                return (
                    f"the watcher has not renewed its Lease for {span(silent // 60 * 60) if silent > 60 else 'a while'}"
                )
        return ""

    def insist_on_home(self) -> None:
        """In the wrong namespace a hold would hold nothing, and a running watcher would go unseen."""
        with if_allowed():
            found = [] if self.lease() else self.kube.items(LEASES.path(), {"fieldSelector": f"metadata.name={LEASE}"})
            if found:
                other = found[0]["metadata"]["namespace"]
                raise Stop(
                    f"nodemend's Lease is in namespace {other}, not {self.home}; add --nodemend-namespace {other}"
                )

    @contextmanager
    def _reading(self, resource: Resource) -> Iterator[str]:
        gc.disable()  # a list holds no cycles, and looking for them in a long one is a quarter of a command's work
        try:
            yield resource.path(self.namespace)
        except ValidationError as error:
            raise Stop(f"cannot read the {resource.plural}; is this nodemend older? {problems(error)}") from None
        except ApiError as error:
            if error.code == 404:
                raise Stop(f"nodemend is not installed at {self.kube.host}; check --context") from None
            raise
        finally:
            gc.enable()
