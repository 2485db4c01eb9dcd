// The checks of --check that concern Grid Engine: the hooks, the load sensor, the resources and the queues.
#pragma once

#include "gpualloc/scheduler/grid_engine/setup/cell_inspection.hpp"
#include "gpualloc/setup/diagnostics.hpp"

namespace gpualloc::grid_engine {

/// True if hooks allocate the GPUs of jobs. With --dir, job scripts may call gpualloc themselves instead.
bool expects_hooks(const Inspection& inspection);

/// Adds to `diagnostics`. Requires a valid data file.
void diagnose_cell(const Inspection& inspection, setup::Diagnostics& diagnostics);

}  // namespace gpualloc::grid_engine
