"""Calls to a provider's webhook, signed as the Standard Webhooks specification lays out."""

import base64
import hmac
import http.client
import socket
import ssl
import threading
import time
from contextlib import closing, suppress
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, StrictBool, ValidationError
from pydantic_core import to_json

from clusters.errors import Busy, ClusterError, Unreachable
from machines.values import Json

REPLY_LIMIT = 64 * 1024


class Reply(BaseModel):
    failed: StrictBool = False
    powered_off: StrictBool = Field(False, alias="poweredOff")
    message: str = ""


def call(url: str, key: bytes, idempotency_key: str, payload: Json, timeout: float) -> Reply:
    """Unreachable means that the provider may have acted; any other ClusterError, that it has not."""
    body, sent = to_json(payload), str(int(time.time()))
    signature = base64.b64encode(hmac.digest(key, f"{idempotency_key}.{sent}.".encode() + body, "sha256")).decode()
    headers = {
        "Content-Type": "application/json",
        "Idempotency-Key": idempotency_key,
        "Webhook-Id": idempotency_key,
        "Webhook-Timestamp": sent,
        "Webhook-Signature": f"v1,{signature}",
    }
    status, data = _post(url, body, headers, timeout)
    if status == 409:
        raise Busy("it answered HTTP 409, so it is still at work")
    if status >= 500 or status == 408:
        raise Unreachable(f"it answered HTTP {status}")
    if status >= 300:
        raise ClusterError(f"it answered HTTP {status}" + ("; redirects are not followed" if status < 400 else ""))
    if len(data) > REPLY_LIMIT:
        raise Unreachable(f"its reply is longer than {REPLY_LIMIT} bytes")
    try:
        return Reply.model_validate_json(data.strip() or b"{}")
    except ValidationError:
        raise Unreachable("its reply is not the JSON object that the protocol describes") from None


def _post(url: str, body: bytes, headers: dict[str, str], timeout: float) -> tuple[int, bytes]:
    # No message here repeats the URL, which may hold a token.
    parts, began = urlsplit(url), time.monotonic()
    connection_type = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    with closing(connection_type(parts.netloc, timeout=timeout)) as connection:
        try:
            connection.connect()
        except ssl.SSLError as error:  # its text names the host
            raise ClusterError(f"cannot connect: TLS failed with {error.reason}") from None
        except OSError as error:
            raise ClusterError(f"cannot connect: {error.strerror or 'timed out'}") from None
        # A socket's timeout is per read, so it would let a slow reply go on for ever.
        deadline = threading.Timer(began + timeout - time.monotonic(), _cut, [connection.sock])
        deadline.start()
        try:
            connection.request("POST", (parts.path or "/") + (f"?{parts.query}" if parts.query else ""), body, headers)
            reply = connection.getresponse()
            data = reply.read(REPLY_LIMIT + 1)
            if time.monotonic() - began >= timeout or (reply.length and len(data) <= REPLY_LIMIT):
                raise TimeoutError
        except (OSError, http.client.HTTPException):
            late = f" within {timeout:g}s" if time.monotonic() - began >= timeout else ""
            raise Unreachable(f"it gave no complete HTTP answer{late}") from None
        finally:
            deadline.cancel()
    return reply.status, data


def _cut(sock: socket.socket) -> None:
    with suppress(OSError):
        socket.socket.shutdown(sock, socket.SHUT_RDWR)  # below TLS, whose state the reading thread is using
