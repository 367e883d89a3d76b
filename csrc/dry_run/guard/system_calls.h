// File calls that go round libc's named functions: through `syscall()`, or as instructions in a library's own code.
#pragma once

namespace dry_run {

// From now on, this thread's file calls from inside the library that holds this address are guarded too.
//
// Rust's `tempfile`, with which safetensors saves, makes a file through libc and then renames it with an instruction
// of its own. So this is done for each library that makes a temporary file.
void catch_system_calls_of(const void* address);

}  // namespace dry_run
