// Finds, checks and reads a node's data file and topology file. Only alloc::NodeContext calls this.
//
// If the state is installed or the caller is a hook, the data file, its directory, and the files that
// TOPOLOGY= and NVML= name must pass the trust check. A directory from --dir may otherwise be shared with
// other users, who must not be able to run code as the caller: if its data file names a library, both must
// pass.
#pragma once

#include <optional>
#include <string>

#include "gpualloc/core/node_config.hpp"
#include "gpualloc/store/state_directory.hpp"

namespace gpualloc::store {

/// Returns the path of the data file, named after the host, the node or else "default". A file that cannot be
/// examined counts as present, so that reading it reports the error.
std::optional<std::string> find_data_file(const StateLocation& location);

/// Returns the defaults if there is no data file. Throws ErrorCode::config if it is unreadable or invalid.
/// A failed trust check is ErrorCode::permission_denied for a hook and ErrorCode::config otherwise.
Config load_config(const StateLocation& location);

/// Returns the contents of config.topology_path. Throws like load_config.
std::string load_topology_file(const StateLocation& location, const Config& config);

}  // namespace gpualloc::store
