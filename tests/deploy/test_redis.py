"""TLS and Sentinel, against real servers."""

import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from redis import Redis

from clusters.errors import ClusterError
from nodemend.lab import binaries, wait_for
from nodemend.lab.pki import Authority
from nodemend.lab.scope import Scope
from tasks import app, broker
from tests.deploy.chart import ROOT, fetch
from tests.support import await_verdict, policy
from workflows.store import PROBE_QUEUE

PASSWORD, SENTINEL_PASSWORD = "hunter2/@:?#;+%", "swordfish+&"
LOGIN = f":{quote(PASSWORD, safe='')}@"


def discreet(text):
    return "hunter2" not in text and "swordfish" not in text


class Servers:
    """Redis servers that speak only TLS if `tls`, and then want a client certificate."""

    def __init__(self, scope, tls):
        self.scope, self.tls, self.authority = scope, tls, Authority("redis")
        self.ca = scope.write("ca.crt", self.authority.pair.certificate)
        self.certificate, self.key = self.authority.issue("client").save(scope, "client")
        self.options = f"ssl_ca_certs={self.ca}&ssl_certfile={self.certificate}&ssl_keyfile={self.key}" * tls
        self.processes = {}

    def start(self, *lines, password=PASSWORD, flags=(), address="127.0.0.1", days=1):
        scope, port = self.scope, self.scope.port()
        (folder := scope.folder / str(port)).mkdir()
        certificate, key = self.authority.issue("server", addresses=[address], days=days).save(scope, str(port))
        secure = ["port 0", f"tls-port {port}", "tls-replication yes", f"tls-ca-cert-file {self.ca}"]
        secure += [f"tls-cert-file {certificate}", f"tls-key-file {key}"]
        lines = [*(secure if self.tls else [f"port {port}"]), f'requirepass "{password}"', *lines]
        config = scope.write(f"{port}.conf", "\n".join(["bind 127.0.0.1", f"dir {folder}", 'save ""', *lines, ""]))
        process = self.processes[port] = scope.spawn(str(port), [binaries.find("redis-server"), config, *flags])
        wait_for("Redis starts", lambda: "Ready to accept" in process.log() or "+monitor" in process.log())
        return port

    def with_sentinels(self):
        """A master, its replica and three sentinels. Returns the master's port, the sentinels' ports and the URL."""
        master = self.start("repl-diskless-sync-delay 0")
        replica = self.start(f"replicaof 127.0.0.1 {master}", f'masterauth "{PASSWORD}"')
        wait_for("the replica follows", lambda: "Finished with success" in self.processes[replica].log())
        lines = [f"monitor main 127.0.0.1 {master} 2", f'auth-pass main "{PASSWORD}"']
        lines += ["down-after-milliseconds main 3000", "failover-timeout main 5000"]
        lines = [f"sentinel {line}" for line in lines]
        ports = [self.start(*lines, password=SENTINEL_PASSWORD, flags=["--sentinel"]) for _ in range(3)]
        scheme = "sentinels" if self.tls else "sentinel"
        addresses = ";".join(f"{scheme}://{LOGIN * (port == ports[0])}127.0.0.1:{port}" for port in ports)
        login = f"sentinel_password={SENTINEL_PASSWORD.replace('&', '%26')}"
        return master, ports, f"{addresses}/3?master_name=main&{login}&{self.options}".rstrip("&")


@pytest.fixture(autouse=True)
def no_system_authorities(monkeypatch):
    """redis-py loads them all for each connection, which a busy machine feels."""
    monkeypatch.setenv("SSL_CERT_FILE", os.devnull)


@pytest.fixture
def scope():
    with Scope() as scope:
        yield scope
    app.configure("redis://127.0.0.1:6379/0")


def trouble(url):
    """What the service would print when it starts."""
    try:
        app.configure(url)
        app.store().ping()
    except ClusterError as error:
        assert discreet(str(error))
        return str(error)
    return ""


def test_tls_refuses_every_wrong_certificate(scope):
    servers = Servers(scope, tls=True)
    stranger = scope.write("stranger.crt", Authority("stranger").pair.certificate)

    def url(port, login=LOGIN, options=servers.options):
        return f"rediss://{login}127.0.0.1:{port}/0?{options}"

    good = servers.start()
    assert trouble(url(good) + "\n") == ""
    assert "verify failed" in trouble(url(good, options=servers.options.replace(str(servers.ca), str(stranger))))
    assert "verify failed" in trouble(url(good, options=""))
    assert "mismatch" in trouble(url(servers.start(address="127.0.0.2")))
    assert "expired" in trouble(url(servers.start(days=-1)))
    assert "cannot reach Redis" in trouble(url(good, options=f"ssl_ca_certs={servers.ca}"))
    assert "invalid username-password" in trouble(url(good, login=":hunter2@"))
    assert "cannot load ssl_ca_certs" in trouble(url(good, options=f"ssl_ca_certs={scope.folder}/absent"))


def test_celery_call_checks_the_certificate_too(scope):
    servers = Servers(scope, tls=True)

    def call(port):
        env = os.environ | {"NODEMEND_REDIS": f"rediss://{LOGIN}127.0.0.1:{port}/0?{servers.options}"}
        argv = [sys.executable, "-m", "celery", "-A", "tasks.app", "call", "nodemend.probe_worker"]
        done = subprocess.run(argv, env=env, cwd=ROOT, capture_output=True, text=True, timeout=120)
        assert discreet(done.stdout + done.stderr)
        return done

    assert call(servers.start()).returncode == 0
    assert "mismatch" in call(servers.start(address="127.0.0.2")).stderr


def test_sentinels_and_their_master_are_both_checked(scope):
    servers = Servers(scope, tls=True)
    stranger = scope.write("stranger.crt", Authority("stranger").pair.certificate)
    *_, url = servers.with_sentinels()
    assert trouble(url) == ""
    assert "verify failed" in trouble(url.replace(str(servers.ca), str(stranger)))
    assert "invalid username-password" in trouble(url.replace("swordfish", "swordfish2"))
    assert "invalid username-password" in trouble(url.replace("hunter2", "hunter22"))
    assert "No master found" in trouble(url.replace("=main", "=other"))

    lines = [f"monitor main 127.0.0.1 {servers.start(address='127.0.0.2')} 1", f'auth-pass main "{PASSWORD}"']
    port = servers.start(*(f"sentinel {line}" for line in lines), password="", flags=["--sentinel"])
    assert "mismatch" in trouble(f"sentinels://{LOGIN}127.0.0.1:{port}?master_name=main&{servers.options}")


@pytest.mark.parametrize("tls", [pytest.param(False, marks=pytest.mark.slow), True])
def test_repairs_go_on_after_the_master_and_a_sentinel_die(lab, tls):
    servers = Servers(lab.scope, tls)
    master, sentinels, url = servers.with_sentinels()
    cluster = lab.cluster()
    names = cluster.add_workers(3)
    policy(cluster)
    service = lab.service("run", args=["--redis", url, "--log-level", "debug"])
    await_verdict(cluster, names, seconds=120)
    wait_for("the service is ready", lambda: fetch(f"{service.url}/readyz")[0] == 200, 120)
    for port in sentinels:
        wait_for("the sentinels have met", lambda port=port: servers.processes[port].log().count("+sentinel ") > 1)

    for port in (master, sentinels[0]):
        servers.processes[port].kill()
    wait_for("a failover", lambda: "+switch-master" in servers.processes[sentinels[1]].log(), 120)
    cluster.break_machine(names[0])
    wait_for("the repair", lambda: names[0] in cluster.deleted, 120)
    assert "Connection to broker lost" in service.log()
    assert discreet(service.log())


def test_repairs_go_on_after_the_primary_is_demoted_and_keeps_its_clients(lab):
    """As behind a managed service's primary endpoint. A broker URL in the environment is not ours."""
    servers = Servers(lab.scope, tls=False)
    old, new = servers.start(password=""), servers.start(password="")
    endpoint, cluster = lab.relay(old), lab.cluster()
    names = cluster.add_workers(3)
    policy(cluster)
    stray = {"CELERY_BROKER_URL": f"redis://127.0.0.1:{lab.scope.port()}"}
    service = lab.service("run", args=["--redis", f"redis://127.0.0.1:{endpoint.port}"], env=stray)
    await_verdict(cluster, names, seconds=120)

    endpoint._to = new
    with Redis("127.0.0.1", old) as demoted:
        demoted.replicaof("127.0.0.1", new)
    with Redis("127.0.0.1", new) as primary:
        wait_for("probes go through the new one", lambda: primary.xlen("nodemend:probes") > 3, 120)
    cluster.break_machine(names[0])
    wait_for("the repair", lambda: names[0] in cluster.deleted, 120)
    assert service.running


def test_probes_do_not_pile_up_while_no_worker_runs(lab):
    with Redis.from_url(lab.redis.url) as redis:
        redis.lpush(PROBE_QUEUE, *["stale"] * 1000)
        lab.service("watch")
        wait_for("only a few are kept", lambda: redis.llen(PROBE_QUEUE) < 50, 60)
        assert b"probe_api_server" in redis.lindex(PROBE_QUEUE, 0)


def test_many_threads_share_the_store(lab, scope):
    app.configure(lab.redis.url)
    store, together = app.store(), threading.Barrier(40)
    store.ping()

    def wait_for_results(_):
        together.wait()
        return store.results("0")

    with ThreadPoolExecutor(40) as pool:
        assert list(pool.map(wait_for_results, range(40))) == [("0", [])] * 40


def test_a_silent_peer_is_given_up_within_seconds(lab, scope):
    app.configure(lab.redis.url)
    with app.app.connection_for_read() as connection:
        client: Redis = connection.channel().client
        link = client.connection_pool.get_connection()._sock
        assert link.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert 0 < link.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) <= 15_000


@pytest.mark.parametrize(
    "url",
    [
        "hunter2",
        "amqp://:hunter2@127.0.0.1",
        "redis://:hunter2",
        "redis://user:12/hunter2@127.0.0.1",
        "redis://user:12?hunter2@127.0.0.1",
        "redis://user:12#hunter2@127.0.0.1",
        "redis://:hunter2;x@127.0.0.1",
        "redis://:[hunter2@127.0.0.1",
        "redis://:hunter2@127.0.0.1?ssl_ca_certs=ca.crt",
        "rediss://:hunter2@127.0.0.1?ssl_cert_reqs=none",
        "sentinel://:hunter2@127.0.0.1",
        "sentinel://:hunter2@127.0.0.1;sentinels://127.0.0.2?master_name=m",
        "sentinel://:hunter2@127.0.0.1;sentinel://:other@127.0.0.2?master_name=m",
    ],
)
def test_a_bad_url_is_refused_and_not_quoted(url):
    with pytest.raises(ClusterError) as refused:
        broker.settings(url, {})
    assert discreet(str(refused.value))
