"""Installs one conda package with its dependencies, under a progress bar."""

import asyncio
from pathlib import Path

import rattler
from rattler.install.installer import InstallerReporter
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress


class _Bar(InstallerReporter):
    def __init__(self, progress: Progress, title: str) -> None:
        self._progress, self.task = progress, progress.add_task(title, total=None)
        self._received: list[int] = []

    def on_download_start(self, cache_entry: int) -> int:
        self._received.append(0)
        return len(self._received) - 1

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._received[download_idx] = progress
        self._progress.update(self.task, completed=sum(self._received))


def install(channel: str, spec: str, prefix: Path, downloads: Path) -> None:
    async def fetch(progress: Progress) -> None:
        bar = _Bar(progress, f"Fetching {spec} from {channel}")  # type: ignore[abstract]  # the rest are no-ops
        gateway = rattler.Gateway(cache_dir=downloads / "index")
        records = await rattler.solve([channel], [spec], gateway, virtual_packages=rattler.VirtualPackage.detect())
        size = sum(record.size or 0 for record in records)
        progress.update(bar.task, total=size)
        await rattler.install(records, prefix, downloads / "packages", show_progress=False, reporter=bar)
        progress.update(bar.task, completed=size)

    with Progress("{task.description}", BarColumn(), DownloadColumn(), console=Console(stderr=True)) as progress:
        asyncio.run(fetch(progress))
