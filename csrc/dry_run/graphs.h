#pragma once

namespace dry_run {

enum class Node { kKernel, kProduct };

// Work that is queued while this thread captures a graph becomes one of its nodes.
void count_node(Node node);

}  // namespace dry_run
