// The table that joins the ledger, built at install time, to a probe, built against the installed torch.
// Plain C types only: the two sides may use different compilers and string ABIs.
#pragma once

#include <stdint.h>

extern "C" {

enum LmpEventKind {
  LMP_ALLOCATE,       // the totals are about to rise
  LMP_FREE,           // the allocated total is already lower
  LMP_FREE_DONE,      // the active total is about to fall
  LMP_SEGMENT,        // `bytes` joined the reserve, or left it if negative
  LMP_PAGES,          // the same, for part of an expandable segment
  LMP_OUT_OF_MEMORY,  // `bytes` is the request, and `address` what the device has free
};

constexpr uint64_t LMP_UNKNOWN_POOL = ~uint64_t{0};  // an older torch does not say

struct LmpEvent {
  int kind;
  int device;
  uint64_t address;
  int64_t bytes;  // for a block: its size if the allocator's rules fix that, else 0, and the totals have to tell
  uint64_t stream, pool;  // for a segment or pages; 0 for the default ones
  bool is_workspace;      // for an allocation: cuBLAS asked for it
};

struct LmpPinnedEvent {  // a block of pinned host memory
  uint64_t address;
  int64_t bytes;  // as rounded: negative for a release, and 0 if this torch does not let us know
  int64_t requested;
};

struct LmpTotals {
  int64_t allocated, active, reserved;
};

enum LmpAccess { LMP_NOTHING, LMP_TOTALS, LMP_EVENTS };

// No function throws. Events arrive with the device's lock held and, usually, without the GIL.
struct LmpProbe {
  int (*attach)(void (*on_event)(const LmpEvent*));  // gives an LmpAccess
  int (*device_count)();
  bool (*read_totals)(int device, LmpTotals* totals);  // takes the device's lock
  bool (*is_caching)();
  double (*memory_fraction)(int device);

  // Autograd carries the number from the thread that calls backward() to those that do the work.
  void (*enter_backward)(uint64_t number);
  void (*leave_backward)();
  uint64_t (*current_backward)();  // 0 outside any

  // These three are about the calling thread.
  bool (*has_gradients)();
  bool (*in_autocast)();
  uint64_t (*nodes_recorded)();  // by autograd

  bool (*watch_pinned)(void (*on_event)(const LmpPinnedEvent*));  // these may come before CUDA has started
  bool (*find_workspace_makers)();  // before `attach`. False if cuBLAS's workspaces cannot be told from tensors
};

enum { LMP_MOST_DIMENSIONS = 8, LMP_LEAST_READ = 1 << 16 };  // reads of smaller blocks are not reported

struct LmpTensor {
  const char *op, *dtype, *input_dtype;  // text that lasts; input_dtype is null if the operator took no tensor
  bool recorded;                         // by autograd
  int dimensions;
  int64_t shape[LMP_MOST_DIMENSIONS];
  uint64_t input_address;  // of the largest input's block
  bool is_autocast;        // the operator changed the dtype, inside autocast
  uint64_t other_address;  // of the second largest input's
};

// What the operator probe tells the ledger. Called on the operator's thread, with no lock held.
struct LmpOperatorSink {
  const uint64_t* (*allocations)();                 // where this thread's are counted, for as long as it lives
  bool (*claim)(uint64_t address, uint64_t since);  // true once for a block that this thread made since that count
  void (*describe)(int device, uint64_t address, const LmpTensor* tensor);  // at 0: an input of an operator that failed
  void (*nodes_recorded)(uint64_t forward_thread, uint64_t first, uint64_t end);  // autograd's sequence numbers
  void (*node_running)(uint64_t forward_thread, uint64_t number, const char* name);
  void (*read)(uint64_t address, bool is_leaf);  // a leaf of autograd's graphs
  void (*in_cudnn)(bool entering);
};

struct LmpOperatorProbe {
  void (*start)(const LmpOperatorSink* sink, bool alone);  // `alone`: torch's profiler runs on no thread
  void (*stop)();
  void (*place_nodes)();  // before a thread leaves a line: reports the nodes that it has recorded there
  void (*observe_all)();  // before another observer of operators starts
};
}
