"""Lists and watches that go wrong, between the real service and a real API server."""

import json
import queue
import ssl
import threading
from contextlib import closing, suppress
from http.client import HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from clusters.errors import ApiError, ClusterError, Unreachable
from clusters.feed import Changed, Feed, Listed, Lost
from clusters.kube import NODES, within
from clusters.kubeconfig import from_secret
from clusters.target import NODE_SOURCE
from nodemend.lab import wait_for
from tests.support import await_policy, await_verdict, policy, stays, verdict
from workflows.tables import Table

GONE = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old resource version"}}


class Meddler(ThreadingHTTPServer):
    """Passes GETs on to an API server, two Nodes to a page, and can spoil the later pages or the watches."""

    later_pages_fail = misrouted = False
    watches = "pass"

    def __init__(self, lab):
        super().__init__(("127.0.0.1", lab.scope.port()), Handler)
        self.server, self.paths, self.closing = lab.workload, [], threading.Event()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(
            *lab.workload.authority.issue("meddler", addresses=["127.0.0.1"]).save(lab.scope, "meddler")
        )
        self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.kubeconfig = lab.workload.kubeconfig_text(self.server_address[1])

    def handle_error(self, *_):
        pass


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        meddler, watch = self.server, "watch=true" in self.path
        meddler.paths.append(self.path)
        if meddler.misrouted:
            return self.answer(404, [b"default backend"])
        if meddler.later_pages_fail and "continue=" in self.path:
            return self.answer(500, [b"{}"])
        if watch and meddler.watches == "gone":
            meddler.watches = "pass"
            return self.answer(200, [json.dumps(GONE).encode() + b"\n"])
        if watch and meddler.watches == "throttle":
            return self.answer(429, [b"{}"])
        if watch and meddler.watches == "hang":
            return self.answer(200, iter(lambda: meddler.closing.wait() and b"", b""))
        with closing(HTTPSConnection("127.0.0.1", meddler.server.port, context=meddler.server.kube.tls())) as upstream:
            upstream.request("GET", self.path.replace("limit=500", "limit=2"), headers=meddler.server.kube.headers())
            reply = upstream.getresponse()
            return self.answer(reply.status, iter(reply.read1, b""))

    def answer(self, status, chunks):
        self.send_response(status)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        with suppress(OSError, ssl.SSLError):
            for chunk in chunks:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


@pytest.fixture
def meddler(lab):
    with Meddler(lab) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


def test_a_list_that_fails_halfway_is_not_taken_for_missing_nodes(lab, meddler):
    cluster = lab.cluster()
    names = cluster.add_workers(5)
    cluster.secret("c1-kubeconfig", {"value": meddler.kubeconfig})
    policy(cluster, maxUnhealthy="100%", maxInFlight="100%")
    lab.service("run")
    await_verdict(cluster, names)
    meddler.later_pages_fail, meddler.watches = True, "gone"
    wait_for("two lists fail", lambda: sum("continue=" in path for path in meddler.paths) >= 4, 60)
    assert "has not caught up" in await_policy(lab, cluster, "Frozen", "NoFreshView")
    stays(lambda: not cluster.deleted and all(verdict(cluster, name) == "True" for name in names))
    meddler.later_pages_fail = False
    await_policy(lab, cluster, "Frozen", "NotFrozen")
    assert not cluster.remediations()


def test_a_watch_resumes_lists_again_after_410_and_notices_silence(lab, meddler):
    cluster, news = lab.cluster(), queue.Queue()
    name, *_ = cluster.add_workers(3)
    kube = from_secret(meddler.kubeconfig.encode())
    with closing(Feed(NODE_SOURCE, "", lambda _: kube, news.put)):
        assert len(news.get(timeout=60).items) == 3
        wait_for("a second watch", lambda: sum("watch=true" in path for path in meddler.paths) >= 2, 60)
        cluster.break_machine(name)
        change = news.get(timeout=60)
        assert isinstance(change, Changed) and change.item.unreachable

        meddler.watches = "gone"
        assert isinstance(news.get(timeout=60), Listed)
        meddler.watches = "hang"
        assert isinstance(news.get(timeout=60).error, Unreachable)


def test_a_watch_that_is_throttled_for_long_freezes_and_goes_on_without_a_list(lab, meddler):
    cluster, news = lab.cluster(), queue.Queue()
    name, *_ = cluster.add_workers(1)
    kube, table = from_secret(meddler.kubeconfig.encode()), Table(lambda *_: None, lambda: None)
    meddler.watches = "throttle"
    with closing(Feed(NODE_SOURCE, "", lambda _: kube, news.put)):
        while not table.trouble:
            table.take(news.get(timeout=60))
        assert table.trouble.code == 429
        cluster.break_machine(name)
        meddler.watches = "pass"
        while table.trouble:
            table.take(news.get(timeout=60))
    assert table.get("", name).unreachable
    assert sum("limit=" in path for path in meddler.paths) == 1


def test_the_server_is_told_a_deadline_and_nothing_is_sent_after_it(meddler):
    kube = from_secret(meddler.kubeconfig.encode())
    with within(600):
        kube.get(NODES.path(), timeout=60)
        with within(0), pytest.raises(ClusterError, match="no time was left"):
            kube.get(NODES.path())
    kube.get(NODES.path(), timeout=60)
    assert meddler.paths == [f"{NODES.path()}?timeout=60.00s", NODES.path()]


def test_a_proxys_404_is_not_taken_for_an_empty_cluster(meddler):
    meddler.misrouted, news, kube = True, queue.Queue(), from_secret(meddler.kubeconfig.encode())
    with closing(Feed(NODE_SOURCE, "", lambda _: kube, news.put)):
        assert isinstance(news.get(timeout=60), Lost)
    with pytest.raises(ApiError):
        kube.find("/api/v1/nodes/any")
