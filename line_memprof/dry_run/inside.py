"""What a dry run changes inside each of its Python processes."""

from __future__ import annotations

import atexit
import os
import sys
import time
from types import ModuleType
from typing import NoReturn

from line_memprof import patches, real_files
from line_memprof.dry_run import (
    NETWORK_VARIABLE,
    bytecode,
    ddp,
    engines,
    hub,
    hub_pushes,
    network,
    peers,
    preloading,
    trackers,
)
from line_memprof.import_hook import when_imported


def install() -> None:
    atexit.register(_let_autograd_finish)
    when_imported("torch", _listen)
    when_imported("cuda.bindings.cyruntime", _redirect_bindings)
    ddp.install()
    peers.install()
    engines.install()
    if real_files.scratch_folder is None:  # code of our own, on the pretend GPU alone
        return
    bytecode.install()
    if preloading.LIST_VARIABLE in os.environ:
        preloading.note_imports()
    hub.install()
    patches.JUPYTER_SERVER.wrap(_refuse_jupyter)
    if NETWORK_VARIABLE not in os.environ:
        network.install()
        hub_pushes.install()
        trackers.install()


def _listen(torch: ModuleType) -> None:
    from line_memprof.dry_run import doubts

    doubts.listen(torch)


def _redirect_bindings(module: ModuleType) -> None:
    """cuda-python has a private copy of the CUDA runtime. Its modules reach that through this table of C functions."""
    import ctypes

    set_pointer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
        ("PyCapsule_SetPointer", ctypes.pythonapi)
    )
    stand_in = ctypes.CDLL("libcuda.so.1")
    for name, capsule in getattr(module, "__pyx_capi__", {}).items():
        if function := getattr(stand_in, name, None):
            set_pointer(capsule, function)


def _refuse_jupyter(*_: object, **__: object) -> NoReturn:
    raise SystemExit(
        "line_memprof: Jupyter's server cannot run inside a dry run, which would hold back what you save. "
        "Start it with `memprof --dry-run -l -m jupyterlab`: then only its kernels are dry runs."
    )


def _let_autograd_finish() -> None:
    # Autograd's thread needs the GIL to drop its last graph, and torch aborts if Python has begun to exit by then.
    # With no kernels to wait for, a program can get from backward() to its exit that quickly.
    if "torch" in sys.modules:
        time.sleep(0.05)
