"""What a set of edits costs, from the work that its trial's operators did beyond the unedited job's."""

from __future__ import annotations

from dataclasses import dataclass

from line_memprof.planning.outcome import Outcome
from line_memprof.sizes import readable

_NOTABLE_SHARE = 0.03
_NOTABLE_BYTES = 10**7


@dataclass(frozen=True)
class Cost:
    extra_compute: float | None = None  # these two are shares. None if the trials did not run the same passes
    extra_time: float | None = None
    to_host: int = 0
    to_device: int = 0
    is_for_a_step: bool = False  # and not for all that the trial ran: the bytes above
    host_memory: int = 0

    @property
    def notable_time(self) -> float:
        return self.extra_time if self.extra_time and self.extra_time >= _NOTABLE_SHARE else 0

    @property
    def words(self) -> str:
        if self.extra_compute is None or self.extra_time is None:
            parts = ["not known, since its trial ran other passes than the job's own"]
        else:
            parts = [_share_text(self.extra_compute, "compute")] * (abs(self.extra_compute) >= 0.005)
            parts = parts or ["no more compute"]
            parts += ["roughly " + _share_text(self.extra_time, "time")] * (abs(self.extra_time) >= _NOTABLE_SHARE)
        if max(self.to_host, self.to_device) >= _NOTABLE_BYTES:
            out, back = readable(max(self.to_host, 0)), readable(max(self.to_device, 0))
            parts.append(f"{out} more moved to the host and {back} from it" + " in a step" * self.is_for_a_step)
        parts += [f"{readable(self.host_memory)} more host memory"] * (self.host_memory >= _NOTABLE_BYTES)
        return ", ".join(parts)


def _share_text(share: float, what: str) -> str:
    return f"{abs(share):.0%} {'more' if share > 0 else 'less'} {what}"


def compare(baseline: Outcome, edited: Outcome) -> Cost:
    before, after = baseline.work, edited.work
    if before is None or after is None:
        return Cost()
    host_memory = max(after["host_memory"] - before["host_memory"], 0)
    old, new = before["whole"], after["whole"]
    is_same_course = baseline.skipped_passes == edited.skipped_passes
    in_all = round(new["to_host"] - old["to_host"]), round(new["to_device"] - old["to_device"])
    if before["step"] and after["step"]:
        old, new = before["step"], after["step"]
    elif not is_same_course:
        return Cost(host_memory=host_memory)
    moved = round(new["to_host"] - old["to_host"]), round(new["to_device"] - old["to_device"])
    is_for_a_step = new is after["step"] and max(moved) >= _NOTABLE_BYTES
    # Products are the better measure, since edits move the other work into kernels that cannot be seen.
    compute = (old["products"], new["products"]) if old["products"] else (old["operations"], new["operations"])
    return Cost(
        compute[1] / compute[0] - 1 if compute[0] else 0.0,
        new["seconds"] / old["seconds"] - 1 if old["seconds"] else 0.0,
        *(in_all if is_same_course and not is_for_a_step else moved),
        is_for_a_step,
        host_memory,
    )
