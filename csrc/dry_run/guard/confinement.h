// Has the kernel refuse what goes round the guard's functions. The kernel cannot send a call elsewhere, only refuse it.
#pragma once

namespace dry_run {

// These calls have the same numbers on every architecture, and older headers lack them.
constexpr long kIoUringSetup = 425, kOpenat2 = 437;

// As the sixth argument of `connect`, it shows the kernel that the guard has allowed this call.
constexpr long kAllowedByGuard = 0x6d656d70;

// Whether a program makes its system calls itself, so that no preloaded function can take their place.
bool makes_own_system_calls(const char* stored);

// For a process that is about to become such a program. From now on it can change only what is kept, and cannot
// connect. False, with errno set, if the kernel has no way to see to that.
bool confine_strictly();

}  // namespace dry_run
