"""The programs that the lab runs, fetched from conda-forge on first use and kept in the user's cache."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from nodemend.lab.errors import LabError

CHANNEL = "conda-forge"
DEBIAN = "debian"


class Package(NamedTuple):
    name: str
    series: str


PACKAGES = {
    "kube-apiserver": Package("kubernetes-server", "1.34"),
    "etcd": Package("etcd", "3.4"),
    "redis-server": Package("redis-server", "8"),
    "kubectl": Package("kubernetes-client", "1.34"),
    "helm": Package("kubernetes-helm", "4"),
    "promtool": Package("prometheus", DEBIAN),  # conda-forge's build lacks it
}
SERVERS = ("kube-apiserver", "etcd", "redis-server")


def cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "nodemend"


def find(program: str) -> Path:
    """Where the program is, after fetching its package if need be."""
    if program not in PACKAGES:
        raise LabError(f"cannot fetch {program}; the choices are {', '.join(PACKAGES)}")
    package = PACKAGES[program]
    if package.series == DEBIAN and (installed := shutil.which(program)):
        return Path(installed)
    prefix = cache() / "-".join(package)
    path, complete = prefix / "bin" / program, prefix / ".complete"
    if complete.exists() and path.exists():
        return path
    try:
        cache().mkdir(parents=True, exist_ok=True)
        with (cache() / f"{package.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (complete.exists() and path.exists()):
                # Packages have their prefix written into them, so they cannot be built aside and renamed.
                shutil.rmtree(prefix, ignore_errors=True)
                _unpack(package, program, prefix) if package.series == DEBIAN else _install(package, prefix)
                if not path.exists():
                    raise LabError(f"package {package.name} has no {program}")
                complete.touch()
    except OSError as error:
        raise LabError(f"cannot keep {program} in {cache()}: {error}; set XDG_CACHE_HOME to another folder") from error
    return path


def _install(package: Package, prefix: Path) -> None:
    from nodemend.lab.download import install

    try:
        install(CHANNEL, f"{package.name} {package.series}.*", prefix, cache() / "downloads")
    except Exception as error:  # rattler's errors share no other base
        cause = " ".join(str(error).split())
        raise LabError(f"cannot fetch {package.name} from {CHANNEL}: {cause}; check the network and retry") from error


def _unpack(package: Package, program: str, prefix: Path) -> None:
    """Without installing it, which would need root and start its server."""
    prefix.mkdir()
    try:
        # Newer releases give the program a package of its own.
        split = subprocess.run(["apt-get", "download", program], cwd=prefix, capture_output=True)
        if split.returncode:
            subprocess.run(["apt-get", "download", package.name], cwd=prefix, capture_output=True, check=True)
        for archive in prefix.glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", archive, prefix], capture_output=True, check=True)
            archive.unlink()
    except (OSError, subprocess.CalledProcessError) as error:
        raise LabError(f"cannot fetch {program} with apt-get; run `apt-get update`, or put it on the PATH") from error
    (prefix / "bin").symlink_to("usr/bin")
