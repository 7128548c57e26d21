"""An admission webhook that a real API server asks, and that the test answers."""

import base64
import json
import ssl
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from clusters.errors import ApiError
from clusters.kube import Resource
from nodemend.lab import wait_for
from tests.targets.site import serve

HOOKS = Resource("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations")


@contextmanager
def admission(lab, api_server, plural, trial, refusal):
    """For each create of `plural`, `refusal(request)` returns a Status to refuse it with, or None to allow it.

    `trial` is the path and body of such a create. Its dry runs show when the API server has loaded the webhook.
    """

    class Review(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            status = {"message": "a dry run"} if request["dryRun"] else refusal(request)
            body = json.dumps(review | {"response": {"uid": request["uid"], "allowed": not status, "status": status}})
            with suppress(OSError):  # the API server may have given up
                self.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n{body}".encode())

    def in_force():
        try:
            kube.call("POST", *trial, {"dryRun": "All"})
        except ApiError as error:
            return "denied the request" in str(error)

    kube, authority = api_server.kube, api_server.authority
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue("admission", addresses=["127.0.0.1"]).save(lab.scope, "admission"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Review) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        hook = {
            "name": "review.example.com",
            "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": [plural], "operations": ["CREATE"]}],
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": base64.b64encode(authority.pair.certificate.encode()).decode(),
            },
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
        }
        made = kube.create(HOOKS.path(), {"metadata": {"name": "review"}, "webhooks": [hook]})
        serve(server)
        try:
            wait_for("the API server asks us", in_force)
            yield
        finally:
            server.shutdown()
            kube.delete(HOOKS.path(name="review"), made["metadata"]["uid"])
