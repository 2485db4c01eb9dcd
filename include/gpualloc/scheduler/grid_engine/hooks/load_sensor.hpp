// The load sensor (--load-sensor): reports the host's GPU resources to execd.
#pragma once

#include <string>

namespace gpualloc::grid_engine {

/// Writes one report to stdout for each line on stdin, until "quit" or end of file. Reports 0 while the node
/// cannot allocate. `directory` is the value of --dir, or empty.
void run_load_sensor(const std::string& directory);

}  // namespace gpualloc::grid_engine
