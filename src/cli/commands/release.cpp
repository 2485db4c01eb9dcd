// The gpufree command.
#include "gpualloc/cli/commands/release.hpp"

#include "gpualloc/alloc/release.hpp"
#include "gpualloc/cli/commands/local_context.hpp"
#include "gpualloc/scheduler/detection.hpp"

namespace gpualloc::cli {

void run_release(const Options& options) {
    const auto caller_scheduler = scheduler::detect_scheduler(os::get_procfs());
    alloc::NodeContext context = open_local_context(options.directory, *caller_scheduler);
    alloc::release_grants(context, {.name = options.label, .pid = options.pid, .force = options.force});
}

}  // namespace gpualloc::cli
