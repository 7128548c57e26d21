"""`nodemend lab`. Each command imports what it needs itself, so that --help stays quick."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from nodemend.lab import binaries
from nodemend.lab.errors import LabError

app = typer.Typer(
    help="Real Kubernetes API servers, etcd and Redis on loopback, to try things on.", no_args_is_help=True
)

Part = Annotated[
    str,
    typer.Argument(
        metavar="PART", help="A machine's name, etcd/NAME, kubelet/NAME, link, management, workload or redis."
    ),
]
_VERBS = {
    "break": "Make a machine's Node report Ready=Unknown. Any other part is killed.",
    "heal": "Bring a part back, whatever was done to it.",
    "kill": "End a process with kill -9, cut a link, or do both to a whole machine.",
    "stall": "Freeze a process, or make a link hang.",
    "resume": "Undo a stall.",
}


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except LabError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None


@app.command()
def fetch(
    programs: Annotated[
        list[str] | None,
        typer.Argument(help=f"Any of {', '.join(binaries.PACKAGES)}. The default is the three servers."),
    ] = None,
) -> None:
    """Download programs from conda-forge, unless they are cached, and print where they are."""
    with _reported():
        for program in programs or binaries.SERVERS:
            typer.echo(binaries.find(program))


@app.command()
def up(workers: Annotated[int, typer.Option(min=0, help="How many worker Machines to create.")] = 5) -> None:
    """Run a cluster with workers and a control plane of three, until Ctrl-C."""
    from nodemend.lab import playground

    with _reported():
        playground.run(workers)


def _add_verb(verb: str, description: str) -> None:
    @app.command(verb, help=description)
    def send(part: Part) -> None:
        from nodemend.lab import remote

        with _reported():
            typer.echo(remote.ask(verb, part))


for _verb, _description in _VERBS.items():
    _add_verb(_verb, _description)
