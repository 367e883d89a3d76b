// Drives the recorder from several threads, for the sanitizers, which cannot run under torch.
// A stand-in allocator keeps torch's order of totals and events. The Python tests use the real one.
#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <random>
#include <thread>

#include "ledger/recorder.h"

#define CHECK(condition) \
  ((condition) ? void() : (std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition), std::abort()))

using namespace lmp;

namespace {

constexpr int kDevices = 2, kFunctions = 6, kLedgers = 3;

struct Device {
  std::recursive_mutex lock;
  LmpTotals totals{};
  int64_t peak = 0, ever_allocated = 0;
} devices[kDevices];

std::mutex gil;
std::atomic<uint64_t> next_address{4096};
void (*on_event)(const LmpEvent*);
void (*on_pinned)(const LmpPinnedEvent*);
thread_local std::vector<uint64_t> backward_numbers;

const LmpProbe probe = {
    [](void (*callback)(const LmpEvent*)) { return on_event = callback, int{LMP_EVENTS}; },
    [] { return kDevices; },
    [](int device, LmpTotals* totals) {
      std::lock_guard guard(devices[device].lock);
      return *totals = devices[device].totals, true;
    },
    [] { return true; },
    [](int) { return 1.0; },
    [](uint64_t number) { backward_numbers.push_back(number); },
    [] { backward_numbers.pop_back(); },
    [] { return backward_numbers.empty() ? 0 : backward_numbers.back(); },
    [] { return true; },
    [] { return true; },
    [] { return next_address.load(); },
    [](void (*callback)(const LmpPinnedEvent*)) { return on_pinned = callback, true; },
    [] { return true; },
};

struct Tensor {
  int device;
  uint64_t address;
  int64_t bytes;

  void send(int kind, int64_t size) const {
    const LmpEvent event{kind, device, address, size};
    on_event(&event);
  }

  int64_t announced() const { return bytes <= 1 << 20 ? bytes : 0; }

  void allocate() const {
    Device& owner = devices[device];
    std::lock_guard guard(owner.lock);
    owner.totals.reserved += bytes;
    send(LMP_SEGMENT, bytes);
    send(LMP_ALLOCATE, announced());
    owner.totals.active = owner.totals.allocated += bytes;
    owner.ever_allocated += bytes;
    owner.peak = std::max(owner.peak, owner.totals.allocated);
  }

  void release() const {
    Device& owner = devices[device];
    std::lock_guard guard(owner.lock);
    owner.totals.allocated -= bytes;
    send(LMP_FREE, announced());
    send(LMP_FREE_DONE, 0);
    owner.totals.active -= bytes;
    owner.totals.reserved -= bytes;
    send(LMP_SEGMENT, -bytes);
  }
};

// Ledger 0 is on throughout and explains. The others are switched at random.
Ledger ledgers[kLedgers];
Function* functions[kLedgers][kFunctions];
Recorder& recorder = Recorder::instance();

void check_ownership(const Report& report) {
  CHECK(!report.saw_fault && !report.saw_miscount);
  for (const DeviceReport& device : report.devices) {
    int64_t at_peak = 0, in_timeline = 0, in_kinds = 0;
    for (const PathReport& path : report.paths)
      for (const OwnedReport& owned : path.owned) {
        CHECK(owned.live >= 0 && owned.at_peak >= 0);
        if (owned.device == device.device) at_peak += owned.at_peak;
      }
    for (const Point& point : device.timeline) in_timeline = std::max(in_timeline, point.allocated);
    for (const GroupReport& group : device.at_peak.groups) in_kinds += group.bytes;
    for (const ReserveReport& segments : device.reserve) CHECK(segments.used <= segments.bytes);
    CHECK(at_peak <= device.peak && in_kinds == at_peak && in_timeline == device.peak);
  }
}

class Program {
 public:
  explicit Program(uint64_t seed) : random_(seed) {}
  ~Program() {
    for (const Tensor& tensor : tensors_) tensor.release();
  }

  void call(int function, int fuel) {
    note(function, CodeEvent::kEnter, 0);
    for (int lines = 1 + below(8); lines > 0; --lines) {
      note(function, CodeEvent::kLine, 1 + below(20));
      const int choice = below(100);
      if (choice < 35) make_tensor();
      else if (choice < 70) drop_tensor();
      else if (choice < 78 && fuel > 0) call_module(fuel - 1);
      else if (choice < 82 && fuel > 0) call_in_scope(fuel - 1);
      else if (choice < 94 && fuel > 0) call(1 + below(kFunctions - 1), fuel - 1);
      else if (choice < 96 && fuel > 0) backward(fuel - 1);
      else if (choice == 96) run_out_of_memory();
      else if (choice == 97) switch_a_ledger();
      else if (choice == 98) pin_and_release();
    }
    note(function, CodeEvent::kLeave, 0);
  }

  // Anything that reads the accounts replays the journal itself, and leaves the helper thread nothing to do.
  // This reads nothing, and pauses as a program does while it waits for its GPU.
  void only_allocate(int rounds) {
    note(0, CodeEvent::kEnter, 0);
    for (int round = 0; round < rounds; ++round) {
      note(0, CodeEvent::kLine, 1 + below(20));
      below(2) ? make_tensor() : drop_tensor();
      if (round % 256 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    while (!tensors_.empty()) drop_tensor();
    note(0, CodeEvent::kLeave, 0);
  }

 private:
  int below(int limit) { return random_() % limit; }

  void note(int function, CodeEvent::Kind kind, int line) {
    std::lock_guard guard(gil);
    for (int index = 0; index < kLedgers; ++index)
      if (ledgers[index].on) recorder.note(functions[index][function], kind, line);
  }

  void call_module(int fuel) {
    std::unique_lock held(gil);
    bool in_autocast;
    const int flags = recorder.enter_module(&in_autocast);
    recorder.note(nullptr, CodeEvent::kEnterModule,
                  flags | kRepeated | below(3) << kModelShift | 1 << below(15) << kCastShift);
    held.unlock();
    call(1 + below(kFunctions - 1), fuel);
    held.lock();
    recorder.leave_module();
  }

  void call_in_scope(int fuel) {
    const int origin = 1 + below(kHidesReads);
    std::unique_lock held(gil);
    recorder.note(nullptr, CodeEvent::kEnterScope, origin);
    held.unlock();
    call(1 + below(kFunctions - 1), fuel);
    held.lock();
    recorder.note(nullptr, CodeEvent::kLeaveScope, origin);
  }

  void make_tensor() {
    const LmpOperatorSink& sink = Recorder::operator_sink;
    const uint64_t before = *sink.allocations();
    const Tensor& tensor = tensors_.emplace_back(Tensor{below(kDevices), next_address += 1 << 24, 512 << below(15)});
    tensor.allocate();
    CHECK(sink.claim(tensor.address, before) && !sink.claim(tensor.address, before));
    const LmpTensor description{"aten::add", "Float", "Half", true, 1, {tensor.bytes / 4}};
    sink.describe(tensor.device, tensor.address, &description);
    sink.read(tensors_[below(tensors_.size())].address, below(2));
    sink.nodes_recorded(1, tensor.address, tensor.address + 1);
  }

  void drop_tensor() {
    if (tensors_.empty()) return;
    std::swap(tensors_[below(tensors_.size())], tensors_.back());
    tensors_.back().release();
    tensors_.pop_back();
  }

  void pin_and_release() {
    const LmpPinnedEvent made{next_address += 1 << 24, 4096, 3000}, released{made.address, -made.bytes, 0};
    on_pinned(&made);
    on_pinned(&released);
  }

  void run_out_of_memory() {
    const Tensor request{below(kDevices), 0, 0};
    std::unique_lock guard(devices[request.device].lock);
    request.send(LMP_OUT_OF_MEMORY, int64_t{1} << 40);
    guard.unlock();
    std::lock_guard held(gil);
    recorder.confirm_failure();
  }

  void backward(int fuel) {
    std::unique_lock held(gil);
    recorder.enter_backward(below(2), below(2));
    held.unlock();
    std::thread engine([number = backward_numbers.back(), seed = random_(), fuel] {
      backward_numbers.push_back(number);
      Recorder::operator_sink.node_running(1, next_address, "AddBackward0");
      Program(seed).call(1, fuel);
    });
    make_tensor();
    engine.join();
    held.lock();
    recorder.leave_backward();
  }

  void switch_a_ledger() {
    std::lock_guard guard(gil);
    Ledger& ledger = ledgers[1 + below(kLedgers - 1)];
    check_ownership(recorder.report(ledger));
    ledger.on ? recorder.switch_off(ledger) : recorder.switch_on(ledger);
  }

  std::mt19937_64 random_;
  std::vector<Tensor> tensors_;
};

void check_flat_map(uint64_t seed) {
  std::mt19937_64 random(seed);
  FlatMap<uint64_t> flat;
  std::map<uint64_t, uint64_t> expected;
  for (int round = 0; round < 50'000; ++round) {
    const uint64_t key = 512 * (1 + random() % 3000);
    CHECK(flat.find(key) ? *flat.find(key) == expected.at(key) : !expected.count(key));
    if (random() % 2) flat.set(key, expected[key] = random());
    else flat.erase(key), expected.erase(key);
  }
  CHECK(flat.size() == expected.size());
}

}  // namespace

int main(int, char** arguments) {
  const uint64_t seed = std::atoi(arguments[1]);
  check_flat_map(seed);
  recorder.attach(&probe);
  CHECK(recorder.watch_pinned(&probe));
  for (int index = 0; index < kLedgers; ++index) {
    for (Function*& function : functions[index]) function = ledgers[index].add_function(1, false);
    recorder.add(ledgers[index]);
  }
  ledgers[0].explain();
  recorder.switch_on(ledgers[0]);

  std::vector<std::thread> threads;
  for (int index = 0; index < 4; ++index)
    threads.emplace_back([=] {
      Program program(seed * 10 + index);
      for (int round = 0; round < 150; ++round) program.call(0, 5);
    });
  for (std::thread& thread : threads) thread.join();

  constexpr int kRounds = 20'000;  // each writes about three entries
  const uint64_t helped_before = recorder.entries_replayed_by_helper();
  for (size_t index = 0; index < threads.size(); ++index)
    threads[index] = std::thread([=] { Program(seed * 20 + index).only_allocate(kRounds); });
  for (std::thread& thread : threads) thread.join();
  CHECK(recorder.entries_replayed_by_helper() - helped_before >= threads.size() * kRounds);

  // Function 0 is below every allocation, on its own thread or through backward().
  const Report report = recorder.report(ledgers[0]);
  check_ownership(report);
  CHECK(report.devices.size() == kDevices && !report.failures.empty() && !report.pinned.empty());
  for (const PinnedReport& pinned : report.pinned) CHECK(pinned.net == 0 && pinned.at_peak % 4096 == 0);
  for (const DeviceReport& device : report.devices) {
    int64_t allocated = 0, at_peak = 0;
    for (const LineReport& line : report.lines)
      for (const UsageReport& usage : line.usage)
        if (line.function == 0 && usage.device == device.device) allocated += usage.usage.allocated;
    for (const PathReport& path : report.paths)
      for (const OwnedReport& owned : path.owned)
        if (owned.device == device.device) CHECK(owned.live == 0), at_peak += owned.at_peak;
    CHECK(allocated == devices[device.device].ever_allocated);
    CHECK(device.peak == devices[device.device].peak && at_peak == device.peak && device.end == 0);
  }
  for (Ledger& ledger : ledgers) recorder.remove(ledger);
  std::puts("exact");
}
