"""Puts the out-of-memory report after the error's traceback, wherever and whenever that is printed."""

from __future__ import annotations

import io
import sys
from types import TracebackType

from line_memprof.api.results import Profile
from line_memprof.reports import explanations, text, verdict
from line_memprof.terminal import Terminal

_HEADING = "\nline_memprof: "
_MOST_FINDINGS = 3


def attach_report(error: BaseException, profile: Profile) -> None:
    if any(note.startswith(_HEADING) for note in getattr(error, "__notes__", ())):
        return  # from a nested profiler
    terminal = Terminal(report := io.StringIO())
    explanations.write_out_of_memory(profile, terminal)
    for name in {error["device"] for error in profile.document["ooms"] if error["fatal"]}:
        terminal.lines([f"{name}: ", note] for note in explanations.device_notes(profile, name, of_peak=False))
    explanations.write_findings(profile.document["findings"], terminal, _MOST_FINDINGS)
    if profile.document["dry_run"]:
        terminal.line(text.DRY_RUN_NOTICE)
    verdict.write(profile, terminal)
    vars(error).setdefault("__notes__", []).append(_HEADING + report.getvalue().rstrip())
    if sys.version_info < (3, 11) and not isinstance(sys.excepthook, _NotePrinter):
        sys.excepthook = _NotePrinter()


class _NotePrinter:
    """Python 3.10 does not print an exception's notes."""

    def __init__(self) -> None:
        self._hook = sys.excepthook

    def __call__(self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        self._hook(kind, error, traceback)
        for note in getattr(error, "__notes__", ()):
            if note.startswith(_HEADING):
                print(note, file=sys.stderr)
