"""Sampling what must not grow."""

import re
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import redis

from tests.soak.observer import NO_ANSWER


def metrics(url):
    """Empty if the service does not answer. It outwaits any stall."""
    with suppress(*NO_ANSWER), build_opener(ProxyHandler({})).open(f"{url}/metrics", timeout=60) as reply:
        return reply.read().decode()
    return ""


def of_process(name, pid, url):
    """A watcher that leads holds more than one that stands by, so each role is a series of its own."""
    figures = {}
    with suppress(OSError, TypeError):  # it has ended, which is reported elsewhere
        status = Path(f"/proc/{pid}/status").read_text()
        figures = {
            "MB": int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024,
            "threads": int(re.search(r"Threads:\s*(\d+)", status)[1]),
            "sockets": sum(fd.is_socket() for fd in Path(f"/proc/{pid}/fd").iterdir()),
        }
    if not (said := metrics(url)):
        return {}
    if name.startswith("watcher"):
        name += ", leading" if "\nnodemend_leader 1" in said else ", standby"
    return {(name, what): figure for what, figure in figures.items()}


def of_redis(url):
    with suppress(redis.RedisError), redis.Redis.from_url(url, socket_timeout=2) as client:
        fields = sum(client.hlen(key) for key in client.scan_iter(_type="hash"))
        return {("Redis", "keys"): client.dbsize(), ("Redis", "hash fields"): fields}
    return {}
