"""Hides tokens and passwords, since people attach profiles to bug reports. `Profile` does it once, for every report."""

from __future__ import annotations

from typing import Any

from line_memprof.data.schema import CONFIG_SUFFIXES, Document
from line_memprof.data.secrets.hiding import HIDDEN, Hider

__all__ = ["HIDDEN", "Hider", "hide_in"]

_QUOTES = ("source", "edit_source")  # the keys under which a profile repeats one line of source


def hide_in(document: Document) -> None:
    run = document.get("run")
    hider = Hider(run["command"] if run else ())
    if run:
        run["command"] = hider.in_command(run["command"])
    document["warnings"] = [hider.in_text(warning) for warning in document["warnings"]]

    changed: dict[str, str] = {}

    def hidden(lines: list[str]) -> list[str]:
        new_lines = hider.in_source(lines)
        if new_lines is not lines:
            changed.update((old.strip(), new.strip()) for old, new in zip(lines, new_lines, strict=True) if old != new)
        return new_lines

    for function in document["functions"]:
        function["source"] = hidden(function["source"])
    if "other_files" in document:
        document["other_files"] = {
            file: hider.in_config(lines) if file.endswith(CONFIG_SUFFIXES) else hidden(lines)
            for file, lines in document["other_files"].items()
        }
    if changed:
        _requote(document, changed)


def _requote(part: Any, changed: dict[str, str]) -> None:
    """Gives each quoted line, wherever it is in the profile, its new text."""
    for key, value in part.items() if isinstance(part, dict) else enumerate(part):
        if isinstance(value, dict | list):
            _requote(value, changed)
        elif key in _QUOTES:
            part[key] = changed.get(value, value)
        elif key == "message":
            for old, new in changed.items():
                part[key] = part[key].replace(old, new)
