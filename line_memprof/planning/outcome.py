"""What one trial showed."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from functools import cached_property

from line_memprof.analysis import values, verdict
from line_memprof.api.results import Profile
from line_memprof.data.calls import Call
from line_memprof.data.places import line_key
from line_memprof.data.schema import (
    Coverage,
    Device,
    Footprint,
    OutOfMemory,
    PossibleError,
    Projection,
    Unreached,
    Work,
)
from line_memprof.dry_run import cards
from line_memprof.dry_run.mishaps import Mishaps
from line_memprof.errors import MemprofError
from line_memprof.sources.live.caveats import refusal_notice
from line_memprof.terminal import Terminal


@dataclass(frozen=True)
class Outcome:
    profiles: list[Profile]  # one for each process that used a GPU
    status: int
    mishaps: Mishaps = field(default_factory=Mishaps)
    log: str = ""  # the end of what it printed. It is only ever shown
    card: cards.Card = cards.H100  # that the question is about
    is_limited: bool = False  # to that card's memory
    steps: int | None = None
    configs: tuple[str, ...] = ()  # the YAML, JSON and TOML files that it read, in that order

    @property
    def failure(self) -> OutOfMemory | None:
        """Also one that the program caught: a job that skips the batches which are too large does not fit."""
        errors = [error for profile in self.profiles for error in profile.document["ooms"]]
        return max(errors, key=lambda error: bool(error["fatal"]), default=None)

    @property
    def ran_out(self) -> bool:
        endings = {profile.document["run"]["ending"] for profile in self.profiles}
        lacked_room = self.status != 0 and self.mishaps.lacked_room
        return self.failure is not None or "out_of_memory" in endings or lacked_room or self.outgrows_limit

    @property
    def engine(self) -> Profile | None:
        """Of the serving engine's worker that failed, or else of the one with the smallest cache."""

        def gravity(profile: Profile) -> tuple[bool, int]:
            serving = profile.document["serving"]
            return "refusal" in serving or bool(profile.document["ooms"]), -(serving["kv_cache_bytes"] or 0)

        return max((profile for profile in self.profiles if "serving" in profile.document), key=gravity, default=None)

    def taken_on_engines_card(self, *, by_engine: bool) -> int:
        """At the most, by the engine's process or by the job's others, as when a script has a model of its own."""
        if self.engine is None:
            return 0
        name = self.engine.document["serving"]["device"]
        profiles = [self.engine] if by_engine else [one for one in self.profiles if "serving" not in one.document]
        devices = [one.document["devices"][name] for one in profiles if name in one.document["devices"]]
        used = (device for device in devices if device["peak"] and "footprint" in device)
        return sum((device["peak_reserved"] or 0) + device["footprint"]["outside"] for device in used)

    @property
    def is_serving(self) -> bool:
        """It has an engine, and was not seen to train."""
        return self.engine is not None and not any(call.what in ("step", "backward") for call in self.calls)

    @property
    def outgrows_limit(self) -> bool:
        """The passes that it skipped would have run out of memory."""
        return self.is_limited and self.projection is not None and self.peak > self.room_on(self.card)

    @property
    def late_error(self) -> str | None:
        """An error that the real job may never meet, so what came before it still counts.

        Passes had been skipped, or it had gone past the card's memory, and perhaps then past the host's.
        """
        is_late = self.skipped_passes > 0 or self.peak > self.room_on(self.card)
        return self._error_text if self.status and is_late and not self.ran_out else None

    @property
    def _error_text(self) -> str:
        return self.mishaps.error_text or f"it ended with status {self.status}"

    @property
    def error(self) -> str | None:
        """Why it says nothing about memory."""
        if self.ran_out or self.late_error:
            return None
        if self.status:
            return self._error_text
        return None if self._devices else self.mishaps.error_text or "it used no GPU memory that can be measured"

    @property
    def is_measured(self) -> bool:
        return not (self.ran_out or self.error)

    @property
    def _coverages(self) -> list[Coverage]:
        return [profile.document["coverage"] for profile in self.profiles if "coverage" in profile.document]

    @property
    def not_reached(self) -> list[Unreached]:
        places = [place for coverage in self._coverages for place in coverage["not_reached"]]
        if self.late_error and (place := self.mishaps.error_place):
            places.append({**place, "reason": "failed"})
        return list({line_key(place): place for place in places}.values())

    @property
    def is_complete(self) -> bool:
        """It saw all that the job does."""
        return self.is_measured and not self.not_reached and not self.late_error

    @property
    def asks_about_steps(self) -> bool:
        """The user gave --steps, so what comes after them is no part of the question."""
        return self.steps is not None

    @property
    def projection(self) -> Projection | None:
        found = [coverage["projection"] for coverage in self._coverages]
        return max(filter(None, found), key=lambda projection: projection["extra"], default=None)

    @property
    def projected_bytes(self) -> int:
        return self.projection["extra"] if self.projection else 0

    @property
    def largest_batch(self) -> str | None:
        return next(filter(None, (coverage["largest_batch"] for coverage in self._coverages)), None)

    def step_in_job(self, step: int) -> int:
        """The number that one of this run's optimizer steps would have had, if none had been skipped."""
        jumps = self.profile.document["coverage"]["skipped_steps"] if "coverage" in self.profile.document else []
        return step + sum(skipped for ran, skipped in jumps if ran < step)

    @cached_property
    def digest(self) -> values.Digest:
        has_failed = self.status != 0 and not self.ran_out
        return values.digest([profile.document for profile in self.profiles], has_failed=has_failed)

    @property
    def _devices(self) -> list[tuple[Profile, Device]]:
        pairs = ((profile, device) for profile in self.profiles for device in profile.document["devices"].values())
        return [pair for pair in pairs if pair[1]["peak"] is not None]

    @property
    def profile(self) -> Profile:
        """Of the process with the highest peak."""
        return max(self._devices, key=lambda pair: pair[1]["peak"] or 0)[0]

    @property
    def device(self) -> Device:
        return max((device for _, device in self._devices), key=lambda device: device["peak"] or 0)

    @property
    def peak(self) -> int:
        return max((device["peak"] or 0 for _, device in self._devices), default=0) + self.projected_bytes

    @property
    def peak_reserved(self) -> int:
        return max((device["peak_reserved"] or 0 for _, device in self._devices), default=0) + self.projected_bytes

    @property
    def work(self) -> Work | None:
        return self.profile.document.get("work")

    @property
    def skipped_passes(self) -> int:
        return sum(coverage["skipped_passes"] for coverage in self._coverages)

    @cached_property
    def calls(self) -> list[Call]:
        return [Call.from_saved(call) for profile in self.profiles for call in profile.document.get("calls", [])]

    @property
    def phases(self) -> dict[str, int]:
        return {phase: peak + self.projected_bytes for phase, peak in self.device.get("phases", {}).items()}

    @property
    def _footprints(self) -> list[Footprint]:
        return [device["footprint"] for _, device in self._devices if "footprint" in device]

    @property
    def outside(self) -> int:
        """All that a card holds beside one process's allocator, which includes the job's other processes."""
        return max((footprint["outside"] + (footprint.get("others") or 0) for footprint in self._footprints), default=0)

    def room_on(self, card: cards.Card) -> int:
        """What torch's allocator may take of that card. The program may have limited itself to a share of it."""
        shares = (footprint["limit"] / footprint["capacity"] for footprint in self._footprints if "limit" in footprint)
        if not self.engine:
            return min(
                card.capacity - min(self.outside, card.capacity // 2), int(min(shares, default=1) * card.capacity)
            )
        room = min(card.capacity - self.outside, int(min(shares, default=1) * card.capacity))
        if card != self.card or self.is_limited:
            return room
        # An engine's cache may be outside the allocator, and come and go. The card itself saw whether all fitted.
        return min(room, self.peak_reserved - 1) if self.mishaps.went_past_capacity else max(room, self.peak_reserved)

    @property
    def possible_error(self) -> PossibleError:
        errors = [device["possible_error"] for _, device in self._devices if "possible_error" in device]
        return max(
            errors, key=lambda error: error["reserved"] + error["outside"], default=PossibleError(reserved=0, outside=0)
        )

    def is_close_on(self, card: cards.Card) -> bool:
        return self.room_on(card) - self.peak_reserved < verdict.margin(card.capacity, self.possible_error)

    def may_fail_on(self, card: cards.Card) -> bool:
        """By an error that we know of. The allocator can give back its cache, so that does not count."""
        error = self.possible_error
        return self.room_on(card) - self.peak < error["reserved"] + error["outside"]

    @property
    def is_lower_bound(self) -> bool:
        return any(profile.document.get("lower_bound") for profile in self.profiles)

    @property
    def warnings(self) -> list[str]:
        profiles = [profile for profile, _ in self._devices] or self.profiles  # an engine's front end uses no GPU
        return list(dict.fromkeys(warning for profile in profiles for warning in profile.warnings))

    def require_measured(self) -> Outcome:
        """For a run with no limit on memory."""
        if self.ran_out:
            raise MemprofError("The job ran out of memory even on a pretend GPU of 4 TiB. Try --world-size.")
        if self.error:
            for line in [*self.log.splitlines(), *self.warnings] if self.status else ():
                Terminal(sys.stderr).line("  | ", line)
            refused = {address for profile in self.profiles for address in profile.document["run"].get("refused", ())}
            remedy = refusal_notice(sorted(refused)) if refused else "See why with `memprof --dry-run`."
            raise MemprofError(f"The job failed, and not for lack of memory: {self.error.rstrip('.')}. {remedy}")
        return self
