// Reads single attributes from sysfs.
#pragma once

#include <string>

namespace gpualloc::gpu {

/// Returns the contents of `path` without surrounding whitespace, or an empty string if it is unreadable.
std::string read_sysfs_value(const std::string& path);

/// Returns a value that changes whenever the entry at `path` is recreated, as when its driver is reloaded.
/// It is empty if the entry does not exist.
std::string get_sysfs_generation(const std::string& path);

}  // namespace gpualloc::gpu
