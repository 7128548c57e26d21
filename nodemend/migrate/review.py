"""Goes through the documents of some files, and collects policies, notes and errors."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from machines.values import API_VERSION, Json, Model
from nodemend.migrate import convert, shapes
from nodemend.migrate.documents import BadInput

_SOURCES: dict[tuple[str, str], tuple[type[Model], Callable[[Json, convert.Notes], Json]]] = {
    ("MachineHealthCheck", "cluster.x-k8s.io/v1beta1"): (shapes.MachineCheckV1Beta1, convert.from_v1beta1),
    ("MachineHealthCheck", "cluster.x-k8s.io/v1beta2"): (shapes.MachineCheckV1Beta2, convert.from_v1beta2),
    ("NodeHealthCheck", "remediation.medik8s.io/v1alpha1"): (shapes.NodeCheck, convert.from_node_check),
}
_KINDS = {kind.lower(): kind for kind in ("HealthPolicy", *(kind for kind, _ in _SOURCES))}
_OPENSHIFT = (
    "apiVersion: this is OpenShift's check, for Machines of machine.openshift.io, which nodemend does not repair"
)
_GENERATED = (
    "its health checks belong to a ClusterClass, which generates a MachineHealthCheck for each cluster. "
    "Import those: kubectl get machinehealthchecks -A -o yaml | nodemend import -"
)
# Text that PyYAML would leave bare, but that kubectl reads as a boolean or a number, or may once it is filled in.
_NEEDS_QUOTES = re.compile(r"[yYnN]|[0-9][0-9_.]*([eE]-?[0-9]+)?|0[oOxXbB].*|.*\$\{.*")


@dataclass
class Review:
    checks_policies: bool
    """Whether a HealthPolicy is validated, or skipped like any other kind."""
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    shared_notes: dict[str, None] = field(default_factory=dict)
    accepted: list[str] = field(default_factory=list)
    _imported: dict[tuple[str, str], tuple[str, Json]] = field(default_factory=dict)

    @property
    def policies(self) -> list[Json]:
        return [policy for _, policy in self._imported.values()]

    def add(self, file: str, documents: list[Any]) -> None:
        skipped: Counter[str] = Counter()
        for number, document in enumerate(documents, 1):
            for place, found in _objects(f"{file}: document {number}", document):
                if not isinstance(found, dict):
                    self.errors.append(f"{place}: not a Kubernetes object; with kubectl get, use -o yaml")
                elif not isinstance(kind := found.get("kind"), str):
                    self.errors.append(f"{place}: kind: required")
                elif meant := _misspelt(kind):
                    self.errors.append(f"{place}: kind: {kind!r} should be {meant}")
                elif not self._take(f"{place} ({_title(found)})", kind, found):
                    skipped[kind[:80]] += 1
        if skipped:
            self.notes.append(f"{file}: skipped other kinds: {', '.join(f'{n} {k}' for k, n in skipped.items())}.")

    def _take(self, place: str, kind: str, found: Json) -> bool:
        """False for an object that is none of our business."""
        version = str(found.get("apiVersion"))
        known = [each for source, each in _SOURCES if source == kind]
        if kind == "HealthPolicy" and self.checks_policies:
            known = [API_VERSION]
        if not known:
            if generates := kind in ("ClusterClass", "Cluster") and _has_health_checks(found.get("spec")):
                self.notes.append(f"{place}: {_GENERATED}")
            return generates
        if version.startswith("machine.openshift.io/"):
            problems = [_OPENSHIFT]
        elif version not in known:
            problems = [f"apiVersion: must be {' or '.join(known)}"]
        elif kind == "HealthPolicy":
            problems = shapes.misfits(shapes.Policy, shapes.without_nulls(found))
        else:
            problems = self._import(place, shapes.without_nulls(found), *_SOURCES[kind, version])
        self.errors += [f"{place}: {problem}" for problem in problems]
        if not problems:
            self.accepted.append(f"{place}: {'valid' if kind == 'HealthPolicy' else 'can be imported'}")
        return True

    def _import(
        self, place: str, check: Json, shape: type[Model], to_policy: Callable[[Json, convert.Notes], Json]
    ) -> list[str]:
        if problems := shapes.misfits(shape, check):
            return problems
        notes = convert.Notes()
        try:
            policy = to_policy(check, notes)
        except BadInput as error:
            return [str(error)]
        if problems := shapes.misfits(shapes.Policy, policy):
            return [f"as a HealthPolicy, {problem}" for problem in problems]
        key = (policy["metadata"].get("namespace", ""), policy["metadata"]["name"])
        if key in self._imported:
            first, earlier = self._imported[key]
            if earlier != policy:
                return [f"metadata.name: its policy would overwrite a different one, from {first}"]
            notes.own.append(f"gives the same policy as {first}, so there is only one.")
        self._imported.setdefault(key, (place, policy))
        self.notes += [f"{place}: {note}" for note in notes.own]
        self.shared_notes |= dict.fromkeys(notes.shared)
        return []


def _objects(place: str, document: Any) -> Iterator[tuple[str, Any]]:
    """The document itself, or the items of a List or of a bare array."""
    if isinstance(document, dict) and isinstance(document.get("items"), list) and "spec" not in document:
        document = document["items"]
    if isinstance(document, list):
        for number, item in enumerate(document, 1):
            yield from _objects(f"{place}, item {number}", item)
    elif document is not None:
        yield place, document


def _misspelt(kind: str) -> str | None:
    """The kind that was meant. Skipping a typo as some other kind would lose a check."""
    close = difflib.get_close_matches(unicodedata.normalize("NFKC", kind[:80]).lower(), _KINDS, cutoff=0.92)
    return _KINDS[close[0]] if close and kind not in _KINDS.values() else None


def _title(found: Json) -> str:
    metadata = found["metadata"] if isinstance(found.get("metadata"), dict) else {}
    name = "/".join(part[:253] for part in map(metadata.get, ("namespace", "name")) if isinstance(part, str))
    return f"{found['kind'][:80]} {name}".strip()


def _has_health_checks(value: Any) -> bool:
    if isinstance(value, dict):
        return "healthCheck" in value or "machineHealthCheck" in value or any(map(_has_health_checks, value.values()))
    return isinstance(value, list) and any(map(_has_health_checks, value))


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, '"' if _NEEDS_QUOTES.fullmatch(text) else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(policies: list[Json]) -> str:
    return yaml.dump_all(policies, Dumper=_Dumper, sort_keys=False, explicit_start=True, width=1000)
