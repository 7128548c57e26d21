"""`status` and `history`. They read policies and Remediations only, whatever the size of the fleet."""

import time
from collections.abc import Sequence
from contextlib import ExitStack

import typer
from rich.live import Live
from rich.text import Text

from clusters.errors import ClusterError
from machines.values import Json, stamp
from nodemend.operate import reports, screen, views
from nodemend.operate.session import Session, about, unfinished
from nodemend.options import Output

_REFRESH_S = 2.0


def warnings(session: Session) -> list[str]:
    absent = session.absent_watcher()
    return [absent and f"{absent}, so nothing is judged or repaired, and this may be out of date", session.hold_all()]


def _overview(session: Session, warned: Sequence[str] = ()) -> Json:
    return reports.overview(session.policies(), session.repairs(unfinished, to_show=True), warned)


def _read(session: Session) -> Json:
    report = _overview(session, warnings(session))
    if not report["policies"]:
        report["warnings"].append(f"there is no HealthPolicy {session.scope}" + "; try -A" * bool(session.namespace))
    return report


def _lines(session: Session, report: Json) -> list[Text]:
    return views.status(report, time.time(), not session.namespace)


def status(session: Session, output: Output) -> None:
    report = _read(session)
    if output == Output.TABLE:
        screen.show(_lines(session, report))
    else:
        screen.dump(report, output)


def watch(session: Session, output: Output) -> None:
    """A terminal is redrawn. A pipe gets the whole report again when it has changed."""
    report, shown = _read(session), None
    with ExitStack() as stack:
        redraws = output == Output.TABLE and screen.console.is_terminal
        live = stack.enter_context(Live(console=screen.console, auto_refresh=False)) if redraws else None
        while True:
            if live:
                live.update(screen.joined(_lines(session, report)), refresh=True)
            elif report != shown and output == Output.TABLE:
                screen.show([screen.line(f"--- {stamp(time.time())}"), *_lines(session, report)])
            elif report != shown:
                screen.dump(report, output)
            shown = report
            time.sleep(_REFRESH_S)
            try:
                report = _read(session)
            except ClusterError as error:  # an outage is just when someone is watching
                report = report | {"warnings": [f"this is out of date: {error}"]}


def history(session: Session, machine: str | None, output: Output) -> None:
    listed = session.repairs(about(machine) if machine else None, to_show=True)
    repairs = [reports.repair_report(r) for r in listed if machine in (None, r.spec.subject.name)]
    if output != Output.TABLE:
        screen.dump({"repairs": repairs}, output)
    elif repairs:
        screen.show(views.history(repairs, time.time(), not session.namespace))
    else:
        typer.echo(f"No Remediation{f' of {machine}' if machine else ''} is on record {session.scope}.", err=True)


def machine_names(session: Session) -> list[str]:
    return [row["name"] for row in _overview(session)["machines"]]
