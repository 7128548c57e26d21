"""What a member's /metrics page proves about its peers, and the pages that prove nothing."""

import gzip
import socket
import ssl
import threading
from contextlib import contextmanager, suppress

import pytest

from clusters.credentials import Credentials
from clusters.etcd_peers import PAGE_LIMIT, PeerMetrics
from nodemend.lab.pki import Authority
from nodemend.lab.scope import Scope

# Member a is connected to b, has lost c, has probed d in vain since it started, and has yet to probe e.
PAGE = b"""\
# TYPE etcd_network_active_peers gauge
etcd_network_active_peers{Local="a",Remote="b"} 1
etcd_network_active_peers{Local="a",Remote="c"} 0
# TYPE etcd_network_peer_round_trip_time_seconds histogram
etcd_network_peer_round_trip_time_seconds_sum{To="b"} 0
etcd_network_peer_round_trip_time_seconds_count{To="b"} 2
etcd_network_peer_round_trip_time_seconds_sum{To="d"} 0
etcd_network_peer_round_trip_time_seconds_count{To="d"} 10
etcd_network_peer_round_trip_time_seconds_sum{To="e"} 0
etcd_network_peer_round_trip_time_seconds_count{To="e"} 0
etcd_network_peer_round_trip_time_seconds_sum{To="f"} 0.002
etcd_network_peer_round_trip_time_seconds_count{To="f"} 2
etcd_server_has_leader 1
"""
LONG_PAGE = PAGE + b"#" * PAGE_LIMIT
GZIP = "Content-Encoding: gzip\r\n"
AUTHORITY = Authority("etcd")


def reply(body, status=200, headers="", length=None):
    return f"HTTP/1.1 {status} X\r\n{headers}Content-Length: {length or len(body)}\r\n\r\n".encode() + body


def lost(answer, signer=AUTHORITY, timeout=30):
    """What member a shows, if `answer` is given its connection. Returns once the reader has hung up."""
    tls, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), AUTHORITY.issue("nodemend")
    with Scope() as scope:
        tls.load_cert_chain(*signer.issue("a", addresses=["127.0.0.1"]).save(scope, "a"))
    near, far = socket.socketpair()

    def serve():
        with suppress(OSError), tls.wrap_socket(far, server_side=True) as secure:
            secure.recv(4096)
            answer(secure)

    @contextmanager
    def dial(_):
        with near:
            yield near, "localhost"

    server = threading.Thread(target=serve, daemon=True)
    server.start()
    credentials = Credentials("secret", *(pem.encode() for pem in (AUTHORITY.pair.certificate, *client)))
    with PeerMetrics(dial, credentials, timeout) as metrics:
        found = metrics.lost_by({"a": "route"})["a"]
    server.join(30)
    assert not server.is_alive()
    return found


@pytest.mark.parametrize("sent", [reply(PAGE), reply(gzip.compress(PAGE), headers=GZIP)], ids=["plain", "gzip"])
def test_a_peer_is_lost_if_it_is_inactive_or_was_only_ever_probed_in_vain(sent):
    assert lost(lambda secure: secure.sendall(sent)) == {"c", "d"}


BAD_REPLIES = {
    "an error": reply(PAGE, 500),
    "no peer metrics": reply(b"etcd_server_has_leader 1\n"),
    "another member's": reply(PAGE.replace(b'Local="a"', b'Local="b"')),
    "not HTTP": PAGE,
    "not text": reply(PAGE + b"\xff"),
    "malformed": reply(PAGE + b'etcd_network_active_peers{Local="a",Remote} one\n'),
    "cut short": reply(PAGE, length=len(PAGE) + 1),
    "gzip cut short": reply(gzip.compress(PAGE)[:-9], headers=GZIP),
    "too long": reply(LONG_PAGE),
    "too long once unpacked": reply(gzip.compress(LONG_PAGE), headers=GZIP),
    "too many peers": reply(PAGE * 200),
}


@pytest.mark.parametrize("fault", BAD_REPLIES)
def test_a_bad_page_proves_nothing(fault):
    assert lost(lambda secure: secure.sendall(BAD_REPLIES[fault])) == set()


def test_a_page_from_a_stranger_proves_nothing():
    assert lost(lambda secure: secure.sendall(reply(PAGE)), signer=Authority("stranger")) == set()


def test_a_page_that_never_ends_is_cut_off():
    def trickle(secure):
        secure.sendall(reply(PAGE, length=PAGE_LIMIT))
        while not threading.Event().wait(0.05):
            secure.sendall(b"#")

    assert lost(trickle, timeout=0.5) == set()
