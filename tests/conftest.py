"""Each pytest process has one lab, and each test gets it clean."""

from pathlib import Path

import pytest

from nodemend.lab import Lab

UPSTREAM = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared_lab():
    with Lab() as lab:
        yield lab


@pytest.fixture
def lab(shared_lab):
    yield from used(shared_lab)


def used(lab):
    """Yield the lab to a test. Afterwards show the services' logs, refuse any traceback in them, and clean up."""
    yield lab
    logs = [(service.name, service.log()) for service in lab.services]
    stuck = [cluster.chores.errors for cluster in lab.clusters]
    lab.reset()
    for name, log in logs:
        print(f"--- {name}\n{log[-6000:]}")
    print("--- the lab's owners:", stuck)
    assert not [line for _, log in logs for line in log.splitlines() if "Traceback" in line]
