// Runs the trust check on every path that root or a hook relies on. Other commands stop at the first
// violation; this collects all of them for --check and --setup.
#pragma once

#include "gpualloc/setup/host_state.hpp"

namespace gpualloc::setup {

/// Sets host.untrusted_paths and host.trust_check_errors. The other members must have been read. The owner
/// and mode of an installed state directory are omitted, because a setup step reports and corrects them.
/// Users may share a directory from --dir that hooks do not use. If its data file names a library and is
/// untrusted, that is in host.config_error.
void inspect_trust(HostState& host);

}  // namespace gpualloc::setup
