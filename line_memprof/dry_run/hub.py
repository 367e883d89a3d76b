"""How a dry run downloads from hubs. Little is imported until the program uses one."""

from __future__ import annotations

import os
from types import ModuleType

from line_memprof.dry_run import DOWNLOAD_VARIABLE, NETWORK_VARIABLE, caches
from line_memprof.import_hook import when_imported


def install() -> None:
    # Each wrapper goes around the earlier ones. This one is first, so that a hollow file is not taken for a download.
    caches.install()
    if NETWORK_VARIABLE not in os.environ:
        when_imported("huggingface_hub.constants", _use_plain_http)
    if os.environ.get(DOWNLOAD_VARIABLE, "") in ("", "0"):
        when_imported("huggingface_hub.file_download", _leave_weights_out)
        when_imported("safetensors.torch", _load_operators)


def _use_plain_http(constants: ModuleType) -> None:
    """Xet's and hf_transfer's clients are native code, whose downloads the guard cannot tell from uploads."""
    vars(constants).update(HF_HUB_DISABLE_XET=True, HF_HUB_ENABLE_HF_TRANSFER=False)


def _leave_weights_out(module: ModuleType) -> None:
    from line_memprof.dry_run import downloads

    downloads.install(module)


def _load_operators(module: ModuleType) -> None:
    """They are otherwise loaded when CUDA starts, and a program may convert its weights on the CPU before that."""
    if library := os.environ.get("LINE_MEMPROF_SMALL_OPS"):
        import ctypes

        ctypes.CDLL(library)
