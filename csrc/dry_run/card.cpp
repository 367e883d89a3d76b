#include "card.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <utility>

namespace dry_run {
namespace {

thread_local int last_error = kOk;

// The format is that of Card.to_environment in line_memprof/dry_run/cards.py.
Card* read_card() {
  auto* result = new Card{};
  const char* description = std::getenv("LINE_MEMPROF_DRY_RUN");
  std::istringstream fields(description ? description : "");
  fields >> result->count >> result->capacity >> result->context_bytes >> result->major >> result->minor >>
      result->multiprocessors >> result->shared_memory >> std::ws;
  std::getline(fields, result->name);
  result->limit = result->capacity;
  if (const char* shown = std::getenv("LINE_MEMPROF_DRY_RUN_SHOWN")) result->capacity = std::atoll(shown);
  return result;
}

const Card*& current_card() {
  static const Card* instance = read_card();  // never destroyed: torch calls in during exit
  return instance;
}

int card_named(const std::string& name) {
  for (int number = 0; number < card().count; ++number)
    if (name == std::to_string(number) || name == uuid_of(number)) return number;
  return -1;
}

// As with the real driver, the list ends at the first card that does not exist.
std::vector<int>* read_visible_cards() {
  auto* visible = new std::vector<int>;
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  for (int number = 0; !list && number < card().count; ++number) visible->push_back(number);
  std::istringstream names(list ? list : "");
  for (std::string name; std::getline(names >> std::ws, name, ',') && card_named(name) >= 0;)
    visible->push_back(card_named(name));
  return visible;
}

const std::vector<int>*& current_visible_cards() {
  static const std::vector<int>* visible = nullptr;
  return visible;
}

}  // namespace

const Card& card() { return *current_card(); }

// The chips made for data centres are taken to share a board with a switch, unless they come as plug-in cards.
bool has_nvlink() {
  const bool is_plug_in = card().name.ends_with("PCIe") || card().name.ends_with("NVL");
  return !is_plug_in && (card().major == 9 || card().major == 10 || (card().major < 9 && card().minor == 0));
}

bool has_multicast() { return has_nvlink() && card().major >= 9 && card().count > 1; }

// For a trial that was forked before CUDA started, and for a serving engine: see line_memprof/dry_run/engines.py.
EXPORT void line_memprof_read_card_again() {
  const int count_before = card().count;
  current_card() = read_card();
  if (card().count != count_before) current_visible_cards() = nullptr;
}

const std::vector<int>& visible_cards() {
  auto& visible = current_visible_cards();
  if (!visible) visible = read_visible_cards();  // when CUDA starts, since programs set the variable themselves
  return *visible;
}

bool exists(int device) { return device >= 0 && size_t(device) < visible_cards().size(); }

std::string uuid_of(int card_number) {
  char text[48];
  std::snprintf(text, sizeof text, "GPU-00000000-0000-0000-0000-0000000000%02x", card_number + 1);
  return text;
}

int& current_device() {
  thread_local int device = 0;
  return device;
}

int fail(int status) { return last_error = status; }

void* new_handle() {
  static std::atomic<uintptr_t> next{1 << 20};
  return reinterpret_cast<void*>(next += 256);  // torch keeps flags in a stream's low bits
}

EXPORT int cudaGetLastError() { return std::exchange(last_error, kOk); }
EXPORT int cudaPeekAtLastError() { return last_error; }

}  // namespace dry_run
