"""The profiler of a whole process."""

from __future__ import annotations

import _thread
import atexit
import builtins
import contextlib
import dataclasses
import functools
import gc
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, ClassVar

from line_memprof import dry_run, origins
from line_memprof.api.profiler import LineProfiler
from line_memprof.api.results import Profile
from line_memprof.data import places
from line_memprof.data.file import save
from line_memprof.data.schema import Coverage
from line_memprof.dry_run import mishaps
from line_memprof.dry_run.work import WorkMeter
from line_memprof.errors import MemprofError, did_you_mean, say
from line_memprof.import_hook import when_imported
from line_memprof.inheritance import RUN_VARIABLE
from line_memprof.real_files import make_real
from line_memprof.session import outputs, ranks, steps
from line_memprof.session.closing import print_closing_report
from line_memprof.session.endings import Endings
from line_memprof.session.interim import InterimSaves, giving_way
from line_memprof.session.serving import EngineWatch
from line_memprof.session.settings import LateTarget, Settings, default_output
from line_memprof.sources.live import devices
from line_memprof.sources.live.call_sites import programs_frames
from line_memprof.sources.live.recording import Effort
from line_memprof.tracing.connection import connection

_new_lock = _thread.RLock  # gevent replaces that of `threading`
_BRIEF = Effort(searches_heap=False, asks_driver=False, most_owners=1000)


class Session:
    current: ClassVar[Session | None] = None

    def __init__(self, settings: Settings, marker: Callable[[Any], Any], *, is_child: bool = False) -> None:
        """`marker` is the `profile` decorator, which the program may find as a builtin or through line_profiler's."""
        if Session.current:  # `memprof` inside a profiled job takes over from the inherited session
            Session.current._stop()
        Session.current = self
        places.keep_current_folder()
        self.settings = settings
        self.profiler = LineProfiler(explain=settings.explain or settings.is_dry_run)
        self.profiler.watchlist.may_be_empty = True
        self.has_unknown_target = False
        self.is_child = is_child
        self.profiler.course.id = settings.run_id
        self.profiler.course.is_whole_program = True
        self.profiler.course.will_run_again = settings.runs_again or settings.is_trial
        self.profiler.course.interval = settings.interval
        self.profiler.course.follow_configs()
        self._rank = ranks.launcher_rank(settings.parents_launch)
        self._saved_to: str | None = None
        self._stopped = self._awaits_children = False
        self._report: Callable[[], None] | None = None  # the closing one, while it waits for children
        self._lock = _new_lock()
        self._endings = Endings(self._finish_abruptly, self.note_ending)
        self._interim = InterimSaves(self._save_while_running)
        self._engines = EngineWatch(self)

        self._reach_children()
        if settings.builtin:
            builtins.profile = marker  # type: ignore[attr-defined]
        for region in settings.regions:
            self.profiler.watchlist.add_region(region)
        for target in settings.late_targets:
            self.profiler.watchlist.targets.setdefault(target.label, set())
            when_imported(target.module, functools.partial(self._resolve, target))
        when_imported("line_profiler", functools.partial(_follow_line_profilers_marks, marker))
        if settings.steps:
            steps.StepLimit(settings.steps, functools.partial(self._stop_after_steps, settings.steps))
        elif settings.abridges:
            from line_memprof.abridging import hooks

            self.profiler.course.coverage = hooks.install(self.profiler.watchlist.tracer, self._stop_early).coverage
        if settings.is_trial:
            self.profiler.course.work = WorkMeter().work
        self.profiler.course.serving = lambda: self._engines.serving
        atexit.register(self._finish_last)
        os.register_at_fork(after_in_child=self._continue_in_child)
        self._watch_process()
        if connection.cuda_started:
            self._start_threads()
        else:
            connection.on_cuda_start.append(self._start_threads)
        self.profiler.enable()

    @classmethod
    def from_environment(cls, marker: Callable[[Any], Any]) -> Session:
        """The session of a profiled program's child, or of a program run with LINE_MEMPROF=1."""
        if inherited := os.environ.get(RUN_VARIABLE):
            return cls(Settings.from_json(inherited), marker, is_child=True)
        spec = getattr(sys.modules["__main__"], "__spec__", None)
        script = "command" if sys.argv[0] in ("", "-", "-c", "-m") else sys.argv[0]
        # A child can be the first to mark a function, when its parent never imports that code.
        multiprocessing = sys.modules.get("multiprocessing")
        is_child = multiprocessing is not None and multiprocessing.current_process().name != "MainProcess"
        output = default_output(spec.name.removesuffix(".__main__") if spec else script)
        return cls(Settings(output), marker, is_child=is_child)

    def _reach_children(self) -> None:
        os.environ[RUN_VARIABLE] = dataclasses.replace(self.settings, parents_launch=ranks.variables()).to_json()

    @property
    def output(self) -> str:
        rank = self._rank or ranks.lightning_rank(self.is_child)
        own_tag = f"pid{os.getpid()}"
        if rank is None:
            return outputs.tagged(self.settings.output, own_tag if self.is_child else None)
        tag = f"rank{rank}{ranks.restart_tag()}"
        saver = outputs.saver_of(outputs.tagged(self.settings.output, tag))
        is_taken = saver is not None and saver[0] == self.settings.run_id and saver[1] != os.getpid()
        return outputs.tagged(self.settings.output, f"{tag}.{own_tag}" if is_taken else tag)

    def note_ending(self, error: BaseException | None) -> None:
        self.profiler.note_ending(error)
        if error is not None and self._engines.serving and "refusal" in self._engines.serving:
            self.profiler.course.note_refusal()
        mishaps.note_error(error)

    def mark(self, target: Any) -> None:
        try:
            self.profiler.add_function(target)
        except TypeError as error:
            self._report_problem(str(error))

    def _resolve(self, target: LateTarget, module: ModuleType) -> None:
        watchlist = self.profiler.watchlist
        watchlist.targets.pop(target.label, None)
        found: Any = module
        for name in target.attribute.split("."):
            try:
                found = getattr(found, name)
            except (AttributeError, ImportError) as error:  # a lazy module imports here
                self.has_unknown_target = True
                self._report_problem(f"Unknown target {target.label}: {error}. {did_you_mean(name, dir(found))}")
                return
        self.mark(found)

    def _report_problem(self, problem: str) -> None:
        self.profiler.watchlist.problems.append(problem)
        say(problem)

    def _watch_process(self) -> None:
        self._endings.intercept_signals()
        if self.settings.interval:
            self._interim.start_at_intervals(self.settings.interval)

    def _start_threads(self) -> None:
        """Once CUDA has started its own. Until then, a program may count on having none."""
        self._endings.watch_from_thread()
        self._interim.start_on_request(self.settings.output)

    def _continue_in_child(self) -> None:
        self._lock = _new_lock()
        self._endings.release_signals()
        if self._stopped or connection.cuda_started:  # then the child cannot use CUDA
            self._stop()
            return
        self.is_child, self._rank, self._saved_to = True, None, None
        self._engines.is_front_end = False
        self._watch_process()

    def _stop(self) -> None:
        self._stopped = True
        self._endings.release_signals()
        self.profiler.watchlist.tracer.switch_off()  # not `disable`, which may search a forked child's whole heap

    def _save_while_running(self) -> bool:
        if self._stopped:
            return False
        footprints = devices.footprints_of_running_program()  # without the lock, which a stuck driver must not keep
        with self._lock, contextlib.suppress(OSError):  # a lasting failure is reported at the end
            if not self._stopped:
                with giving_way():
                    self._take_and_save(Effort(searches_heap=False, asks_driver=False, footprints=footprints))
        return True

    def save_now(self) -> None:
        """In full, for a process that may be killed before it ends."""
        with self._lock, contextlib.suppress(OSError):
            if not self._stopped:
                self._take_and_save(Effort(searches_heap=False))

    def _take_and_save(self, effort: Effort) -> None:
        self.profiler.course.is_one_of_several = self.output != self.settings.output
        if self._deserves_file(stats := self.profiler.take(effort)):
            self._save(stats)

    def _children_files(self) -> list[str]:
        if self.is_child:
            return []
        savers = {path: outputs.saver_of(path) for path in outputs.siblings(self.settings.output)}
        return [path for path, by in savers.items() if by and by[0] == self.settings.run_id and by[1] != os.getpid()]

    @property
    def _has_options_for_advice(self) -> bool:
        return self.settings.is_trial and self._engines.is_front_end

    def _deserves_file(self, stats: Profile) -> bool:
        """A process that used no CUDA saves only if it is the whole job."""
        used_cuda = bool(stats.document["devices"]) or (connection.cuda_started and not stats.document["measured"])
        return used_cuda or self._has_options_for_advice or not (self.is_child or self._rank or self._children_files())

    def _save(self, stats: Profile) -> None:
        output = self.output
        save(stats, output)
        if output != self._saved_to:  # the process has learnt its rank since an interval's save
            self._remove_saved()
        self._saved_to = output

    def _remove_saved(self) -> None:
        if self._saved_to and outputs.saver_of(self._saved_to) == (self.settings.run_id, os.getpid()):
            os.unlink(self._saved_to)
            make_real([self._saved_to], may_replace=True)

    def _save_in_stages(self) -> None:
        """A signal leaves only seconds. So save what is quickest first, and replace it if there is time for more."""
        with contextlib.suppress(OSError):
            brief = self.profiler.take(_BRIEF)
            if self._deserves_file(brief):
                self._save(brief)
                self._save(self.profiler.get_stats(quick=True))  # the search of the heap is still to come

    def finish(self, then: Callable[[], None] = lambda: None) -> None:
        """Save and report, once. A failure here never changes how the program ends."""
        with self._lock:
            if self._stopped:
                return
            was_collecting = gc.isenabled()
            try:
                self._finish()
            except Exception as error:
                say(f"Could not finish the profile: {error!r}")
                mishaps.note_error(MemprofError(f"line_memprof could not finish the profile: {error!r}"))
            finally:
                if was_collecting:
                    gc.enable()
                self._stop()
                then()
                self._endings.end_if_signalled()

    def finish_before_exit_handlers(self) -> None:
        """Those handlers often end the program's children, which then save. So the report waits for them."""
        self._awaits_children = _has_children()
        if connection.cuda_started or not self._awaits_children:  # else whether it gets a file depends on them too
            self.finish()

    def _finish_last(self, then: Callable[[], None] = lambda: None) -> None:
        self._awaits_children = False
        report, self._report = self._report, None
        try:
            if report:
                report()
        except Exception as error:
            say(f"Could not print the summary: {error!r}")
        self.finish(then)

    def _stop_after_steps(self, count: int) -> None:
        if not self._stopped:
            places = steps.unreached(self.profiler.watchlist)
            self.profiler.course.notices.append(steps.notice(count, places))
            self._stop_early(is_complete=False)

    def stop_server(self) -> None:
        """Code of the user's own that has started it may have had more to do."""
        self._stop_early(is_complete=not any(origins.is_users(frame.f_code.co_filename) for frame in programs_frames()))

    def _stop_early(self, *, is_complete: bool) -> None:
        """`is_complete` if the program would only have gone on for ever as it has."""
        if self._stopped:
            return
        course = self.profiler.course
        coverage = course.coverage() or Coverage(
            not_reached=[], skipped_passes=0, skipped_steps=[], largest_batch=None, projection=None
        )
        places = [] if is_complete else steps.unreached(self.profiler.watchlist)
        for number, (place, _) in enumerate(places):
            coverage["not_reached"].append({**place, "reason": "later" if number else "stopped"})
        course.coverage = lambda: coverage
        course.note_last_step()
        steps.end_process()  # which saves, as any `os._exit` does

    def _finish_abruptly(self) -> None:
        """The process is about to end without running its exit handlers."""
        self._finish_last(then=dry_run.report_held_back)

    def _finish(self) -> None:
        self.note_ending(getattr(sys, "last_value", None))
        if self.is_child and not (connection.cuda_started or self._has_options_for_advice):
            return
        self.profiler.course.is_one_of_several = self.output != self.settings.output
        if self._endings.was_signalled:
            self.profiler.course.note_signal()
            self._save_in_stages()
        while self.profiler.enable_count:
            self.profiler.disable()
        # Nothing more is measured, so holding the collector back can raise no peak. A profile has no cycles, and
        # looking for them in a large one takes longer than making it.
        gc.disable()
        # After a signal, the driver may be stuck with the program.
        stats = self.profiler.take(Effort(asks_driver=not self._endings.was_signalled))
        saved = None
        if self._deserves_file(stats):
            saved = self._save_somewhere(stats)
        else:
            self._remove_saved()  # an interval's empty profile

        def report() -> None:
            print_closing_report(stats, saved, self._children_files(), self.settings)

        if self._awaits_children:
            self._report = report
        elif not self.is_child:
            report()

    def _save_somewhere(self, stats: Profile) -> str | None:
        try:
            self._save(stats)
        except OSError as error:
            import tempfile

            say(f"Cannot save {self.output}: {error.strerror}. Trying the folder for temporary files.")
            try:
                descriptor, path = tempfile.mkstemp(suffix=f"-{os.path.basename(self.output)}")
                os.close(descriptor)
                save(stats, path)
            except OSError as second_error:
                say(f"The profile was not saved: {second_error.strerror}. Free some space, or choose a place with -o.")
                return None
            return path
        return self._saved_to


def _has_children() -> bool:
    """Whether any is still running, or has not been waited for. Asking leaves its status for the program."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _follow_line_profilers_marks(marker: Callable[[Any], Any], module: ModuleType) -> None:
    """Has line_profiler's own `@profile` mark a function for us too, and otherwise do what it would."""
    theirs = getattr(module, "profile", None)  # new in 4.1
    if theirs is None:
        return

    class MarksForBoth(type(theirs)):  # type: ignore[misc]
        def __call__(self, func: Any) -> Any:
            result = super().__call__(func)  # first, since it may give the function other code
            marker(func)
            return result

    theirs.__class__ = MarksForBoth
