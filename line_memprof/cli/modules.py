"""Finds modules without running them, since the program has to be the first to import torch."""

from __future__ import annotations

import importlib.util
import pkgutil
from importlib.machinery import ModuleSpec


def find_module(name: str) -> ModuleSpec | None:
    parent, _, last = name.rpartition(".")
    if not last or name == "__main__":
        return None
    if not parent:
        try:
            return importlib.util.find_spec(name)
        except ValueError:  # imported already, with no spec
            return None
    package = find_module(parent)
    for folder in (package and package.submodule_search_locations) or ():
        finder = pkgutil.get_importer(folder)
        if finder and (spec := finder.find_spec(name)):
            return spec
    return None


def module_names(package: ModuleSpec | None) -> list[str]:
    """The modules in a package, or at the top level."""
    folders = list(package.submodule_search_locations or ()) if package else None
    return [module.name for module in pkgutil.iter_modules(folders)]
