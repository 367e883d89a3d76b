// Counts the work that the operators would do on a real GPU, so that `advise` can say what an edit costs.
#pragma once

#include "tensors.h"

namespace dry_run {

// For an operator that the program called, and not one that another operator's kernel did.
void count_work(const c10::FunctionSchema& schema, const Values& arguments, const Values& outputs);

}  // namespace dry_run
