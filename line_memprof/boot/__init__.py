"""Gets line_memprof into child processes, through the `sitecustomize` in this folder."""

from __future__ import annotations

import os

from line_memprof.inheritance import RUN_VARIABLE


def start() -> None:
    from line_memprof import dry_run

    if dry_run.is_active():
        from line_memprof.dry_run import inside

        inside.install()
    if RUN_VARIABLE in os.environ:
        from line_memprof.session.decorator import profile
        from line_memprof.session.session import Session

        Session.from_environment(profile)
