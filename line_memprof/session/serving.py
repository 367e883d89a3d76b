"""A serving engine in a profiled process: its figures, and how a dry run of one comes to an end."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from line_memprof import patches
from line_memprof.data.schema import Footprint, Refusal, Serving
from line_memprof.engines import vllm
from line_memprof.errors import MemprofError
from line_memprof.sources.live import devices

if TYPE_CHECKING:
    from line_memprof.session.session import Session


class EngineWatch:
    current: EngineWatch  # the one that the core's messages to this process's worker reach

    def __init__(self, session: Session) -> None:
        EngineWatch.current = self
        self.serving: Serving | None = None
        self.is_front_end = False
        self._session = session
        vllm.watch_workers(self)
        if session.settings.is_dry_run:
            patches.VLLM_CONFIG.wrap(self._configure)
            patches.VLLM_SIZING.wrap(_pass_on_refusal)
            patches.VLLM_CORE.wrap(_start_and_rehearse)
            patches.VLLM_SERVER.wrap(self._start_and_stop)
            patches.VLLM_SUPERVISOR.wrap(self._supervise)
        if session.settings.abridges:
            vllm.shorten_generation()

    def footprint(self, device: int) -> Footprint | None:
        return devices.footprint(device)

    def note_failure(self, error: BaseException | None, refusal: Refusal | None) -> None:
        """An engine kills its workers next, so this saves at once."""
        if self.serving and refusal:
            self.serving["refusal"] = refusal
        if self.serving and self.serving["has_own_process"]:
            if refusal:
                self._session.profiler.course.note_refusal()
            self._session.note_ending(error)
            self._session.finish()

    def note_weights(self) -> None:
        """Only on a card with no limit can they be too large. Going on would take minutes, and show nothing more."""
        assert self.serving
        footprint = self.footprint(int(self.serving["device"].removeprefix("cuda:")))
        if footprint and (self.serving["weights"] or 0) > footprint["capacity"]:
            self.note_failure(None, {"message": "", "room": None, "needed": None, "longest_length": None})
            raise MemprofError("The weights alone are larger than the card.")

    def note_ready(self, *, was_rehearsed: bool) -> None:
        if self.serving:
            self.serving["was_rehearsed"] = was_rehearsed
            if self.serving["has_own_process"]:
                self._session.save_now()

    def note_shutdown(self) -> None:
        """The worker is about to give everything back."""
        self._session.finish()

    def _configure(self, configure: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.is_front_end = True
        return configure(*args, **kwargs)

    def _start_and_stop(self, start: Callable[..., None], server: Any, *args: Any, **kwargs: Any) -> None:
        """A server never exits. So a dry run ends it once it is ready, unless another part of the job may use it."""
        start(server, *args, **kwargs)
        if self._is_whole_job():
            server.shutdown()
            self._session.stop_server()

    def _supervise(self, wait: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        """With several front ends, the first process waits for them, and then ends everything."""
        if not self._is_whole_job():
            wait(*args, **kwargs)

    def _is_whole_job(self) -> bool:
        return not self._session.is_child or _is_in_shells_foreground()


def _start_and_rehearse(start: Callable[..., None], core: Any, *args: Any, **kwargs: Any) -> None:
    start(core, *args, **kwargs)
    core.collective_rpc(_note_ready, args=(vllm.rehearse(core),))


def _note_ready(_: object, was_rehearsed: bool) -> None:
    EngineWatch.current.note_ready(was_rehearsed=was_rehearsed)


def _pass_on_refusal(size_cache: Callable[..., Any], core: Any, *args: Any, **kwargs: Any) -> Any:
    """The core may have no GPU, and so no profile."""
    try:
        return size_cache(core, *args, **kwargs)
    except ValueError as error:
        if refusal := vllm.refusal_in(error):
            core.collective_rpc(_note_refusal, args=(refusal,))
        raise


def _note_refusal(_: object, refusal: Refusal) -> None:
    EngineWatch.current.note_failure(None, refusal)


def _is_in_shells_foreground() -> bool:
    """A script's shell has its background jobs ignore Ctrl-C."""
    import psutil

    parent = psutil.Process(os.getppid())
    return os.path.basename(parent.exe()).endswith("sh") and not _BEGAN_IGNORING_INTERRUPTS


_BEGAN_IGNORING_INTERRUPTS = signal.getsignal(signal.SIGINT) is signal.SIG_IGN
