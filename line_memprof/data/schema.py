"""The shape of a profile. Byte counts are None where they could not be measured.

A `total=False` base class holds the keys that may be absent. Most of them come with `explain`.
"""

from __future__ import annotations

from typing import Any, TypedDict

FORMAT_NAME = "line_memprof"
FORMAT_VERSION = 1
CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml")


class _ExplainedMemory(TypedDict, total=False):
    backward: int | None
    outside: int | None  # approximate: the net growth of the device's memory outside the allocator
    collected: int | None  # the part of `freed` that the cycle collector released, if any


class Memory(_ExplainedMemory):
    net: int | None
    allocated: int | None
    freed: int | None
    peak: int | None
    reserved: int | None
    at_peak: int | None
    live: int | None


class Place(TypedDict):
    file: str
    function: str
    lineno: int


class Tensor(TypedDict):
    op: str
    shape: list[int]
    dtype: str
    bytes: int
    device: str
    input_dtype: str | None  # of its largest input


class _LineDetail(TypedDict, total=False):
    pinned: int | None  # net pinned host bytes, as rounded
    tensors: list[Tensor]  # largest first
    fused: bool  # it went into compiled kernels, and has no buffer of its own
    fused_with: list[Place]  # the other lines in its kernels


class Line(Place, _LineDetail):
    first_line: int  # of its function: with `file` and `function`, the function's key
    source: str
    hits: int | None
    compiled: bool
    memory: dict[str, Memory]


class Function(TypedDict):
    file: str
    name: str
    first_line: int
    source_start: int
    source: list[str]
    library: bool
    compiled: bool


class _TimelineDetail(TypedDict, total=False):
    """Each list has an entry for each point."""

    seconds: list[float]  # since the run started
    steps: list[int]  # optimizer steps that had finished
    phases: list[str]
    events_per_stretch: int  # above 1 once it is thinned: of so many events, the highest and the lowest are kept


class Timeline(_TimelineDetail):
    """A point is [event number, allocated, reserved, index in `places` or -1]. The peak is always one of them."""

    points: list[list[int]]
    places: list[Place]


class _FootprintDetail(TypedDict, total=False):
    limit: int  # on the reserve, if the program has set one
    others: int | None  # held by other processes. If the driver does not say, that is part of `outside`


class Footprint(_FootprintDetail):
    """What nvidia-smi shows for the process when the profile is taken: used = allocated + cached + outside."""

    used: int
    allocated: int
    cached: int
    outside: int
    capacity: int


class Quote(Place):
    source: str


class TensorGroup(TypedDict):
    count: int
    bytes: int
    op: str
    shape: list[int]
    dtype: str
    saved_by: str | None  # the autograd node that was the last to need them
    forward: Quote | None  # for a backward pass's tensors, the line that recorded the operation


class _ShareDetail(TypedDict, total=False):
    apart: dict[str, int]  # by name: the line's other blocks, which are in shares of those names


class Share(_ShareDetail):
    """A part of what was alive at one moment: the blocks that one line made, or all those of one name."""

    name: str | None  # `weights`, or that of a known block
    bytes: int
    count: int | None
    kinds: dict[str, int]
    line: Quote | None  # that made most of them
    via: Quote | None  # for a line in a library or a tiny helper, the user's line that led there
    tensors: list[TensorGroup]  # with `explain`: the largest


class PoolPart(Quote):
    bytes: int


class GraphPools(TypedDict):
    """The allocator's private pools for CUDA graphs, when the reserve was highest. A replay allocates nothing."""

    count: int
    reserved: int
    lines: list[PoolPart]  # that reserved it, while the graphs were warmed up and captured; the largest


class PossibleError(TypedDict):
    """How much more than a dry run's figures a real run is known to take at times."""

    reserved: int  # for cuDNN's workspaces
    outside: int  # for NCCL's buffers between ranks


class Asleep(TypedDict):
    """Blocks whose pages the program had unmapped. torch counts them as allocated, and no other figure here does."""

    at_peak: int
    at_end: int
    most: int


class _DeviceDetail(TypedDict, total=False):
    asleep: Asleep
    at_peak_kinds: dict[str, int]
    at_peak_shares: list[Share]  # largest first; the smallest are left out
    peak_phase: str
    peak_step: int  # optimizer steps that had finished
    peak_seconds: float  # since the run started
    peak_stack: list[Place]  # outermost first
    phases: dict[str, int]  # the highest level within each
    graph_pools: GraphPools
    footprint: Footprint
    possible_error: PossibleError
    outside_shares: list[Share]  # with `explain`: the lines that took memory outside the allocator, largest first
    timeline: Timeline


class Device(_DeviceDetail):
    start: int
    peak: int | None
    end: int
    peak_reserved: int | None
    at_peak_older: int | None
    at_peak_unprofiled: int | None


class CallPath(Place):
    """A line as reached through the path at index `parent`, with the bytes that it owns there, by device."""

    parent: int | None
    at_peak: dict[str, int]
    live: dict[str, int]


class _ModuleDetail(TypedDict, total=False):
    place: Place  # in its `forward`, if that was profiled, and otherwise the line that first called it


class Module(_ModuleDetail):
    """An `nn.Module` instance. Its figures include its children's."""

    name: str
    type: str
    device: str
    calls: int
    net: int
    peak: int
    at_peak: int


class Holder(Place):
    bytes: int
    via: Place | None  # for a line in a library or a tiny helper, the user's line that led there


class _OutOfMemoryDetail(TypedDict, total=False):
    """As for a device's peak. Only a device's latest error has them."""

    kinds: dict[str, int]
    shares: list[Share]
    phase: str
    step: int
    stack: list[Place]
    request: TensorGroup  # the tensor that was asked for, if that can be told


class OutOfMemory(_OutOfMemoryDetail):
    device: str
    requested: int
    allocated: int
    reserved: int
    free: int  # what the allocator could still have taken from the device
    fatal: bool | None  # None if the source cannot tell whether the program caught it
    count: int  # above 1 where later failures on the same line took its place
    file: str | None  # None if no profiled line was running
    function: str | None
    lineno: int | None
    via: Place | None
    holders: list[Holder]  # largest first
    unowned: int  # allocated, and held by no profiled line


class _FindingDetail(TypedDict, total=False):
    remedy: str
    edit: Place | None  # the line of the user's own code to change
    edit_source: str
    is_mistake: bool  # and not a cost that a healthy program may have
    bytes_per_pass: int
    tensors: str  # the largest, in words


class WordedFinding(Place, _FindingDetail):
    kind: str
    device: str
    bytes: int
    message: str


class _CardDetail(TypedDict, total=False):
    options: list[str]  # that give a dry run such a card
    uuid: str
    capability: list[int]


class CardDetails(_CardDetail):
    name: str
    capacity: int


class IdleCard(CardDetails):
    """One on which the process has a context, and has allocated nothing."""

    used: int | None


class _RunDetail(TypedDict, total=False):
    hostname: str
    first_failure: str  # when memory first ran out, in a recorded process. It is in the form of `started`
    interval: float  # the seconds between its saves
    idle_cards: dict[str, IdleCard]  # by device
    is_program: bool  # `command` would run it again, which it would not for a notebook
    is_notebook: bool  # then its parent's command would not either
    folder: str  # in which it began
    world_size: int
    rank: int  # where there are several
    refused: list[str]  # the addresses that a dry run did not let the program reach


class Run(_RunDetail):
    id: str  # the same in all the processes that one `memprof` command profiled
    pid: int
    command: list[str]
    started: str  # ISO 8601, in UTC
    seconds: float
    ending: str  # exit, exception, out_of_memory, signal, steps or running
    versions: dict[str, str | None]  # of line_memprof, python, torch and cuda
    cards: dict[str, CardDetails]  # by device


class Unreached(Place):
    reason: str  # a key of `_REASONS` in planning/wording.py


class Projection(TypedDict):
    """What the passes that a trial skipped would have left allocated."""

    loop: Place
    bytes_per_pass: int
    extra: int  # by which they would have raised the peak
    points: list[list[int]]  # each is an optimizer step, or for a loop with none a pass, and the peak by then
    is_training: bool


class _CoverageDetail(TypedDict, total=False):
    row_lengths: list[list[int]]  # each length in tokens that the data has, with its number of rows


class Coverage(_CoverageDetail):
    """How much of a job a run saw, if it did not simply run to its end."""

    not_reached: list[Unreached]
    skipped_passes: int
    skipped_steps: list[list[int]]  # for each jump: the optimizer steps that had really run, and those that it left out
    largest_batch: str | None  # its shapes, where batches differ
    projection: Projection | None


class UncomputedRead(Place):
    """A line at which values that a dry run did not compute reached the host, or selected elements."""

    kind: str  # number, values or mask


class _VerdictDetail(TypedDict, total=False):
    complete: bool  # the job ran to its end, or the rest of it would have done nothing new
    not_reached: list[Place]


class Verdict(_VerdictDetail):
    """Whether a dry run's job fits, on the device with the least room."""

    outcome: str  # fits, too_close, does_not_fit or unknown
    device: str
    needs: int | None  # the highest reserve, and what is outside the allocator
    headroom: int | None
    doubt: str | None  # ended_early, lower_bound, caught_errors or not_measured


class Host(TypedDict):
    peak_rss: int | None  # over the process's whole life
    peak_pinned: int | None  # in use at once, as rounded
    pinned_requested: int | None  # what had been asked for then


class SavedSite(TypedDict):
    file: str
    lineno: int
    call_end: list[int] | None


class SavedCall(TypedDict):
    """See data/calls.py."""

    what: str
    stack: list[SavedSite]
    is_direct: bool
    options: dict[str, Any]


class Amounts(TypedDict):
    products: float  # the floating-point operations of matrix products, convolutions and attention
    operations: float  # those, and one for each element that any other operator writes
    seconds: float  # an estimate, which is good only for comparing runs
    to_host: float  # these two are bytes
    to_device: float


class Work(TypedDict):
    """What the operators of a trial of `fit` or `advise` would do on a real GPU."""

    whole: Amounts
    step: Amounts | None  # for a typical optimizer step
    host_memory: int  # the most that was held at one time in tensors that were moved to or from a GPU
    operators: list[str]
    random_numbers: int | None  # drawn on the GPU by the end of the first step, or of a run that has none


class Refusal(TypedDict):
    """An engine found too little memory to start."""

    message: str
    room: int | None  # for its cache. It can be negative
    needed: int | None  # by one request of the longest length
    longest_length: int | None  # that there is room for


class _ServingDetail(TypedDict, total=False):
    refusal: Refusal
    was_rehearsed: bool  # a dry run has had it run its largest prefill and decode


class Serving(_ServingDetail):
    """How a serving engine divided one GPU. A figure is None if the engine did not get as far as that."""

    engine: str  # its name and version
    device: str
    has_own_process: bool  # and is not inside a trainer's
    sizes_cache_last: bool  # from what is really left after its warm-up
    options: dict[str, Any]  # as the engine settled them
    budget: int | None  # what it may take of the card
    weights: int | None
    activations: int | None  # the room that it leaves for its largest batch
    outside_torch: int | None  # before the graphs and the cache: the context, kernels and NCCL
    cuda_graphs: int | None
    kv_cache_bytes: int | None
    kv_cache_tokens: int | None
    full_requests: float | None  # of the longest length, that the cache holds at one time


class _DocumentDetail(TypedDict, total=False):
    serving: Serving
    calls: list[SavedCall]
    options: dict[str, Any]  # those of the whole process, as the profile was taken
    cells: dict[str, str]  # a notebook's name for each file that is one of its cells, such as `In[5]`
    other_files: dict[str, list[str]]  # its own source that `functions` does not hold whole, and its config files
    host: Host
    verdict: Verdict
    coverage: Coverage
    work: Work
    uncomputed_reads: list[UncomputedRead]  # in the order in which each last happened
    run: Run
    lower_bound: bool  # a dry run could not work out some sizes, so a real run's peaks may be much higher
    modules: list[Module]


class Document(_DocumentDetail):
    format: str
    format_version: int
    dry_run: bool
    measured: bool  # False if CUDA memory may have been used and none of it could be seen
    warnings: list[str]
    devices: dict[str, Device]
    functions: list[Function]
    lines: list[Line]
    call_paths: list[CallPath]
    ooms: list[OutOfMemory]
    findings: list[WordedFinding]
