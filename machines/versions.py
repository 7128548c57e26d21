"""Kubernetes versions."""

import re


def minor(version: str) -> int | None:
    found = re.match(r"v?1\.(\d{1,9})", version)
    return int(found[1]) if found else None


def before(version: str, other_minor: int) -> bool:
    """Whether the version is known to be older than 1.`other_minor`."""
    own = minor(version)
    return own is not None and own < other_minor
