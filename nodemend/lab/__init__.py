"""Real Kubernetes API servers, etcd and Redis on loopback, with stand-ins for kubelets and the Machines' owners.

Names load on first use, so that the command line can import `commands` and `binaries` for next to nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nodemend.lab.cluster import Cluster
    from nodemend.lab.environment import Lab
    from nodemend.lab.errors import LabError
    from nodemend.lab.waiting import wait_for

__all__ = ["Cluster", "Lab", "LabError", "wait_for"]
_MODULES = {"Cluster": "cluster", "Lab": "environment", "LabError": "errors", "wait_for": "waiting"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
