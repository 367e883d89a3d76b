"""What the analysis concludes, as data. reports/findings.py puts it into words."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import ClassVar

from line_memprof.data.blocks import Blocks, Origin
from line_memprof.data.recording import Keeper
from line_memprof.data.schema import Place


class Remedy(enum.Enum):
    # Growth
    KEEP_LESS = enum.auto()
    KEEP_COPIES = enum.auto()
    JOIN_ON_HOST = enum.auto()
    CLONE_VIEW = enum.auto()
    DETACH = enum.auto()
    KEEP_MESSAGE = enum.auto()
    BREAK_CYCLE = enum.auto()
    REMOVE_HOOK = enum.auto()
    BOUND_CACHE = enum.auto()
    CLEAR_GRAD = enum.auto()
    # Blocks that nothing needs
    NO_GRAD = enum.auto()
    LOAD_ON_HOST = enum.auto()
    KEEP_ON_HOST = enum.auto()
    DELETE = enum.auto()
    ZERO_GRAD_EARLIER = enum.auto()
    ZERO_GRAD_LIGHTNING = enum.auto()
    SET_DEVICE = enum.auto()
    CAST_DOWN = enum.auto()
    KEEP_NARROW = enum.auto()
    # What the peak is mostly made of
    CHECKPOINT = enum.auto()
    CHECKPOINT_TRANSFORMERS = enum.auto()
    CHECKPOINT_DIFFUSERS = enum.auto()
    CHECKPOINT_TRAINER = enum.auto()
    SDPA = enum.auto()
    SDPA_TRANSFORMERS = enum.auto()
    CHUNK_LOSS = enum.auto()
    CHUNK_LOSS_TRAINER = enum.auto()
    FUSE_OPTIMIZER = enum.auto()
    FUSE_OPTIMIZER_TRAINER = enum.auto()
    # Known blocks
    BUCKET_VIEWS = enum.auto()
    EVALUATE_ON_HOST = enum.auto()
    REUSE_STREAMS = enum.auto()
    LIMIT_CUDNN = enum.auto()
    SHRINK_CACHE = enum.auto()
    NO_CACHE = enum.auto()
    NARROW_WEIGHTS = enum.auto()
    WRAP_LAYERS = enum.auto()
    SYNC_GRADIENTS = enum.auto()
    TUNE_AHEAD = enum.auto()
    # The reserve
    ALLOCATE_EARLIER = enum.auto()
    EXPAND_SEGMENTS = enum.auto()
    SHARE_POOL = enum.auto()
    SAME_STREAM = enum.auto()
    # Outside the allocator
    SET_DEVICE_FIRST = enum.auto()
    PIN_WHOLE_POWERS = enum.auto()
    LIMIT_ROUNDING = enum.auto()


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: ClassVar[str]
    place: Place  # where the bytes were allocated
    edit: Place | None  # the line of the user's own code to change
    device: str
    bytes: int
    remedy: Remedy
    is_mistake: bool = True  # False of a cost that a healthy program may have


@dataclass(frozen=True, kw_only=True)
class Growth(Finding):
    kind = "growth"
    bytes_per_pass: int
    passes: int
    caller: Place | None  # if the line is a library's or a tiny helper's
    other_lines: int  # that grow for the same reason, and are counted in
    keeper: Keeper | None


@dataclass(frozen=True, kw_only=True)
class Accumulation(Finding):
    """Like growth, but it is released again and again."""

    kind = "accumulation"
    passes: int
    keeper: Keeper | None


@dataclass(frozen=True, kw_only=True)
class UnusedGraph(Finding):
    kind = "unused_graph"
    calls: int | None  # None where the graph is not that of one module's call
    is_certain: bool  # else the run ended while a backward pass could still have come


@dataclass(frozen=True, kw_only=True)
class Idle(Finding):
    kind = "idle"

    class What(enum.Enum):
        CHECKPOINT = enum.auto()
        WEIGHT_COPY = enum.auto()
        OLD_GRADIENTS = enum.auto()
        OLD_OUTPUTS = enum.auto()
        NOT_READ_AGAIN = enum.auto()
        NOT_READ_FOR_LONG = enum.auto()

    what: What


@dataclass(frozen=True, kw_only=True)
class WrongDevice(Finding):
    kind = "wrong_device"
    works_on: str
    has_only_context: bool = False


@dataclass(frozen=True, kw_only=True)
class PinnedRounding(Finding):
    """Its device is `host`, and its bytes are those that rounding adds."""

    kind = "pinned_rounding"
    requested: int


@dataclass(frozen=True, kw_only=True)
class Bulk(Finding):
    """One thing that makes up much of a peak."""

    share: float
    is_mistake: bool = False


class Activations(Bulk):
    kind = "activations"


class AttentionScores(Bulk):
    kind = "attention"


class Logits(Bulk):
    kind = "logits"


class OptimizerScratch(Bulk):
    kind = "optimizer"


@dataclass(frozen=True, kw_only=True)
class KnownBlock(Bulk):
    kind = "known_block"
    origin: Origin
    count: int


@dataclass(frozen=True, kw_only=True)
class Reserve(Finding):
    kind = "reserve"
    reserved: int
    peak: int
    count: int  # of pools, streams or segments, as the remedy says


@dataclass(frozen=True, kw_only=True)
class Cycle(Finding):
    kind = "cycle"
    through: str | None  # a class on the cycle, if the blocks are still held. Otherwise the collector has freed them


@dataclass(frozen=True, kw_only=True)
class Fragmentation(Finding):
    kind = "fragmentation"
    requested: int
    cached: int
    pinned_by: int | None  # the line's own bytes, if they pin the cache
    segment_maker: Place | None
    pins_are_known: bool


@dataclass(frozen=True, kw_only=True)
class Upcast(Finding):
    kind = "upcast"
    count: int
    is_of_weights: bool
    largest: Blocks
    share_of_peak: float
