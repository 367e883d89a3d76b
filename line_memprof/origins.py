"""Tells whose a source file is, from its path."""

from __future__ import annotations

import functools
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
    return "/site-packages/" in path or "/dist-packages/" in path or os.path.dirname(path) == _COMMANDS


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
