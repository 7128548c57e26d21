"""The arguments and help of the commands for people. Heavy imports wait until one runs, so that --help stays quick."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from nodemend.operate.exits import Exit, Stop
from nodemend.options import HOME, DryRun, Going, Output, Where, Yes, duration

if TYPE_CHECKING:
    from nodemend.operate.session import Session

_HOLD_S = 3600.0


def _session(where: Where, namespace: str | None, *names: str | None, everywhere: bool = False) -> "Session":
    from nodemend.operate.session import Session, checked

    for name in names:
        if name is not None:
            checked(name)
    return Session(where, namespace, everywhere)


def _complete(ctx: typer.Context, incomplete: str) -> list[str]:
    """The machines that `status` would list."""
    from clusters.errors import ClusterError
    from nodemend.operate.overview import machine_names

    where = Where(ctx.params.get("kubeconfig"), ctx.params.get("context"), HOME)
    try:
        session = _session(where, ctx.params.get("namespace"), everywhere=bool(ctx.params.get("everywhere")))
        return [name for name in machine_names(session) if name.startswith(incomplete)]
    except (ClusterError, Stop):
        return []


_MACHINE = typer.Argument(metavar="MACHINE", help="A Machine, or a plain Node.", autocompletion=_complete)
Machine = Annotated[str, _MACHINE]
OptionalMachine = Annotated[str | None, _MACHINE]
Repair = Annotated[str, typer.Argument(metavar="NAME", help="A machine, or a Remediation.", autocompletion=_complete)]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="The policy's. Else that of the context.")]
Everywhere = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")]
Form = Annotated[Output, typer.Option("--output", "-o")]
Policy = Annotated[
    str | None, typer.Option(metavar="NAME", help="The HealthPolicy to go by, where several could apply.")
]
All = Annotated[bool, typer.Option("--all", help="Every repair, in every namespace.")]


def status(
    *,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date until Ctrl-C.")] = False,
    namespace: Namespace = None,
    everywhere: Everywhere = False,
    output: Form = Output.TABLE,
    where: Where,
) -> None:
    """Show the policies, and each machine in trouble."""
    from nodemend.operate import overview

    (overview.watch if watch else overview.status)(_session(where, namespace, everywhere=everywhere), output)


def explain(
    machine: Machine,
    *,
    policy: Policy = None,
    namespace: Namespace = None,
    everywhere: Everywhere = False,
    output: Form = Output.TABLE,
    where: Where,
) -> None:
    """Say why a machine was or was not repaired.

    It shows the rule that matched, each gate, the etcd members, the steps so far, and what happens next.
    """
    from nodemend.operate.explain import explain

    explain(_session(where, namespace, machine, policy, everywhere=everywhere), machine, policy, output)


def history(
    machine: OptionalMachine = None,
    *,
    namespace: Namespace = None,
    everywhere: Everywhere = False,
    output: Form = Output.TABLE,
    where: Where,
) -> None:
    """List past and present repairs, oldest first."""
    from nodemend.operate import overview

    overview.history(_session(where, namespace, machine, everywhere=everywhere), machine, output)


def remediate(
    machine: Machine, *, going: Going, policy: Policy = None, namespace: Namespace = None, where: Where
) -> None:
    """Repair a machine now, whatever its verdict.

    It shows the gates and the steps, asks, and follows the repair. Ctrl-C stops following, not the repair.
    """
    from nodemend.operate import manual

    manual.remediate(_session(where, namespace, machine, policy), machine, policy, going)


def remove_member(
    member: Annotated[
        str | None, typer.Argument(metavar="MEMBER", help="Its name or id. Without one, list them.")
    ] = None,
    *,
    going: Going,
    policy: Policy = None,
    namespace: Namespace = None,
    where: Where,
) -> None:
    """Remove an etcd member that has no machine.

    Quorum is checked as for any repair.
    """
    from nodemend.operate import manual

    manual.remove_member(_session(where, namespace, policy), member, policy, going)


def approve(name: Repair, *, namespace: Namespace = None, where: Where) -> None:
    """Approve a repair that waits for a person."""
    from nodemend.operate import steering

    steering.approve(_session(where, namespace, name), name)


def cancel(name: Repair, *, namespace: Namespace = None, where: Where) -> None:
    """Call a repair off, before it is irreversible."""
    from nodemend.operate import steering

    steering.cancel(_session(where, namespace, name), name)


def hold(
    machine: OptionalMachine = None,
    *,
    length: Annotated[
        float | None, typer.Option("--for", parser=duration, metavar="DURATION", help="Such as 90m. The default is 1h.")
    ] = None,
    every: All = False,
    reason: Annotated[str, typer.Option(help="With --all: shown to whoever wonders why.", show_default=False)] = "",
    policy: Policy = None,
    namespace: Namespace = None,
    where: Where,
) -> None:
    """Hold one machine's repairs for a time, or all."""
    from nodemend.operate import steering

    _one_or_all(machine, every, namespace or policy or length)
    if reason and machine:
        raise Stop("--reason goes with --all", Exit.USAGE)
    session = _session(where, namespace, machine, policy, everywhere=every)
    if machine:
        steering.hold(session, machine, policy, time.time() + (length or _HOLD_S))
    else:
        steering.hold_all(session, reason)


def resume(
    machine: OptionalMachine = None,
    *,
    every: All = False,
    policy: Policy = None,
    namespace: Namespace = None,
    where: Where,
) -> None:
    """Lift a hold."""
    from nodemend.operate import steering

    _one_or_all(machine, every, namespace or policy)
    session = _session(where, namespace, machine, policy, everywhere=every)
    if machine:
        steering.resume(session, machine, policy)
    else:
        steering.resume_all(session)


def _one_or_all(machine: str | None, every: bool, narrowed: object) -> None:
    if (machine is not None) == every:
        raise Stop("name one machine, or give --all", Exit.USAGE)
    if every and narrowed:
        raise Stop("--all covers every namespace until it is resumed, so it takes no -n, --policy or --for", Exit.USAGE)


def cleanup(
    *,
    dry_run: DryRun = False,
    yes: Yes = False,
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Abandon repairs that are past an irreversible step. This can cost etcd its quorum."
        ),
    ] = False,
    where: Where,
) -> None:
    """Before uninstalling, remove nodemend's marks.

    That is every condition, hook, finalizer, annotation, taint and cordon of ours, in all namespaces.
    Stop the watchers first.
    """
    from nodemend.operate.cleanup import cleanup

    cleanup(_session(where, None, everywhere=True), dry_run=dry_run, yes=yes, force=force)


COMMANDS = (status, explain, history, remediate, approve, cancel, hold, resume, remove_member, cleanup)
