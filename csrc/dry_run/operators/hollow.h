// CPU tensors that stand for weights which were not downloaded: see line_memprof/dry_run/hollow.py.
#pragma once

#include <ATen/core/Tensor.h>

namespace dry_run {

// Whether it lies in a hole of a hollow file, or was copied from a tensor that does.
bool is_hollow(const at::Tensor& tensor);

}  // namespace dry_run
