// CUDA graphs: which streams are being captured, and what the driver takes from the card for each graph.
#include "graphs.h"

#include <driver_types.h>

#include <mutex>
#include <unordered_map>

#include "card.h"
#include "memory.h"
#include "usage.h"

namespace dry_run {
namespace {

// Measured on an H100 by benchmarks/dry_run/graphs.py.
constexpr size_t kBytesOfGraph = 116'000, kBytesOfKernel = 2'250, kBytesOfProduct = 3'300;
constexpr size_t kGranule = 2 << 20;

struct Graph {
  size_t bytes = kBytesOfGraph;
  int device = current_device();
};

// The driver keeps what a destroyed graph took, and uses it for later ones.
struct Store {
  size_t in_use, taken;
};

std::mutex lock;
auto& captures = *new std::unordered_map<void*, Graph*>;  // stream or event -> the graph that it is part of
Store stores[kMaxDevices];
thread_local Graph* being_captured = nullptr;

Graph* capture_of(void* handle) {
  std::lock_guard guard(lock);
  auto entry = captures.find(handle);
  return entry == captures.end() ? nullptr : entry->second;
}

int join_capture(void* handle, Graph* graph) {
  std::lock_guard guard(lock);
  if (graph) captures[handle] = graph;
  return kOk;
}

}  // namespace

void count_node(Node node) {
  if (being_captured) being_captured->bytes += node == Node::kProduct ? kBytesOfProduct : kBytesOfKernel;
}

// A graph is never deleted, since it is also its own executable form.
EXPORT int cudaStreamBeginCapture(void* stream) {
  begin_noting_writes(being_captured = new Graph);
  return join_capture(stream, being_captured);
}

EXPORT int cudaEventRecord(void* event, void* stream) { return join_capture(event, capture_of(stream)); }
EXPORT int cudaEventRecordWithFlags(void* event, void* stream) { return cudaEventRecord(event, stream); }
EXPORT int cudaStreamWaitEvent(void* stream, void* event) { return join_capture(stream, capture_of(event)); }

EXPORT int cudaStreamEndCapture(void* stream, Graph** graph) {
  end_noting_writes();
  being_captured = nullptr;
  *graph = capture_of(stream);
  std::lock_guard guard(lock);
  std::erase_if(captures, [&](const auto& entry) { return entry.second == *graph; });
  return kOk;
}

EXPORT int cudaStreamIsCapturing(void* stream, int* status) {
  return *status = capture_of(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone, kOk;
}

EXPORT int cuStreamIsCapturing(void* stream, int* status) { return cudaStreamIsCapturing(stream, status); }

EXPORT int cudaStreamGetCaptureInfo(void* stream, int* status, void** id, void** graph) {
  if (id) *id = capture_of(stream);
  if (graph) *graph = capture_of(stream);
  return cudaStreamIsCapturing(stream, status);
}

EXPORT int cudaStreamGetCaptureInfo_v2(void* stream, int* status, void** id, void** graph) {
  return cudaStreamGetCaptureInfo(stream, status, id, graph);
}

EXPORT int cudaGraphInstantiate(Graph** executable, Graph* graph) {
  std::lock_guard guard(lock);
  Store& store = stores[graph->device];
  const size_t needed = (store.in_use + graph->bytes) / kGranule * kGranule;
  if (needed > store.taken) {
    if (!take_for_library(graph->device, needed - store.taken, "a CUDA graph")) return fail(kNoMemory);
    store.taken = needed;
  }
  store.in_use += graph->bytes;
  return *executable = graph, kOk;
}

EXPORT int cudaGraphExecDestroy(Graph* graph) {
  std::lock_guard guard(lock);
  return stores[graph->device].in_use -= graph->bytes, kOk;
}

EXPORT int cudaGraphInstantiateWithFlags(Graph** executable, Graph* graph) {
  return cudaGraphInstantiate(executable, graph);
}

EXPORT int cudaGraphLaunch(Graph* graph) { return touch_writes_of(graph), kOk; }
EXPORT int cudaGraphGetNodes(void*, void*, size_t* count) { return *count = 1, kOk; }

}  // namespace dry_run
