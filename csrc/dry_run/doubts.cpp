#include "doubts.h"

#include <atomic>
#include <csignal>

#include "card.h"

namespace dry_run {

// Returns whether it was interrupted, since a ctypes callback cannot raise.
using Listener = bool (*)(Doubt, const char*, int, size_t);
static std::atomic<Listener> listener;

EXPORT void line_memprof_listen(Listener chosen) { listener = chosen; }

EXPORT void line_memprof_doubt(Doubt doubt, const char* what, int device, size_t bytes) {
  const Listener tell = listener;
  if (tell && tell(doubt, what, device, bytes)) std::raise(SIGINT);
}

}  // namespace dry_run
