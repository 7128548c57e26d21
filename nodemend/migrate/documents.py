"""Reads YAML or JSON that a user wrote, refusing what is ambiguous or would take too long."""

import sys
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

MAX_BYTES = 16 * 2**20
MAX_ALIASED_BYTES = 2 * 2**20
MAX_VALUES = 1_000_000
MAX_DEPTH = 100
UNRENDERED = "this looks like an unrendered Helm template; pipe the output of `helm template` in instead"

_BYTES_PER_VALUE = 8  # so that empty values count too
_LONGEST_NUMBER = 100


class BadInput(ValueError):
    """Says what is wrong and where in the file. The caller adds the file's name, and shows it through `plain`."""


def read_documents(path: str | Path) -> list[Any]:
    """The documents of a file, or of stdin for `-`. An empty document is None."""
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as stream:
            return parse_documents(stream.read(MAX_BYTES + 1))
    except OSError as error:
        raise BadInput(f"cannot be read: {error.strerror}") from None


def parse_documents(data: bytes) -> list[Any]:
    if len(data) > MAX_BYTES:
        raise BadInput(f"is larger than {MAX_BYTES >> 20} MiB; split it")
    try:
        _check_structure(data)
        return list(yaml.load_all(data, _Loader))
    except yaml.reader.ReaderError as error:
        raise BadInput(f"byte {error.position}: {error.reason}; save it as UTF-8, or as UTF-16 with a BOM") from None
    except yaml.MarkedYAMLError as error:
        raise BadInput(_explain(error, data)) from None


class _Loader(yaml.CSafeLoader):
    def construct_typed(self, node: yaml.Node) -> Any:
        """As for kubectl, a date, 1:30 or an endless number is text."""
        text = self.construct_scalar(node)  # type: ignore[arg-type]
        if ":" in text or len(text) > _LONGEST_NUMBER or node.tag.endswith((":timestamp", ":value")):
            return text
        try:
            return yaml.SafeLoader.yaml_constructors[node.tag](self, node)
        except (ValueError, LookupError):
            raise _refusal(node.start_mark, f"not a valid {node.tag.rpartition(':')[2]}") from None

    def refuse_tag(self, node: yaml.Node) -> None:
        raise _refusal(node.start_mark, f"{node.tag} is not supported")


for _tag in ("bool", "int", "float", "timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_typed)
for _tag in ("binary", "omap", "pairs", "set"):  # JSON has none of these
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.refuse_tag)


@dataclass(slots=True)
class _Extent:
    """A value as it would be with its aliases written out."""

    anchor: str | None = None
    size: int = _BYTES_PER_VALUE
    depth: int = 0
    children: int = 0
    is_mapping: bool = False
    keys: set[str] = field(default_factory=set)


def _check_structure(data: bytes) -> None:
    """Works on the parser's events, so nothing is built or recursed into before it is known to be safe."""
    nest = [_Extent()]
    anchors: dict[str | None, _Extent] = {}
    aliased = values = 0
    for event in yaml.parse(data, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            value = _Extent(event.anchor, _BYTES_PER_VALUE + len(event.value))
            if nest[-1].is_mapping and nest[-1].children % 2 == 0:
                if event.value in nest[-1].keys:
                    raise _refusal(event.start_mark, f"duplicate key {event.value[:80]!r}; is a --- missing?")
                nest[-1].keys.add(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            nest.append(_Extent(event.anchor, is_mapping=isinstance(event, yaml.MappingStartEvent)))
            _check_depth(len(nest), event)
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            value = nest.pop()
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _refusal(event.start_mark, f"alias *{event.anchor} has no finished anchor before it")
            value = anchors[event.anchor]
            _check_depth(len(nest) + value.depth, event)
            if (aliased := aliased + value.size) > MAX_ALIASED_BYTES:
                raise _refusal(event.start_mark, f"aliases expand to more than {MAX_ALIASED_BYTES >> 20} MiB")
        else:
            anchors.clear()  # they do not reach into the next document
            continue
        if (values := values + 1) > MAX_VALUES:
            raise _refusal(event.start_mark, f"more than {MAX_VALUES:,} keys and values; split the file")
        anchors[value.anchor] = value
        parent = nest[-1]
        parent.size += value.size
        parent.depth = max(parent.depth, value.depth + 1)
        parent.children += 1


def _check_depth(depth: int, event: yaml.Event) -> None:
    if depth > MAX_DEPTH + 1:
        raise _refusal(event.start_mark, f"nested more than {MAX_DEPTH} levels deep")


def _refusal(mark: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _explain(error: yaml.MarkedYAMLError, data: bytes) -> str:
    """Names the cause where the parser names only the symptom. Quotes no value, since one may be secret."""
    line = error.problem_mark.line if error.problem_mark else 0
    lines = data.replace(b"\0", b"").splitlines()  # without NULs, ASCII can be found in UTF-16 too
    problem = ", ".join(filter(None, (error.context, error.problem)))
    here, before = b"".join(lines[line : line + 1]), b"".join(lines[line - 1 : line])
    if error.context and (b"{{" in here or b"{{" in before):
        problem = UNRENDERED
    elif "while scanning" in problem and here.lstrip(b" -").startswith(b"\t"):
        problem = "indented with a tab; YAML allows only spaces"
    elif b"```" in here:
        problem = "a Markdown fence is not YAML; remove it"
    elif "\N{NO-BREAK SPACE}".encode() in before + here:
        problem += "; this line or the one before has a no-break space"
    return f"line {line + 1}: {problem}"
