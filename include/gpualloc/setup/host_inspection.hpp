// Reads a HostState from this machine. It creates and modifies nothing, except the inventory cache in an
// existing state directory and a temporary cgroup.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gpualloc/alloc/node_context.hpp"
#include "gpualloc/base/error.hpp"
#include "gpualloc/setup/host_state.hpp"

namespace gpualloc::setup {

/// The files that a scheduler's integration adds to an installation.
struct SchedulerFiles {
    std::vector<std::string> link_names;
    std::vector<std::string> launcher_paths;
};

/// Stores errors in the result. Throws only if the directory from --dir cannot be opened.
HostState inspect_host(alloc::NodeContext& context, const SchedulerFiles& scheduler_files);

/// Adds `path` with its contents to host.files, if it exists.
void inspect_text_file(HostState& host, const std::string& path);

/// Creates and removes a cgroup, if the caller is root and hooks would isolate jobs on this host.
void inspect_isolation(HostState& host);

/// Calls `function`, and returns the Error or std::system_error that it throws.
std::optional<Error> capture_error(const std::function<void()>& function);

}  // namespace gpualloc::setup
