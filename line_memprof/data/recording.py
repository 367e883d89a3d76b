"""What a source saw, before any judgement: plain data, with no torch and no native code in it.

Its parts name each other by their index in the Recording's lists. A figure is None where the source cannot know it.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Any

from line_memprof.data.blocks import Census, Graphs, ModelInput, Origin, Segments
from line_memprof.data.calls import Call
from line_memprof.data.profile import key_of
from line_memprof.data.schema import (
    Asleep,
    Coverage,
    Footprint,
    Function,
    Module,
    Place,
    Run,
    Serving,
    Tensor,
    UncomputedRead,
    Work,
)

ROOT = 0  # the path that owns what no profiled line does


@dataclass(slots=True)
class Traffic:
    """What happened on one device while a line ran, its callees included."""

    allocated: int | None = 0
    freed: int | None = 0
    reserved: int | None = 0
    peak: int | None = 0
    collected: int = 0  # the part of `freed` that the cycle collector released


@dataclass(slots=True)
class Output:
    """A tensor that an operator made on a line."""

    tensor: Tensor
    is_upcast: bool = False


@dataclass(slots=True)
class Location:
    """One line of one function."""

    function: Function
    lineno: int
    hits: int | None = 0
    compiled: bool = False
    fused: bool = False  # it went into compiled kernels, and has no buffer of its own
    fused_with: list[Place] = field(default_factory=list)  # the other lines in those kernels
    traffic: dict[str, Traffic] = field(default_factory=dict)  # by device
    outputs: list[Output] = field(default_factory=list)  # largest first

    @property
    def source(self) -> str:
        offset, lines = self.lineno - self.function["source_start"], self.function["source"]
        return lines[offset].strip() if 0 <= offset < len(lines) else ""

    @property
    def place(self) -> Place:
        return {"file": self.function["file"], "function": self.function["name"], "lineno": self.lineno}


@dataclass(slots=True)
class Trend:
    """How a path's live bytes moved from pass to pass. A pass is one turn of a loop: see csrc/ledger/growth.h."""

    passes: int
    base: int  # live bytes before the present climb
    high: int
    earlier_high: int  # before the present climb
    rises: int  # passes that reached a new high
    block_rises: int  # those of them that also had more blocks
    first_rise: int  # this and `last_rise` are numbers of passes
    first_rise_bytes: int
    last_rise: int
    largest_rise: int
    turn_rises: int  # rises with a turn since the one before: see csrc/ledger/clock.h
    training_rises: int  # rises with a backward pass since the one before
    earlier_turn_rises: int  # these two are of the highest earlier climb
    earlier_block_rises: int
    turns: int  # the run's count, at the latest pass
    first_event: int
    last_event: int
    origin: Origin = Origin.UNNAMED  # these two are of the path's latest block
    in_module: bool = False


@dataclass(slots=True)
class Holding:
    """The blocks that one path made on one device."""

    live: int = 0
    at_peak: int = 0
    backward: int = 0  # allocated by the backward pass of what the path recorded
    collected: int = 0
    collected_blocks: int = 0
    is_model: bool = False  # one of them has been a parameter, a buffer or an optimizer's state
    trend: Trend | None = None
    outside: int = 0  # the net bytes that it took from the device, outside the allocator


@dataclass(slots=True)
class Path:
    """A location, as reached through its callers. Only the root has neither a parent nor a location."""

    parent: int | None
    location: int | None
    holdings: dict[str, Holding] = field(default_factory=dict)  # by device


def with_callers(paths: list[Path], chosen: set[int]) -> set[int]:
    """The chosen paths' indices, and those of all that lead to them. A path comes after its parent."""
    found = set(chosen)
    for index in reversed(range(len(paths))):
        if index in found and (parent := paths[index].parent) is not None:
            found.add(parent)
    return found


@dataclass(slots=True)
class Time:
    seconds: float  # since the run started
    step: int
    phase: str


@dataclass(slots=True)
class Moment:
    event: int
    allocated: int
    reserved: int
    location: int | None
    time: Time | None = None


@dataclass(slots=True)
class DeviceHistory:
    start: int
    end: int
    peak: int | None = None
    peak_reserved: int | None = None
    events: int = 0
    timeline: list[Moment] | None = None
    events_per_stretch: int | None = None
    at_peak: Census | None = None
    phases: dict[str, int] | None = None  # each one's own peak
    reserve: list[Segments] = field(default_factory=list)
    ran_model: bool = False  # a module call or a backward pass allocated on it
    footprint: Footprint | None = None
    asleep: Asleep | None = None
    guessed_workspace: int = 0  # the most that a dry run thinks one convolution could take


@dataclass(slots=True)
class Pin:
    """Blocks of one path that keep mostly empty segments from being released."""

    path: int
    segment_path: int
    bytes: int
    wasted: int


@dataclass(slots=True)
class Failure:
    """The allocator could not meet a request."""

    device: str
    path: int
    requested: int
    allocated: int
    reserved: int
    room: int  # what it could still have taken from the device
    fatal: bool | None
    count: int = 1
    holders: list[tuple[int, int]] = field(default_factory=list)  # a path and its line's bytes, largest first
    unowned: int = 0
    pins: list[Pin] | None = None
    census: Census | None = None
    in_bystander: bool = False  # a model was running that the program's optimizers do not train


@dataclass(slots=True)
class PinnedHost:
    """One path's pinned host memory, as rounded."""

    path: int
    net: int
    at_peak: int  # of its own blocks, when most was pinned
    requested: int | None  # for those


class Grip(enum.Enum):
    """How blocks are kept alive."""

    VARIABLE = enum.auto()
    VIEWS = enum.auto()
    GRAPH = enum.auto()
    TRACEBACK = enum.auto()
    HOOK = enum.auto()
    CACHED_FUNCTION = enum.auto()
    CYCLE = enum.auto()
    SEARCH_FAILED = enum.auto()
    # These three are concluded by the analysis, and are no search's answer.
    GRADIENT_CYCLE = enum.auto()  # a backward pass with create_graph=True ties a tensor and its .grad to each other
    OWN_RESULT = enum.auto()  # each pass joins something to the last one's result
    NOT_FOUND = enum.auto()


@dataclass(frozen=True, slots=True)
class Keeper:
    """What a search of the heap found to keep some blocks alive."""

    grip: Grip
    name: str  # of the variable; for a cycle, of a class on it; for a failed search, the error
    stored_at: Location | None = None  # the user's line that fills it
    is_bounded: bool = False  # it has a greatest length, or the program also takes things out of it
    blocks: int = 0  # how many of one path's it held


class Shelf(enum.Enum):
    """Where a notebook or a program keeps something from before the profiler came on."""

    VARIABLE = enum.auto()
    OUTPUT_CACHE = enum.auto()  # IPython's `Out`, `_` and the like
    TRACEBACK = enum.auto()  # of the last error


@dataclass(frozen=True, slots=True)
class OlderHolder:
    shelf: Shelf
    name: str
    device: str
    bytes: int
    is_model: bool  # most of it is weights


@dataclass
class Recording:
    functions: list[Function] = field(default_factory=list)
    other_files: dict[str, list[str]] = field(default_factory=dict)
    cells: dict[str, str] = field(default_factory=dict)
    locations: list[Location] = field(default_factory=list)
    paths: list[Path] = field(default_factory=lambda: [Path(None, None)])  # parents come first
    devices: dict[str, DeviceHistory] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    keepers: dict[int, Keeper] = field(default_factory=dict)  # by path
    older_holders: list[OlderHolder] = field(default_factory=list)  # largest first
    inputs: list[ModelInput] = field(default_factory=list)
    vocabularies: set[int] = field(default_factory=set)  # the widths of its models' logits
    graphs: list[Graphs] = field(default_factory=list)
    landmarks: dict[Origin, dict[int, int]] = field(default_factory=dict)  # how often each path reached known code
    turns: int = 0
    backwards: int = 0
    model_threads: int = 0  # how many have called a model
    has_bucket_views: bool = False  # DDP's gradients share its buckets
    is_whole_program: bool = False  # so what has not happened by its end never will
    is_one_of_several: bool = False  # a rank, or a child process
    pinned: list[PinnedHost] | None = None
    calls: list[Call] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)  # those of the whole process
    peak_rss: int | None = None
    modules: list[Module] | None = None
    run: Run | None = None
    warnings: list[str] = field(default_factory=list)
    measured: bool = True  # False if memory may have been used and none of it could be seen
    has_blocks: bool = True  # False if only totals were seen, so that nothing has an owner
    explain: bool = False  # it was asked for
    has_operators: bool = False  # and tensors, reads and backward bytes were really recorded
    has_outside: bool = False  # and so was memory outside the allocator
    dry_run: bool = False
    lower_bound: bool = False
    has_peers: bool = False  # a dry run's NCCL has joined it to other ranks
    uncomputed_reads: list[UncomputedRead] = field(default_factory=list)
    will_run_again: bool = False  # with other stand-in values, which will show whether those reads matter
    coverage: Coverage | None = None
    work: Work | None = None
    serving: Serving | None = None

    def add_keepers(self, keepers: dict[int, Keeper]) -> None:
        """A line that fills a keeper often allocates nothing, so its function may be new to the Recording."""
        self.keepers |= keepers
        for line in (keeper.stored_at for keeper in keepers.values() if keeper.stored_at):
            if not any(key_of(one) == key_of(line.function) for one in self.functions):
                self.functions.append(line.function)
            if not any(one.place == line.place for one in self.locations):
                self.locations.append(line)
