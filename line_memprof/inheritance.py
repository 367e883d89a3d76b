"""How a profiled program's child processes come to be profiled too."""

from __future__ import annotations

import os
from collections.abc import MutableMapping

RUN_VARIABLE = "LINE_MEMPROF_RUN"
RECORD_VARIABLE = "LINE_MEMPROF_RECORD"


def reach_children(environment: MutableMapping[str, str]) -> None:
    """Every Python that is started with this environment runs boot/sitecustomize.py."""
    boot = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")
    others = environment.get("PYTHONPATH")
    if not others or others.partition(os.pathsep)[0] != boot:
        environment["PYTHONPATH"] = f"{boot}{os.pathsep}{others}" if others else boot
