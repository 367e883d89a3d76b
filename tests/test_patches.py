"""The list of patches is true, and the manual agrees with it."""

import functools
import importlib
import importlib.util
import re
import sys
import types

import pytest
from support import ROOT

from line_memprof import internals, patches
from line_memprof.tracing import known_code
from line_memprof.tracing._tracer import Role

GROUPS = [
    value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    for value in vars(patches).values()
]
PATCHES = [patch for group in GROUPS for patch in group if isinstance(patch, patches.Patch)]
NAMED_IN_THE_MANUAL = set(re.findall(r"`([^`]+)`", (ROOT / "docs/patches.md").read_text()))


def test_the_manual_names_every_one():
    for patch in PATCHES:
        for attribute in patch.attributes.split():
            assert {attribute, f"{patch.module}.{attribute}"} & NAMED_IN_THE_MANUAL, patch
    assert {alteration.what for alteration in patches.ALTERATIONS} <= NAMED_IN_THE_MANUAL


@pytest.mark.parametrize("alteration", patches.ALTERATIONS, ids=lambda alteration: alteration.what)
def test_an_alteration_is_where_the_list_says(alteration):
    assert re.split(r"[.:]", alteration.what)[-1].lower().strip("_") in (ROOT / alteration.made_in).read_text().lower()


@pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: patch.attributes.split()[0])
def test_the_installed_release_has_what_is_patched(patch):
    if not importlib.util.find_spec(patch.module.partition(".")[0]) or "_warmup_" in patch.attributes:
        pytest.skip("it is not installed, or only newer releases need this patch")
    module = importlib.import_module(patch.module)
    paths = [attribute.split(".") for attribute in patch.attributes.split()]
    assert any(functools.reduce(lambda scope, name: getattr(scope, name, None), path, module) for path in paths)


def test_what_a_library_no_longer_has_gets_a_warning(monkeypatch):
    monkeypatch.setattr(internals, "_lost", {})
    monkeypatch.setitem(sys.modules, "library", module := types.ModuleType("library"))
    patches.Patch("library", "patched", "it matters").wrap(print)
    known_code._assign_known(Role.NOTES_CALL, "Known.method", ["known"], module)
    first, second = internals.warnings()
    assert "library.patched" in first and "library.Known.method" in second
