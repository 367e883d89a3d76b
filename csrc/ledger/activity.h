// What a thread is doing, apart from its lines: the module calls that it is inside, and the library code that we know.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace lmp {

// What a block is, where that is known. The order is that of Origin in line_memprof/data/blocks.py.
enum Origin : uint8_t {
  kUnnamed,
  // A block gets one of these from the code that runs as it is made.
  kOptimizerStep,
  kCompiler,
  kAutotuning,
  kLoaded,
  kDeepCopy,
  kBuckets,
  kInputs,
  kGathered,
  kReducing,
  kKeyValueCache,
  kEngineCache,
  kEngineWeights,
  kEvaluationOutputs,
  kLoss,
  kCublas,
  kCudnn,
  // And one of these from what happens to it.
  kAutocastCopy,
  kNarrowWeight,
  kWidenedWeight,
  kMasterWeight,
  kBuffer,
  kCheckpoint,
  kWeightCopy,
  kNarrowedWeight,
  // These name no block. They are landmarks: we only note the line that reached them.
  kMakesOptimizer,
  kMakesTrainer,
  kMakesDdp,
  kMakesFsdp,
  kCallsModel,
  kAddsHook,
  kSetsStream,
  kCheckpoints,
  kCreatesGraph,
  kCapturesGraph,
  kHidesReads,
};

constexpr Origin kFirstLandmark = kMakesOptimizer;

// The `line` of a module's code events.
enum ModuleFlag : int {
  kOutermost = 1,
  kWithGradients = 2,  // on entering. On leaving: autograd recorded something
  kRepeated = 4,       // this module has been called before
  kEvaluating = 8,     // after `eval()`
  kModelShift = 4,     // the next six bits tell outermost modules apart
  kCastShift = 10,     // the rest are the size of autocast's copy of its weight, in granules
};

constexpr int64_t kGranule = 512;

struct Activity {
  struct ModuleCall {
    uint64_t execution;
    int64_t cast_bytes;  // 0 once the copy has been seen, or if none is expected
    uint64_t cast_address;
  };

  std::vector<ModuleCall> modules;
  std::vector<Origin> scopes;
  uint64_t last_block = 0;

  Origin origin() const { return scopes.empty() ? kUnnamed : scopes.back(); }

  bool is_within(Origin origin) const { return std::find(scopes.begin(), scopes.end(), origin) != scopes.end(); }
  bool is_idle() const { return modules.empty() && scopes.empty(); }

  void clear() {
    modules.clear();
    scopes.clear();
  }
};

}  // namespace lmp
