// The program's work between two events leaves the CPU with no memory of our branches, and it then expects none to be
// taken. These have the compiler lay out the usual case in a straight line.
#pragma once

#define USUALLY(condition) __builtin_expect(!!(condition), 1)
#define RARELY(condition) __builtin_expect(!!(condition), 0)
