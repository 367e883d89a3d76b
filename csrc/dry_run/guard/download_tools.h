// Scripts and data loaders often download by starting curl or wget.
#pragma once

namespace dry_run {

// Whether this process is one of those two, with no option by which it would send data.
bool is_download_tool();

}  // namespace dry_run
