// CPU binding of this process.
#pragma once

#include <string>

namespace gpualloc::os {

/// Intersects this process's affinity mask with `cpu_list` ("0-19,40-59"). Leaves the mask unchanged if the
/// intersection is empty.
void narrow_cpu_affinity(const std::string& cpu_list);

}  // namespace gpualloc::os
