#!/usr/bin/env python3
"""A receiver for nodemend's Webhook action. It needs only the standard library.

    webhook_receiver.py --key-file key --state /var/lib/receiver -- ./power-cycle.sh

The command runs once for each repair, however often nodemend calls. It gets the request as JSON on stdin, and
NODE_NAME, PROVIDER_ID and EFFECT in its environment. Any exit status but 0 reports failure.
"""

import argparse
import base64
import hmac
import json
import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]

TOLERANCE_S = 300
REQUEST_LIMIT = 64 * 1024
# The repair may have happened, so it is neither run again nor called a failure. The rung's timeout decides.
INTERRUPTED = {"message": "the receiver was interrupted, and does not know how it went"}


class Receiver(ThreadingHTTPServer):
    """Calls `repair` once for each idempotency key, and keeps its reply in a file under `state`."""

    def __init__(self, address: tuple[str, int], key: bytes, state: Path, repair: Callable[[Json], Json]) -> None:
        super().__init__(address, Handler)
        self.key, self.state, self.repair = key, state, repair
        self.running: set[str] = set()
        self.lock = threading.Lock()
        state.mkdir(parents=True, exist_ok=True)

    def signed(self, request_id: str, sent: str, signature: str, body: bytes) -> bool:
        digest = hmac.digest(self.key, f"{request_id}.{sent}.".encode() + body, "sha256")
        if not hmac.compare_digest(b"v1," + base64.b64encode(digest), signature.encode()):
            return False
        return sent.isdecimal() and abs(time.time() - int(sent)) <= TOLERANCE_S

    def once(self, request_id: str, request: Json) -> tuple[int, Json]:
        record = self.state / request_id
        with self.lock:
            if request_id in self.running:
                return 409, {"message": "still working on it"}
            if record.exists():
                return 200, json.loads(record.read_text() or "null") or INTERRUPTED
            record.touch()
            self.running.add(request_id)
        try:
            reply = self.repair(request)
            record.write_text(json.dumps(reply))
            return 200, reply
        finally:
            self.running.discard(request_id)


class Handler(BaseHTTPRequestHandler):
    server: Receiver
    timeout = 10

    def do_POST(self) -> None:
        status, reply = self.answer()
        data = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def answer(self) -> tuple[int, Json]:
        length = self.headers.get("Content-Length", "")
        if not re.fullmatch(r"[0-9]{1,9}", length) or int(length) > REQUEST_LIMIT:
            return 413, {"message": f"send a Content-Length of at most {REQUEST_LIMIT}"}
        body = self.rfile.read(int(length))
        request_id, sent, signature = (self.headers.get(f"Webhook-{h}", "") for h in ("Id", "Timestamp", "Signature"))
        if not self.server.signed(request_id, sent, signature, body):
            return 401, {"message": "wrong signature, or a timestamp that is too far off"}
        if not re.fullmatch(r"[-0-9a-zA-Z]{1,100}", request_id):  # it becomes a file name
            return 400, {"message": "not an idempotency key"}
        return self.server.once(request_id, json.loads(body))

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        self.log_message("%s", code)  # without the path, which may hold a token


def command(argv: Sequence[str], powers_off: bool) -> Callable[[Json], Json]:
    def repair(request: Json) -> Json:
        facts = {
            "NODE_NAME": request["node"]["name"],
            "PROVIDER_ID": request["machine"]["providerID"],
            "EFFECT": request["effect"],
        }
        status = subprocess.run(argv, input=json.dumps(request).encode(), env=os.environ | facts).returncode
        if status:
            return {"failed": True, "message": f"the command ended with status {status}"}
        return {"poweredOff": powers_off}

    return repair


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--port", type=int, default=8090, help="default: %(default)s")
    parser.add_argument("--key-file", type=Path, required=True, help="the same key as in nodemend's settings")
    parser.add_argument("--state", type=Path, required=True, help="a folder in which to remember requests")
    parser.add_argument("--powers-off", action="store_true", help="the command succeeds only once the power is off")
    parser.add_argument("command", nargs="+")
    args = parser.parse_args()
    if not (args.key_file.is_file() and (key := args.key_file.read_bytes().strip())):
        parser.error(f"{args.key_file} holds no key")
    if not shutil.which(args.command[0]):
        parser.error(f"{args.command[0]} is not a program")
    Receiver((args.host, args.port), key, args.state, command(args.command, args.powers_off)).serve_forever()


if __name__ == "__main__":
    main()
