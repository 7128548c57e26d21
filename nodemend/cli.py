"""The command line. Each command imports what it needs when it runs, so that --help answers at once."""

import sys
from typing import Any

import typer

from nodemend import options
from nodemend.lab import commands as lab
from nodemend.migrate import commands as migrate
from nodemend.options import HOME, LogFormat, LogLevel
from nodemend.text import plain

app = typer.Typer(
    help="Finds broken Kubernetes machines and repairs them without making an outage worse.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _serve(level: LogLevel, form: LogFormat, **arguments: Any) -> None:
    from nodemend import logs, service

    logs.configure(level, form)
    service.leave(service.serve(**arguments))


@app.command()
def run(
    kubeconfig: options.Kubeconfig = None,
    redis: options.OptionalRedis = None,
    namespace: options.Namespace = HOME,
    listen: options.Listen = "127.0.0.1:9780",
    config: options.Config = None,
    concurrency: options.Concurrency = 16,
    log_level: options.Level = LogLevel.INFO,
    log_format: options.Format = LogFormat.TEXT,
) -> None:
    """Run a watcher and a worker in one process."""
    where = {"kubeconfig_path": kubeconfig, "redis": redis, "namespace": namespace, "listen": listen, "config": config}
    _serve(log_level, log_format, watch=True, concurrency=concurrency, **where)


@app.command()
def watch(
    redis: options.Redis,
    kubeconfig: options.Kubeconfig = None,
    namespace: options.Namespace = HOME,
    listen: options.Listen = "127.0.0.1:9780",
    config: options.Config = None,
    log_level: options.Level = LogLevel.INFO,
    log_format: options.Format = LogFormat.TEXT,
) -> None:
    """Run a watcher, which judges machines and admits repairs."""
    where = {"kubeconfig_path": kubeconfig, "redis": redis, "namespace": namespace, "listen": listen, "config": config}
    _serve(log_level, log_format, watch=True, concurrency=0, **where)


@app.command()
def worker(
    redis: options.Redis,
    kubeconfig: options.Kubeconfig = None,
    namespace: options.Namespace = HOME,
    listen: options.Listen = "127.0.0.1:9781",
    config: options.Config = None,
    concurrency: options.Concurrency = 16,
    log_level: options.Level = LogLevel.INFO,
    log_format: options.Format = LogFormat.TEXT,
) -> None:
    """Run a Celery worker, which does the probes and the repair steps."""
    where = {"kubeconfig_path": kubeconfig, "redis": redis, "namespace": namespace, "listen": listen, "config": config}
    _serve(log_level, log_format, watch=False, concurrency=concurrency, **where)


@app.command()
def crds() -> None:
    """Print the CustomResourceDefinitions as YAML."""
    from nodemend.crds import as_yaml

    typer.echo(as_yaml(), nl=False)


@app.command()
def demo() -> None:
    """Break machines in a lab on loopback, and watch the real service respond."""
    from nodemend.demo import play

    raise typer.Exit(0 if play() else 1)


app.command("import")(migrate.import_)
app.command()(migrate.validate)
app.add_typer(lab.app, name="lab")


def main() -> None:
    try:
        app(prog_name="nodemend")
    except Exception as error:
        from clusters.errors import ClusterError
        from nodemend.lab.errors import LabError

        if not isinstance(error, ClusterError | LabError):
            raise
        sys.exit(f"error: {plain(error)}")
