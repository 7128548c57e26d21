"""`nodemend import` and `nodemend validate`. Heavy imports wait until one runs, so that --help stays quick."""

import gc
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from nodemend.text import plain

if TYPE_CHECKING:
    from nodemend.migrate.review import Review

Files = Annotated[list[str], typer.Argument(metavar="FILE...", help="YAML or JSON, up to 16 MiB each; - is stdin.")]

_SHOWN_ERRORS = 100


def import_(files: Files) -> None:
    """Turn MachineHealthChecks and NodeHealthChecks into HealthPolicies in mode DryRun.

    The policies go to stdout, and what will behave differently goes to stderr. After any error, stdout stays empty.
    """
    from nodemend.migrate.review import as_yaml

    review = _review(files, checks_policies=False)
    _report(review, wanted="MachineHealthCheck or NodeHealthCheck")
    typer.echo(as_yaml(review.policies), nl=False)


def validate(files: Files) -> None:
    """Check HealthPolicies, and health checks that you mean to import, without a cluster."""
    review = _review(files, checks_policies=True)
    _show(review.accepted, err=False)
    _report(review, wanted="HealthPolicy, MachineHealthCheck or NodeHealthCheck")


def _review(files: list[str], *, checks_policies: bool) -> "Review":
    from nodemend.migrate.documents import BadInput, read_documents
    from nodemend.migrate.review import Review

    review = Review(checks_policies)
    for file in files:
        name = "stdin" if file == "-" else file
        gc.disable()  # on a large file, the collector's passes over the growing tree would double the time
        try:
            review.add(name, read_documents(file))
        except BadInput as error:
            review.errors.append(f"{name}: {error}")
        finally:
            gc.enable()
    return review


def _report(review: "Review", wanted: str) -> None:
    """Exits with 1 unless all is well. Notes would bury an error, so they wait until there is none."""
    errors = review.errors[:_SHOWN_ERRORS]
    if hidden := len(review.errors) - len(errors):
        errors.append(f"and {hidden} more")
    if not errors:
        _show(f"note: {note}" for note in (*review.notes, *review.shared_notes))
        errors = [] if review.accepted else [f"found no {wanted}"]
    if errors:
        _show(f"error: {error}" for error in errors)
        raise typer.Exit(1)


def _show(lines: Iterable[str], *, err: bool = True) -> None:
    typer.echo("".join(f"{plain(line)}\n" for line in lines), nl=False, err=err)
