"""The command line. Each command imports what it needs when it runs, so that --help answers at once."""

import gc
import sys
from typing import Annotated

import typer

from nodemend.lab import commands as lab
from nodemend.migrate import commands as migrate
from nodemend.operate import commands as operate
from nodemend.operate.exits import Stop
from nodemend.options import Concurrency, Listen, Logging, OptionalRedis, Redis, Service, spread
from nodemend.text import plain

app = typer.Typer(
    help="Finds broken Kubernetes machines and repairs them without making an outage worse.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


for command in operate.COMMANDS:
    app.command()(spread(command))


def _serve(flags: Service, redis: str | None, listen: str, *, watch: bool, concurrency: int) -> None:
    from nodemend import logs, service

    logs.configure(flags.log_level, flags.log_format)
    status = service.serve(
        watch=watch,
        kubeconfig_path=flags.kubeconfig,
        redis=redis,
        namespace=flags.namespace,
        listen=listen,
        config=flags.config,
        concurrency=concurrency,
    )
    service.leave(status)


@app.command()
@spread
def run(
    *, redis: OptionalRedis = None, listen: Listen = "127.0.0.1:9780", concurrency: Concurrency = 16, flags: Service
) -> None:
    """Run a watcher and a worker in one process."""
    _serve(flags, redis, listen, watch=True, concurrency=concurrency)


@app.command()
@spread
def watch(*, redis: Redis, listen: Listen = "127.0.0.1:9780", flags: Service) -> None:
    """Run a watcher, which judges and admits repairs."""
    _serve(flags, redis, listen, watch=True, concurrency=0)


@app.command()
@spread
def worker(*, redis: Redis, listen: Listen = "127.0.0.1:9781", concurrency: Concurrency = 16, flags: Service) -> None:
    """Run a Celery worker, which probes and repairs."""
    _serve(flags, redis, listen, watch=False, concurrency=concurrency)


@app.command()
@spread
def flower(
    *,
    redis: Redis,
    listen: Annotated[
        str, typer.Option(envvar="NODEMEND_LISTEN", metavar="HOST:PORT", help="Any but loopback needs a login.")
    ] = "127.0.0.1:5555",
    writable: Annotated[bool, typer.Option("--writable", help="Let it send tasks. Needs a login.")] = False,
    flags: Logging,
) -> None:
    """Serve Flower, a web page of workers and tasks.

    The login is NODEMEND_FLOWER_LOGIN, as user:password.
    """
    from nodemend import logs
    from nodemend.flower import serve

    logs.configure(flags.log_level, flags.log_format)
    serve(redis, listen, writable=writable)


@app.command()
def crds() -> None:
    """Print the CustomResourceDefinitions as YAML."""
    from nodemend.crds import as_yaml

    typer.echo(as_yaml(), nl=False)


@app.command()
def demo() -> None:
    """Break machines in a lab on loopback, and watch the real service respond."""
    from nodemend.demo import play

    play()


app.command("import")(migrate.import_)
app.command()(migrate.validate)
app.add_typer(lab.app, name="lab")


def flags_last(arguments: list[str]) -> list[str]:
    """As with kubectl, the flags that say where may come before the command."""
    at = 0
    while at < len(arguments) and arguments[at].partition("=")[0] in ("-n", "--namespace", "--context", "--kubeconfig"):
        at += 1 if "=" in arguments[at] else 2
    return [*arguments[at : at + 1], *arguments[:at], *arguments[at + 1 :]]


def main() -> None:
    gc.set_threshold(20_000, 20, 50)  # what we read holds no cycles, so the collector need not walk it often
    try:
        app(flags_last(sys.argv[1:]), prog_name="nodemend")
    except Stop as stop:
        typer.echo(f"error: {plain(stop)}", err=True)
        sys.exit(stop.status)
    except Exception as error:
        from clusters.errors import ClusterError
        from nodemend.lab.errors import LabError

        if not isinstance(error, ClusterError | LabError):
            raise
        sys.exit(f"error: {plain(error)}")
