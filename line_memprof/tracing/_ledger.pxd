# Declarations of csrc/ledger and csrc/tracer.
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from libcpp cimport bool
from libcpp.pair cimport pair
from libcpp.string cimport string
from libcpp.vector cimport vector


cdef extern from "probe_api.h":
    cdef struct LmpProbe:
        bool (*find_workspace_makers)() noexcept
    cdef struct LmpTotals:
        int64_t allocated, reserved
    cdef enum:
        LMP_MOST_DIMENSIONS
    cdef struct LmpTensor:
        const char* op
        const char* dtype
        int dimensions
        int64_t[8] shape
    cdef struct LmpOperatorSink:
        bool (*claim)(uint64_t address, uint64_t since) noexcept
        void (*describe)(int device, uint64_t address, const LmpTensor* tensor) noexcept
    cdef struct LmpOperatorProbe:
        void (*start)(const LmpOperatorSink* sink, bool alone)
        void (*stop)()
        void (*place_nodes)() noexcept
        void (*observe_all)()


cdef extern from "ledger/recorder.h" namespace "lmp":
    # Cython turns these structures into dicts.
    cdef struct Usage:
        int64_t allocated, freed, reserved, collected, peak

    cdef struct Point:
        int64_t event, allocated, reserved, steps
        int line, phase
        double seconds

    cdef struct Growth:
        int64_t passes, base, high, earlier_high, rises, block_rises, first_rise, first_rise_bytes, last_rise
        int64_t largest_rise, turn_rises, training_rises, earlier_turn_rises, earlier_block_rises, turns
        int64_t first_event, last_event

    cdef struct GroupReport:
        int path, kind, origin, freed_by, released_by, idleness, forward_path
        int64_t count, bytes, block_bytes
        bool saved, in_module, in_optimizer, in_backward, is_upcast, is_unread
        bool is_recorded, is_expanded, is_reduced, is_read_in_later_backward
        string op, dtype, input_dtype, saved_by, read_by
        vector[int64_t] shape

    cdef struct OperandReport:
        string op, dtype
        vector[int64_t] shape

    cdef struct MomentReport:
        int64_t level, steps
        int phase, path, origin
        vector[OperandReport] operands
        vector[GroupReport] groups

    cdef struct ReserveReport:
        int path, stream_setter
        uint64_t stream, pool
        bool is_expandable
        int64_t count, bytes, used

    cdef struct GraphReport:
        int path, device
        int64_t used, dropped, waiting, bytes, saved
        bool evaluating

    cdef struct LandmarkReport:
        int origin, path
        int64_t count

    cdef struct DeviceReport:
        int device
        int64_t start, peak, end, peak_reserved, events, peak_event, events_per_stretch
        vector[Point] timeline
        MomentReport at_peak, at_failure
        vector[int64_t] phase_peaks
        vector[ReserveReport] reserve
        bool ran_model
        uint64_t failure_serial
        int64_t asleep_at_peak, asleep_at_end, most_asleep

    cdef struct UsageReport:
        int device
        Usage usage

    cdef struct LineReport:
        int function, number
        uint64_t hits
        vector[UsageReport] usage

    cdef struct OwnedReport:
        int device
        int64_t live, at_peak, backward, collected, collected_blocks
        bool is_model

    cdef struct PathReport:
        int parent, line
        vector[OwnedReport] owned

    cdef struct GrowthReport:
        int path, device
        Growth growth
        int origin
        bool in_module, is_model

    cdef struct HolderReport:
        int path
        int64_t bytes

    cdef struct PinReport:
        int path, segment_path
        int64_t bytes, wasted

    cdef struct FailureReport:
        int device, path
        int64_t number, count, requested, allocated, reserved, free, unowned
        double memory_fraction
        uint64_t serial
        vector[HolderReport] holders
        vector[PinReport] pins

    cdef struct TensorReport:
        int line, device
        int64_t bytes
        string op, dtype, input_dtype
        vector[int64_t] shape
        bool is_upcast

    cdef struct BlockReport:
        uint64_t address
        int64_t bytes
        int path, device

    cdef struct PinnedReport:
        int path
        int64_t net, at_peak, requested

    cdef struct OutsideReport:
        int path, device
        int64_t net

    cdef struct Report:
        vector[DeviceReport] devices
        vector[LineReport] lines
        vector[PathReport] paths
        vector[GrowthReport] growth
        vector[FailureReport] failures
        vector[TensorReport] tensors
        vector[GraphReport] graphs
        vector[LandmarkReport] landmarks
        int64_t turns, backwards
        bool saw_uncached, saw_fault, saw_miscount, saw_unknown_pinned
        vector[PinnedReport] pinned
        vector[OutsideReport] outside

    bool abridge(Report& report, size_t most_owners) except +

    cdef struct Label "lmp::Recorder::Label":
        int device
        uint64_t address
        int64_t bytes
        int kind, origin

    cdef enum CodeEventKind "lmp::CodeEvent::Kind":
        LINE "lmp::CodeEvent::kLine"
        ENTER "lmp::CodeEvent::kEnter"
        LEAVE "lmp::CodeEvent::kLeave"
        CALL "lmp::CodeEvent::kCall"
        END_CALL "lmp::CodeEvent::kEndCall"
        ENTER_MODULE "lmp::CodeEvent::kEnterModule"
        ENTER_SCOPE "lmp::CodeEvent::kEnterScope"
        LEAVE_SCOPE "lmp::CodeEvent::kLeaveScope"
        COLLECTING "lmp::CodeEvent::kCollecting"

    cdef enum:
        OUTERMOST "lmp::kOutermost"
        WITH_GRADIENTS "lmp::kWithGradients"
        REPEATED "lmp::kRepeated"
        EVALUATING "lmp::kEvaluating"
        MODEL_SHIFT "lmp::kModelShift"
        CAST_SHIFT "lmp::kCastShift"
        OPTIMIZER_STEP "lmp::kOptimizerStep"

    const LmpOperatorSink operator_sink "lmp::Recorder::operator_sink"

    cdef cppclass FlatMap[Value]:
        Value* find(uint64_t key)
        void set(uint64_t key, Value value) except +
        void erase(uint64_t key)
        void clear() except +

    cdef cppclass Ledger

    cdef cppclass Function:
        bool belongs_to(const Ledger* ledger)

    cdef struct Step:
        Function* function
        int line

    ctypedef vector[Step] Route

    cdef struct Pulse:
        int64_t level, high, turns, backwards, steps

    cdef enum GeneratedKind "lmp::Generated::Kind":
        pass

    cdef cppclass Generated:
        GeneratedKind kind
        bool calls_modules, has_gradients
        const Function* continues
        int first_line
        vector[Route] routes
        vector[int] route_at

    cdef cppclass Ledger:
        Function* add_generated(const Generated& generated) except +
        Function* add_function(int first_line, bool is_comprehension, bool is_library) except +
        void explain()
        int backward_count()

    cdef cppclass Recorder:
        @staticmethod
        Recorder& instance()
        int attach(const LmpProbe* probe) except +
        void add(Ledger& ledger) except +
        void remove(Ledger& ledger)
        void switch_on(Ledger& ledger) except +
        void switch_off(Ledger& ledger) except +
        Report report(Ledger& ledger) except +
        vector[BlockReport] live_blocks(Ledger& ledger) except +
        vector[GrowthReport] growth(Ledger& ledger) except +
        vector[pair[int, uint64_t]] hits(const Function& function) except +
        void describe_found(Ledger& ledger, uint64_t address, const LmpTensor& tensor) except +
        Pulse take_pulse(Ledger& ledger) except +
        double unknown_share(Ledger& ledger)
        int enter_module(bool* in_autocast) except +
        void leave_module() except +
        void suspend() except +
        int64_t failure_count(Ledger& ledger)
        bool confirm_failure() except +
        void label(Ledger& ledger, const vector[Label]& labels) except +
        void adopt_frame(uint64_t thread_id, Function* function, int line) except +
        void note(Function* function, CodeEventKind kind, int line) except +
        vector[LmpTotals] totals_by_device() except +
        bool watch_pinned(const LmpProbe* probe)
        void start_watching_outside(bool is_watching) except +
        void end_stretch(const void* code, int line) except +
        bool has_new_nodes() except +
        void forget_nodes()
        int outside_doubts()
        void check_caching()

    Recorder recorder "lmp::Recorder::existing()"


cdef extern from "ledger/driver.h" namespace "lmp":
    cdef struct CardUse:
        int64_t used, own
        int processes

    cdef cppclass Driver:
        @staticmethod
        Driver& of_this_process()
        void note_earlier_processes() except +
        vector[int] devices_with_context() except +
        CardUse use_of(int device, int64_t reserved) except + nogil


cdef extern from "frameobject.h":
    ctypedef struct PyFrameObject


cdef extern from "tracer/settrace.h":
    ctypedef int (*Handler "lmp::settrace::Handler")(PyFrameObject* frame, int what) except -1
    void settrace_start "lmp::settrace::start"(Handler handler, object thread_module)
    void settrace_stop "lmp::settrace::stop"()


cdef extern from "tracer/engine.h":
    bool watch_engine "lmp::engine::watch"(object method) except +
    bool engine_is_watched "lmp::engine::is_watched"
