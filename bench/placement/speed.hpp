// Measures the worst-case run time of find_best_placement.
#pragma once

namespace gpualloc::bench {

/// Prints one table and returns whether its requirements are met.
bool measure_placement_speed();

}  // namespace gpualloc::bench
