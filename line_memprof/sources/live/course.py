"""The course of a profiled run: when it began and stopped, and how it ended."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from datetime import datetime, timezone

from line_memprof import origins
from line_memprof.data import places
from line_memprof.data.blocks import Operand
from line_memprof.data.schema import CONFIG_SUFFIXES, Coverage, Footprint, IdleCard, Run, Serving, Work
from line_memprof.dry_run import scratch
from line_memprof.sources.live import devices, files, host, remains
from line_memprof.sources.live.configs import ConfigLog
from line_memprof.tracing import _tracer
from line_memprof.version import __version__


class Course:
    def __init__(self, tracer: _tracer.Tracer) -> None:
        self.id = os.urandom(8).hex()
        self.command = list(getattr(sys, "argv", ()))
        self.has_whole_command = False  # `sys.argv` lacks what follows -m or -c
        self.configs = ConfigLog(map(str, self.command))
        self.notices: list[str] = []
        self.fatal_failure: int | None = None  # its number in the ledger; 0 if it left no event
        # A session sets these.
        self.first_failure: float | None = None  # the time at which memory first ran out
        self.is_whole_program = self.is_one_of_several = self.will_run_again = False
        self.coverage: Callable[[], Coverage | None] = lambda: None
        self.work: Callable[[], Work | None] = lambda: None
        self.serving: Callable[[], Serving | None] = lambda: None
        self.variables_at_failure: list[Operand] = []
        self._tracer = tracer
        self._ending = "exit"
        self._started = self._stopped = time.time()
        self._monotonic_start = time.monotonic()
        self.interval: float | None = None
        # These are kept while off, so that a profile does not change.
        self._footprints: dict[int, Footprint] = {}
        self._idle_cards: dict[str, IdleCard] | None = None
        self._peak_rss: int | None = None

    def follow_configs(self) -> None:
        """For the rest of the process's life."""
        _tracer.listen_for_opening(self._tracer, CONFIG_SUFFIXES, lambda name: self.configs.saw_opened(name))

    def note_start(self) -> None:
        self.fatal_failure, self._ending, self._footprints = None, "exit", {}
        self._idle_cards = self._peak_rss = None

    def note_stop(self) -> None:
        self._stopped = time.time()

    def note_signal(self) -> None:
        if self.fatal_failure is None:
            self._ending = "signal"

    def note_refusal(self) -> None:
        """An engine has found too little memory to start, though no request has failed."""
        self._ending = "out_of_memory"

    def note_last_step(self) -> None:
        self._ending = "steps"

    def note_error(self, error: BaseException | None) -> bool:
        """For the error that ended the profiled code. True if memory ran out: then the latest failure is fatal."""
        if isinstance(error, SystemExit) and not error.code:
            return False
        if ran_out := is_out_of_memory(error) or (_found_no_engine(error) and _tracer.confirm_failure()):
            self.fatal_failure, self._ending = self._tracer.failure_count(), "out_of_memory"
            if error is not None and error.__traceback__:
                self.variables_at_failure = remains.tensors_at(error)
        elif isinstance(error, Exception | SystemExit | KeyboardInterrupt) and self._ending == "exit":
            self._ending = "signal" if isinstance(error, KeyboardInterrupt) else "exception"
        return ran_out

    def footprint(self, device: int, *, may_ask: bool) -> Footprint | None:
        if self._tracer.is_on:
            return devices.footprint(device) if may_ask else None
        if may_ask and device not in self._footprints and (found := devices.footprint(device)):
            self._footprints[device] = found
        return self._footprints.get(device)

    def peak_rss(self) -> int:
        if self._tracer.is_on:
            return host.peak_rss()
        self._peak_rss = self._peak_rss or host.peak_rss()
        return self._peak_rss

    def seconds_at(self, monotonic: float) -> float:
        return round(max(monotonic - self._monotonic_start, 0), 3)

    def _find_idle_cards(self, used_devices: list[int], may_ask: bool) -> dict[str, IdleCard]:
        if self._tracer.is_on:
            return devices.idle_cards(used_devices) if may_ask else {}
        if may_ask and self._idle_cards is None:
            self._idle_cards = devices.idle_cards(used_devices)
        return self._idle_cards or {}

    def describe(self, used_devices: list[int], *, may_ask: bool) -> Run:
        torch, is_on = getattr(sys.modules.get("torch"), "version", None), self._tracer.is_on
        run: Run = {
            "id": self.id,
            "pid": os.getpid(),
            **({"first_failure": _in_iso_form(self.first_failure)} if self.first_failure else {}),  # type: ignore[typeddict-item]
            "hostname": os.uname().nodename,
            "command": list(map(str, self.command)),
            "is_program": self._is_program(),
            "is_notebook": files.notebook_shell() is not None,
            "folder": places.base_folder(),
            "world_size": int(size) if (size := os.environ.get("WORLD_SIZE", "")).isdecimal() else 1,
            "started": _in_iso_form(self._started),
            "seconds": round((time.time() if is_on else self._stopped) - self._started, 3),
            "ending": "running" if is_on and self._ending == "exit" else self._ending,
            "versions": {
                "line_memprof": __version__,
                "python": sys.version.partition(" ")[0],
                "torch": getattr(torch, "__version__", None),
                "cuda": getattr(torch, "cuda", None),
            },
            "cards": {f"cuda:{device}": card for device in used_devices if (card := devices.card(device))},
        }
        if run["world_size"] > 1 and (rank := os.environ.get("RANK", "")).isdecimal():
            run["rank"] = int(rank)
        if idle_cards := self._find_idle_cards(used_devices, may_ask):
            run["idle_cards"] = idle_cards
        if self.is_whole_program and (refused := scratch.refused_addresses()):
            run["refused"] = refused
        if self.interval:
            run["interval"] = self.interval
        return run

    def _is_program(self) -> bool:
        first = self.command[0] if self.command else ""
        if first in ("-m", "-c"):
            return self.has_whole_command
        is_script = os.path.isfile(os.path.join(places.base_folder(), first))
        return is_script and (self.is_whole_program or not origins.is_library(first))


def _in_iso_form(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="milliseconds")


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether torch's error is this one, or led to it."""
    kind = getattr(sys.modules.get("torch"), "OutOfMemoryError", ())
    for _ in range(100):  # a chain can loop
        if error is None or isinstance(error, kind):
            break
        error = error.__cause__ or error.__context__
    return isinstance(error, kind)


def _found_no_engine(error: BaseException | None) -> bool:
    """How torch says that cuDNN has no algorithm for a convolution, which it also says if no workspace fits."""
    return type(error) is RuntimeError and "unable to find an engine" in str(error)
