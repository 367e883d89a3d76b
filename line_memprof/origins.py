"""Tells whose a source file is, from where it lies."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import re
import sys

_STANDARD_LIBRARY = os.path.dirname(os.path.realpath(os.__file__)) + os.sep
_COMMANDS = os.path.realpath(os.path.dirname(sys.executable or os.sep))  # where pip puts scripts such as torchrun
_OURS = os.path.dirname(os.path.realpath(__file__)) + os.sep
# Inductor names each file by a hash, in a folder named by two of its letters, wherever its cache is.
_GENERATED = re.compile(r"/([a-z2-7]{2})/[a-z]\1[a-z2-7]{49}[^/]*\.py$")


def is_placeholder(filename: str) -> bool:
    """Like `<string>` or `<frozen os>`."""
    return filename.startswith("<")


def is_installed(path: str) -> bool:
    folder = os.path.dirname(path)
    if "/site-packages/" in path or "/dist-packages/" in path or folder == _COMMANDS:
        return True
    return os.path.isabs(path) and path in _installed_at_or_above(folder)


@functools.cache
def _installed_at_or_above(folder: str) -> frozenset[str]:
    """`pip install --target` puts packages in any folder, even beside the user's own files, and lists theirs there."""
    parent = os.path.dirname(folder)
    found = _installed_at_or_above(parent) if parent != folder else frozenset()
    for record in glob.glob(os.path.join(glob.escape(folder), "*.dist-info", "RECORD")):
        with contextlib.suppress(OSError), open(record, encoding="utf-8", errors="replace") as lines:
            names = (line.partition(",")[0] for line in lines)
            found |= {os.path.join(folder, name) for name in names if name.endswith(".py")}
    return found


def is_ours(real_path: str) -> bool:
    return real_path.startswith(_OURS)


def is_standard(real_path: str) -> bool:
    return real_path.startswith(_STANDARD_LIBRARY) and not is_installed(real_path)


def is_generated(path: str) -> bool:
    return bool(_GENERATED.search(path))


@functools.cache
def _site_of(package_file: str) -> str:
    return os.path.dirname(os.path.dirname(os.path.realpath(package_file)))


def is_torch(real_path: str) -> bool:
    """Torch's packages, and the files that its compiler generates."""
    if is_generated(real_path):
        return True
    location = getattr(sys.modules.get("torch"), "__file__", None)
    if location is None:
        return False
    site = _site_of(location)
    return real_path.startswith((f"{site}/torch/", f"{site}/torchgen/", f"{site}/functorch/"))


def is_library(path: str) -> bool:
    return is_installed(path) or is_standard(path) or is_torch(path)


def is_users(filename: str) -> bool:
    """A file of the program's own, given its name as a code object has it."""
    path = os.path.realpath(filename)
    return not (is_placeholder(filename) or is_ours(path) or is_library(path))
