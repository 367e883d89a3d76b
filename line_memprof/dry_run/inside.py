"""What a dry run changes inside each of its Python processes."""

from __future__ import annotations

import atexit
import sys
import time
from types import ModuleType

from line_memprof.dry_run import ddp, hub, peers
from line_memprof.import_hook import when_imported


def install() -> None:
    atexit.register(_let_autograd_finish)
    when_imported("torch", _listen)
    ddp.install()
    hub.install()
    peers.install()


def _listen(torch: ModuleType) -> None:
    from line_memprof.dry_run import doubts

    doubts.listen(torch)


def _let_autograd_finish() -> None:
    # Autograd's thread needs the GIL to drop its last graph, and torch aborts if Python has begun to exit by then.
    # With no kernels to wait for, a program can get from backward() to its exit that quickly.
    if "torch" in sys.modules:
        time.sleep(0.05)
