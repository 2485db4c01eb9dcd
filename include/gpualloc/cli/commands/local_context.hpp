// Opens the NodeContext of this host for any command other than a hook.
#pragma once

#include <string>

#include "gpualloc/alloc/node_context.hpp"
#include "gpualloc/os/procfs.hpp"

namespace gpualloc::cli {

/// `directory` is the value of --dir, or empty. The result keeps a reference to `scheduler`.
inline alloc::NodeContext open_local_context(const std::string& directory, alloc::Scheduler& scheduler) {
    return alloc::NodeContext::open({.directory = scheduler.get_state_directory().value_or(directory)},
                                    scheduler, os::get_procfs());
}

}  // namespace gpualloc::cli
