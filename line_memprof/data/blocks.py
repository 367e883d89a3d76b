"""What a Recording knows about blocks: what they were for, and which were alive at the moments that matter."""

from __future__ import annotations

import enum
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

KINDS = ("parameter", "gradient", "optimizer", "activation", "temporary", "other")  # Kind in csrc/ledger/census.h
PHASES = ("setup", "forward", "backward", "optimizer", "inference")  # Phase in csrc/ledger/census.h
OUTSIZED = 4  # how many times larger than the usual input one has to be, to be blamed for a peak


class Origin(enum.IntEnum):
    """What a block is known to be, from the library code that made or took it. Origin in csrc/ledger/activity.h."""

    UNNAMED = 0
    OPTIMIZER_STEP = enum.auto()
    COMPILER = enum.auto()
    AUTOTUNING = enum.auto()
    LOADED = enum.auto()
    DEEP_COPY = enum.auto()
    BUCKETS = enum.auto()
    INPUTS = enum.auto()
    GATHERED = enum.auto()
    REDUCING = enum.auto()
    KEY_VALUE_CACHE = enum.auto()
    ENGINE_CACHE = enum.auto()  # a serving engine's, which fills its share of the card by design
    ENGINE_WEIGHTS = enum.auto()
    EVALUATION_OUTPUTS = enum.auto()
    LOSS = enum.auto()
    CUBLAS = enum.auto()
    CUDNN = enum.auto()
    AUTOCAST_COPY = enum.auto()
    NARROW_WEIGHT = enum.auto()  # a parameter in half precision
    WIDENED_WEIGHT = enum.auto()
    MASTER_WEIGHT = enum.auto()
    BUFFER = enum.auto()
    CHECKPOINT = enum.auto()
    WEIGHT_COPY = enum.auto()
    NARROWED_WEIGHT = enum.auto()  # a parameter that was later replaced by one of half its size
    # These name no block. They are landmarks: calls whose line may be the one to edit.
    MAKES_OPTIMIZER = enum.auto()
    MAKES_TRAINER = enum.auto()
    MAKES_DDP = enum.auto()
    MAKES_FSDP = enum.auto()
    CALLS_MODEL = enum.auto()  # an outermost module call
    ADDS_HOOK = enum.auto()
    SETS_STREAM = enum.auto()
    CHECKPOINTS = enum.auto()
    CREATES_GRAPH = enum.auto()  # a backward pass with create_graph=True
    CAPTURES_GRAPH = enum.auto()  # a CUDA graph
    HIDES_READS = enum.auto()  # it runs kernels that are not torch's operators


# As a profile's JSON has them.
KNOWN_NAMES = {
    Origin.CUBLAS: "cublas_workspaces",
    Origin.CUDNN: "cudnn_workspace",
    Origin.BUCKETS: "ddp_buckets",
    Origin.GATHERED: "fsdp_gathered_parameters",
    Origin.REDUCING: "fsdp_unsharded_gradients",
    Origin.AUTOCAST_COPY: "autocast_weights",
    Origin.MASTER_WEIGHT: "master_weights",
    Origin.KEY_VALUE_CACHE: "key_value_cache",
    Origin.ENGINE_CACHE: "engine_cache",
    Origin.ENGINE_WEIGHTS: "engine_weights",
    Origin.CHECKPOINT: "checkpoint",
    Origin.LOADED: "loaded_tensors",
    Origin.WEIGHT_COPY: "weight_copies",
    Origin.EVALUATION_OUTPUTS: "evaluation_outputs",
    Origin.COMPILER: "compiler_scratch",
    Origin.AUTOTUNING: "autotuning",
}


class Idleness(enum.IntEnum):
    """Whether operators read a block around a moment. Idleness in csrc/ledger/report.h."""

    IN_USE = 0  # or not known
    UNREAD_SO_FAR = enum.auto()
    NEVER_READ_AGAIN = enum.auto()
    LONG_UNREAD = enum.auto()


@dataclass(slots=True)
class Blocks:
    """Blocks that are alike, and were alive at one moment."""

    path: int | None  # None if they are older than the profiler
    kind: str
    bytes: int
    count: int = 1
    block_bytes: int = 0  # 0 for small blocks of any size
    origin: Origin = Origin.UNNAMED
    saved: bool = False  # a later backward pass freed them
    in_module: bool = False  # these three say where they were made
    in_optimizer: bool = False
    in_backward: bool = False
    freed_by: int | None = None  # a path, if they were left from an earlier step and went before any backward pass
    # The rest is known only with `explain`.
    is_upcast: bool = False
    is_unread: bool = False  # no operator has ever read them
    idleness: Idleness = Idleness.IN_USE
    released_by: int | None = None  # a path, if they were never read again
    forward_path: int | None = None  # that recorded the operation whose backward pass made them
    op: str | None = None
    dtype: str | None = None
    input_dtype: str | None = None
    shape: list[int] | None = None
    saved_by: str | None = None  # an autograd node's name
    read_by: str | None = None  # the first operator to make another block from them
    module: str | None = None  # such as `Decoder.up_blocks.*`
    is_recorded: bool = False  # by autograd
    is_expanded: bool = False  # each is much larger than what it was made from, and no weight was among that
    is_reduced: bool = False  # a much smaller block was made from each
    is_read_in_later_backward: bool = False


class Operand(NamedTuple):
    """An input of an operator whose request failed. With no dtype, it is the shape that was to be made."""

    op: str | None  # None for a variable of the code that was running, which may or may not have been an input
    dtype: str | None
    shape: list[int]


@dataclass(slots=True)
class ModelInput:
    """The largest tensor that one model was called with."""

    shape: list[int]
    usual: list[int]  # of the median call
    calls: int
    has_gradients: bool  # they were switched on
    requires_gradient: bool  # the tensor itself, as for an attribution
    step: int  # optimizer steps that had finished
    path: int | None  # that made it, if it is far larger than the usual one


@dataclass(slots=True)
class Census:
    """A device at its peak, or as a request failed."""

    level: int
    phase: str
    step: int  # optimizer steps that had finished
    path: int | None
    blocks: list[Blocks] = field(default_factory=list)  # without the older ones that nothing has labelled
    # The rest is of a failure.
    origin: Origin = Origin.UNNAMED  # of the known code that was running
    operands: list[Operand] = field(default_factory=list)  # innermost first
    module: str | None = None


@dataclass(slots=True)
class Segments:
    """What one path had reserved for one stream and pool, when the reserve was highest."""

    path: int
    bytes: int
    used: int  # by the blocks of the peak
    count: int = 1
    stream: int = 0  # 0 is the default one, here and for `pool`
    pool: int | None = 0  # None if torch does not say
    stream_setter: int | None = None  # the path that last changed the thread's stream
    is_expandable: bool = False


@dataclass(slots=True)
class Graphs:
    """The outermost module calls that one path made and autograd recorded."""

    path: int
    device: str
    bytes: int  # the most that one unused graph kept
    saved: int  # that, less its largest block, which may be the result
    used: int = 0  # these three are numbers of calls
    dropped: int = 0  # freed with no backward pass
    waiting: int = 0  # still alive, and not used so far
    evaluating: bool = False  # the module was in eval mode


def common_module(sizes: Counter[str]) -> str | None:
    """The innermost module that made most of some bytes, given those by module. Indices that differ become `*`."""
    below: Counter[str] = Counter()
    for name, size in sizes.items():
        exact = name.split(".")
        general = ["*" if part.isdecimal() else part for part in exact]
        ancestors = {".".join(parts[: depth + 1]) for parts in (exact, general) for depth in range(len(exact))}
        below.update(dict.fromkeys(ancestors, size))
    most = [name for name, size in below.items() if size >= 0.7 * sizes.total()]
    return max(most, key=lambda name: (name.count("."), "*" not in name), default=None)
