"""Output. Every string goes through `plain` and into a Text, so neither escapes nor markup in it are obeyed."""

import json
import re
import sys
import textwrap
from collections.abc import Iterable, Sequence

import typer
import yaml
from pydantic_core import to_json
from rich.console import Console
from rich.text import Text

from machines.values import epoch, span
from nodemend.operate.exits import Stop
from nodemend.options import Output
from nodemend.text import plain

console = Console(soft_wrap=True, highlight=False)

_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]+")
_GAP = "  "
_NARROWEST_WRAP = 24
_COLOURS = {
    **dict.fromkeys(("Running", "Succeeded", "Done", "open", "healthy"), "green"),
    **dict.fromkeys(("Unknown", "Waiting", "Retrying", "InDoubt", "unknown", "unchecked"), "yellow"),
    **dict.fromkeys(("Failed", "HOLDS", "down", "unhealthy"), "bold red"),
    **dict.fromkeys(("Remediating", "Provisioning", "Started"), "cyan"),
}


def line(text: str = "", style: str = "") -> Text:
    return Text(plain(text), style)


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = (), indent: str = "") -> list[Text]:
    """Columns as kubectl prints them. A pipe gets one line a row; on a terminal the last column wraps under itself.

    Rich's own Table needs seconds for a thousand rows.
    """
    cells = [[plain(cell) for cell in row] for row in rows]
    if not cells:
        return []
    cells = [list(header)] * bool(header) + cells
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)][:-1]
    margin = len(indent) + sum(widths) + len(_GAP) * len(widths)
    room = console.width - margin if console.is_terminal else 0
    lines = []
    for *first, last in cells:
        text = Text(indent)
        for cell, width in zip(first, widths, strict=True):
            text.append(cell, _COLOURS.get(cell)).append(" " * (width - len(cell)) + _GAP)
        # A command must survive being pasted, so it stays on one line.
        wraps = room >= _NARROWEST_WRAP and not last.startswith("nodemend ")
        parts = textwrap.wrap(last, room, break_on_hyphens=False) if wraps else [last]
        text.append(("\n" + " " * margin).join(parts), _COLOURS.get(last)).rstrip()
        lines.append(text)
    if header:
        lines[0].stylize("bold")
    return lines


def section(title: str, rows: Iterable[Sequence[object]]) -> list[Text]:
    body = table(rows, indent=_GAP)
    return [line(), line(title, "bold"), *body] if body else []


def joined(lines: Iterable[Text]) -> Text:
    return Text("\n").join(lines)


def show(lines: Sequence[Text]) -> None:
    if lines and console.is_terminal:
        console.print(joined(lines))
    elif lines:  # a pipe gets no colours, and Rich is slow to leave them out
        typer.echo("\n".join(text.plain for text in lines))


def say(text: str) -> None:
    show([line(text)])


def warn(text: str) -> None:
    typer.echo(f"warning: {plain(text)}", err=True)


def dump(data: object, output: Output) -> None:
    text = to_json(data, indent=2).decode()  # `json` indents slowly, but escapes what a terminal might obey
    if output == Output.JSON:
        typer.echo(_BEYOND_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], text))
    else:
        typer.echo(yaml.dump(json.loads(text), Dumper=yaml.CSafeDumper, sort_keys=False, explicit_start=True), nl=False)


def ask(question: str) -> None:
    """Returns only after a yes."""
    typer.echo(f"{plain(question)} [y/N] ", err=True, nl=not sys.stdin.isatty())
    if not (answer := sys.stdin.readline()):
        raise Stop("there was no answer, so nothing was changed; --yes skips the question")
    if answer.strip().lower() not in ("y", "yes"):
        raise Stop("nothing was changed")


def relative(when: str | None, now: float) -> str:
    """Such as `in 4m10s` or `3h5m ago`."""
    if not when:
        return ""
    length = abs(epoch(when) - now)
    unit = 1 if length < 600 else 60
    words = f"{length // 86400:.0f}d" if length >= 2 * 86400 else span(length // unit * unit)
    return f"in {words}" if epoch(when) > now else f"{words} ago"
