"""The process's host memory."""

from __future__ import annotations

import contextlib
import re
import resource
from pathlib import Path


def peak_rss() -> int:
    # getrusage starts a child at its parent's peak, so it is only for sandboxes whose /proc lacks the figure.
    with contextlib.suppress(OSError):
        if found := re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes()):
            return int(found[1]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
