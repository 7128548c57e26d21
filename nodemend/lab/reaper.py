"""A program that clears up after its parent, however the parent ends.

It reads lines such as `+group 123` and `-folder /tmp/x`. The kernel closes the pipe when the parent dies, even by
kill -9, and whatever is listed then is ended or removed. PR_SET_PDEATHSIG would fire when the spawning thread
ends, and reach no grandchild.
"""

import contextlib
import os
import shutil
import signal
import sys
import time


def main() -> None:
    listed: dict[str, set[str]] = {"group": set(), "folder": set()}
    for line in sys.stdin:
        kind, value = line[1:-1].split(" ", 1)
        (listed[kind].add if line[0] == "+" else listed[kind].discard)(value)
    for group in listed["group"]:
        with contextlib.suppress(OSError):
            os.killpg(int(group), signal.SIGKILL)
    time.sleep(0.2 if listed["group"] else 0)  # a dying server may still add a file
    for folder in listed["folder"]:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
