"""Gets line_memprof into child processes, through the `sitecustomize` in this folder."""

from __future__ import annotations

import os
from collections.abc import MutableMapping

RUN_VARIABLE = "LINE_MEMPROF_RUN"


def reach_children(environment: MutableMapping[str, str]) -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    others = environment.get("PYTHONPATH")
    if not others or here not in others.split(os.pathsep):
        environment["PYTHONPATH"] = f"{here}{os.pathsep}{others}" if others else here


def start() -> None:
    from line_memprof import dry_run

    if dry_run.is_active():
        from line_memprof.dry_run import inside

        inside.install()
    if RUN_VARIABLE in os.environ:
        from line_memprof.session.session import Session

        Session.from_environment()
