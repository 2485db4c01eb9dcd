// The commands that yield GPUs: an allocation, --current and --rank.
#include "gpualloc/cli/commands/allocate.hpp"

#include <fmt/format.h>

#include <unistd.h>

#include <chrono>
#include <utility>

#include "gpualloc/alloc/allocator.hpp"
#include "gpualloc/alloc/current_grant.hpp"
#include "gpualloc/alloc/rejection_message.hpp"
#include "gpualloc/alloc/request_builder.hpp"
#include "gpualloc/base/log.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/cli/commands/local_context.hpp"
#include "gpualloc/cli/output/assignment_output.hpp"
#include "gpualloc/cli/output/stdout_writer.hpp"
#include "gpualloc/os/exec.hpp"
#include "gpualloc/scheduler/detection.hpp"
#include "gpualloc/supervisor/supervised_command.hpp"

namespace gpualloc::cli {
namespace {

DeviceIdFormat get_device_id_format(OutputFormat format) {
    if (format == OutputFormat::list) return DeviceIdFormat::list;
    return format == OutputFormat::uuid ? DeviceIdFormat::uuids : DeviceIdFormat::variables;
}

/// Applies the options to `request` and allocates it. Throws if it is rejected.
alloc::Assignment allocate_request(alloc::NodeContext& context, AllocationRequest request,
                                   const Options& options) {
    request.amount = options.amount;
    request.filter = options.filter;
    request.label = options.label;
    alloc::Deadline deadline;
    if (options.wait_timeout) deadline = std::chrono::steady_clock::now() + *options.wait_timeout;
    return alloc::require_assignment(alloc::allocate(context, std::move(request), deadline), context);
}

void print_assignment(const alloc::Assignment& assignment, const Options& options) {
    print_text(format_assignment(assignment, options.invocation.format));
}

[[noreturn]] void exec_with_assignment(const alloc::Assignment& assignment, const Options& options) {
    os::exec_program(options.program_args, os::read_original_environment(), assignment.make_variables());
}

void allocate_for_shell(alloc::NodeContext& context, const Options& options) {
    AllocationRequest request = alloc::make_shell_request(context, options.pid);
    request.id_format = get_device_id_format(options.invocation.format);
    const bool is_printed_on_terminal = !options.pid && ::isatty(STDOUT_FILENO) != 0;
    // Someone who types the bare command has not chosen to run later commands under this grant.
    const bool is_bare_call = !options.amount && options.filter == GpuFilter{};
    if (is_printed_on_terminal && is_bare_call && !request.holders.empty())
        request.holders.front().is_tentative = true;

    const alloc::Assignment assignment = allocate_request(context, std::move(request), options);
    print_assignment(assignment, options);
    if (!assignment.is_new_grant) return;
    const Holder& holder = assignment.grant.holders.front();
    if (is_printed_on_terminal) {
        log::warn(fmt::format("this shell now holds GPU {}; run gpufree to release it",
                              text::format_ranges(assignment.grant.gpus)));
    }
    if (holder.search_keys.markers == MarkerRange{}) {
        log::warn(fmt::format(
            "cannot set RLIMIT_LOCKS of process {}, so a program that detaches from it will not keep "
            "the GPUs; use gpualloc -- CMD",
            holder.process.pid));
    }
}

/// `gpualloc -- PROGRAM`. A program that runs in an existing grant needs no supervisor.
[[noreturn]] void allocate_and_run_program(alloc::NodeContext& context, const Options& options) {
    const std::string& program = options.program_args.front();
    // Checked before allocating, so that a mistyped name does not fail only after a long wait.
    os::require_executable(program);
    AllocationRequest request = alloc::make_command_request(context, program);
    request.id_format = DeviceIdFormat::variables;
    const alloc::Assignment assignment = allocate_request(context, std::move(request), options);
    if (!assignment.is_new_grant) exec_with_assignment(assignment, options);
    supervisor::run_supervised_command(context, assignment, options.program_args);
}

}  // namespace

void run_allocate(const Options& options) {
    const auto caller_scheduler = scheduler::detect_scheduler(os::get_procfs());
    alloc::NodeContext context = open_local_context(options.directory, *caller_scheduler);
    if (options.invocation.has_program) {
        allocate_and_run_program(context, options);
    } else {
        allocate_for_shell(context, options);
    }
}

void run_current(const Options& options) {
    const auto caller_scheduler = scheduler::detect_scheduler(os::get_procfs());
    alloc::NodeContext context = open_local_context(options.directory, *caller_scheduler);
    print_assignment(alloc::get_current_assignment(context, options.label), options);
}

void run_rank(const Options& options) {
    const auto caller_scheduler = scheduler::detect_scheduler(os::get_procfs());
    alloc::NodeContext context = open_local_context(options.directory, *caller_scheduler);
    if (options.invocation.has_program) {
        os::require_executable(options.program_args.front());
        exec_with_assignment(alloc::assign_rank_gpu(context), options);
    } else {
        print_assignment(alloc::assign_rank_gpu(context), options);
    }
}

}  // namespace gpualloc::cli
