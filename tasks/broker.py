"""From a Redis URL to Celery's settings. No error quotes the URL, as a misplaced password could be in any part."""

import re
import ssl
from collections.abc import Mapping
from typing import Any
from urllib.parse import SplitResult, parse_qsl, urlsplit

from redis.credentials import UsernamePasswordCredentialProvider

from clusters.errors import ClusterError

_SOCKET = "redis+socket://"
_TLS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_SENTINEL = ("master_name", "sentinel_username", "sentinel_password")
_OPTIONS = {"redis": (), "rediss": _TLS, "sentinel": _SENTINEL, "sentinels": (*_SENTINEL, *_TLS)}
# Well within the time that a probe result stays fresh, even if several sentinels are dead.
_SENTINEL_TIMEOUT_S = 2
_MALFORMED = "--redis must be a URL such as redis://HOST:6379/0; percent-encode its password"


def settings(url: str, transport: Mapping[str, Any]) -> dict[str, Any]:
    """redis://, rediss://, or sentinel:// and sentinels:// with ?master_name=, several joined by semicolons."""
    url, transport = url.strip(), dict(transport)  # a Secret made from a file ends in a newline
    if url.startswith(_SOCKET):
        return {"broker_url": url, "broker_transport_options": transport, "broker_use_ssl": False}
    parts = _split(url)
    scheme = parts[0].scheme
    options = {name: value for part in parts for name, value in parse_qsl(part.query.replace("+", "%2B"), True)}
    if options.keys() - _OPTIONS[scheme]:
        raise ClusterError(f"the options of a {scheme}:// URL are: {', '.join(_OPTIONS[scheme]) or 'none'}")
    secure, sentinel = scheme in ("rediss", "sentinels"), scheme.startswith("sentinel")
    tls = _tls(options) if secure else {}
    if sentinel:
        if not options.get("master_name"):
            raise ClusterError("a sentinel URL needs ?master_name=NAME")
        # redis-py prints a sentinel's settings in its errors, so a bare password would reach the logs.
        password = options.get("sentinel_password")
        login = UsernamePasswordCredentialProvider(options.get("sentinel_username"), password) if password else None
        # Left alone, redis-py would try a dead sentinel again, with pauses, before it asks the next.
        way = {"socket_timeout": _SENTINEL_TIMEOUT_S, "retry": None, "ssl": secure, "credential_provider": login}
        transport |= {"master_name": options["master_name"], "sentinel_kwargs": way | tls}
    # kombu takes the login and the database from whichever address it has come to, so each must have them.
    user = _agreed("login", {part.netloc[: part.netloc.rfind("@") + 1] for part in parts})
    database = _agreed("database", {part.path.strip("/") for part in parts})
    kind = "sentinel" if sentinel else "redis"
    addresses = (f"{kind}://{user}{part.netloc.rpartition('@')[2]}/{database or 0}" for part in parts)
    return {"broker_url": ";".join(addresses), "broker_transport_options": transport, "broker_use_ssl": tls or False}


def _split(url: str) -> list[SplitResult]:
    try:
        parts = [urlsplit(part) for part in url.split(";")]
        valid = all(p.hostname and p.port != 0 and re.fullmatch(r"(/[0-9]*)?", p.path) for p in parts)
    except ValueError:
        raise ClusterError(_MALFORMED) from None
    scheme = parts[0].scheme
    alike = all(part.scheme == scheme for part in parts) and (len(parts) == 1 or scheme.startswith("sentinel"))
    if not (valid and alike and scheme in _OPTIONS) or "#" in url:
        raise ClusterError(_MALFORMED)
    return parts


def _agreed(what: str, given: set[str]) -> str:
    if len(given := given - {""}) > 1:
        raise ClusterError(f"the sentinels' addresses differ in their {what}; give it once")
    return given.pop() if given else ""


def _tls(options: Mapping[str, str]) -> dict[str, Any]:
    """Left alone, kombu would check no certificate."""
    files = {name: options[name] for name in _TLS if name in options}
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if "ssl_ca_certs" in files:
            context.load_verify_locations(files["ssl_ca_certs"])
        if files.keys() - {"ssl_ca_certs"}:
            context.load_cert_chain(files.get("ssl_certfile", ""), files.get("ssl_keyfile"), password="")
    except OSError as error:
        raise ClusterError(f"cannot load {', '.join(files)} of the Redis URL: {error.strerror}") from None
    return {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True, **files}
