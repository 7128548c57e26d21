import pytest

from nodemend.migrate.documents import MAX_BYTES, BadInput, parse_documents, read_documents

TEXT = "a:\n  - {b: é, c: 2}\n---\nd: e\n"
BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40))
DEEP_BY_ALIAS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_reads_what_windows_saves(encoding, newline):
    data = ("\ufeff" + TEXT.replace("\n", newline)).encode(encoding)
    assert parse_documents(data) == [{"a": [{"b": "é", "c": 2}]}, {"d": "e"}]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}\n", {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}}),
        ('{\n\t"a": [\n\t\t1\n\t]\n}', {"a": [1]}),
        ("[2024-13-45, 1:30, =, 0.5, true]", ["2024-13-45", "1:30", "=", 0.5, True]),
        ("a: a\nb: {a: b}\n", {"a": "a", "b": {"a": "b"}}),
    ],
)
def test_ordinary_documents(text, value):
    assert parse_documents(text.encode()) == [value]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: [2]\n'a': 3\n", "line 3: duplicate key 'a'"),
        ("a:\n\tb: 1\n", "line 2: indented with a tab"),
        ("a:\n  b: c\n\td: e\n", "line 3: indented with a tab"),
        ("a: {{ .Values.a }}\n", "line 1: this looks like an unrendered Helm template"),
        ("{{- if .Values.on }}\na: 1\n", "unrendered Helm template"),
        ("a: &a [*a]\n", r"alias \*a has no finished anchor"),
        ("a: !!int x\n", "line 1: not a valid int"),
        ("a: !!set {x}\n", "set is not supported"),
        ("```yaml\na: 1\n```\n", "line 1: a Markdown fence"),
        ("a: !!python/name:os.system\n", "could not determine a constructor"),
        ("a: \x1b[2J\n", "byte 3: control characters"),
        pytest.param(BOMB, "aliases expand to more than 2 MiB", id="bomb"),
        pytest.param(MERGE_BOMB, "aliases expand", id="merge bomb"),
        pytest.param(f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 100}]", "aliases expand", id="text bomb"),
        pytest.param("[" * 200, "nested more than 100 levels", id="deep"),
        pytest.param(DEEP_BY_ALIAS, "nested more than 100 levels", id="deep by alias"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_refusals(text, message, encoding):
    with pytest.raises(BadInput, match=message if encoding == "utf-8" else message.replace("byte 3", "byte 8")):
        parse_documents(text.encode(encoding))


def test_too_many_values(monkeypatch):
    monkeypatch.setattr("nodemend.migrate.documents.MAX_VALUES", 3)
    with pytest.raises(BadInput, match="line 2: more than 3 keys and values"):
        parse_documents(b"a: 1\nb: 2\n")


def test_large_or_missing_file(tmp_path):
    (tmp_path / "large").write_bytes(b"#" * (MAX_BYTES + 1))
    with pytest.raises(BadInput, match="larger than 16 MiB"):
        read_documents(tmp_path / "large")
    with pytest.raises(BadInput, match="cannot be read: No such file"):
        read_documents(tmp_path / "missing")
