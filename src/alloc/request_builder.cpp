// Builds an AllocationRequest from the process tree: who is calling, and which process will hold the grant.
#include "gpualloc/alloc/request_builder.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include <fmt/format.h>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/log.hpp"
#include "gpualloc/os/file_io.hpp"
#include "gpualloc/os/process_marker.hpp"
#include "gpualloc/os/stdout_reader.hpp"

namespace gpualloc::alloc {

namespace {

os::Ancestry read_own_ancestry(const os::ProcessSource& processes) {
    // A mismatch can also mean that the parent has just exited, so try twice.
    for (int attempt = 0; attempt < 2; ++attempt) {
        os::Ancestry ancestry = processes.read_ancestry(processes.get_own_pid());
        if (!ancestry.empty() && ancestry.front().parent_pid == ::getppid()) return ancestry;
    }
    throw Error(ErrorCode::permission_denied,
                "/proc does not show this PID namespace; call gpualloc outside the container");
}

/// Returns the uid of the process that --pid names. Throws unless the caller may act for it.
unsigned get_permitted_owner(const os::ProcessSource& processes, const os::Ancestry& ancestry, int pid) {
    const auto credentials = processes.read_credentials(pid);
    if (ancestry.empty() || ancestry.front().has_exited() || !credentials) {
        const bool is_hidden = !credentials && processes.pid_exists(pid);
        throw Error(is_hidden ? ErrorCode::permission_denied : ErrorCode::usage,
                    fmt::format("--pid {}: you have no such process", pid));
    }
    if (processes.get_own_uid() != 0 && credentials->real_uid != processes.get_own_uid()) {
        throw Error(ErrorCode::permission_denied,
                    fmt::format("--pid {}: that is another user's process", pid));
    }
    return credentials->real_uid;
}

/// Returns true if `parent` is init or a subreaper that adopted `child`. It would hold the GPUs indefinitely.
/// A process's own child is in its session or is a session leader.
bool is_adoptive_parent(const os::ProcessInfo& parent, const os::ProcessInfo& child) {
    return parent.session_id != child.session_id && (parent.id.pid == 1 || child.session_id != child.id.pid);
}

std::optional<std::size_t> find_holder_index(const os::Ancestry& ancestry) {
    const auto index = os::find_stdout_reader(ancestry);
    return index && !is_adoptive_parent(ancestry[*index], ancestry[*index - 1]) ? index : std::nullopt;
}

/// Returns `process` as a holder with a new marker, if it can be given one.
Holder make_marked_holder(const os::ProcessSource& processes, ProcessId process) {
    Holder holder{.process = process};
    if (processes.can_write_marker(process.pid)) {
        const ProcessMarker marker = os::generate_marker();
        holder.search_keys.markers = {marker, marker};
    }
    return holder;
}

Holder make_requester(const os::ProcessSource& processes, ProcessId process, bool is_tentative) {
    Holder holder = make_marked_holder(processes, process);
    holder.is_requester = true;
    holder.is_tentative = is_tentative;
    return holder;
}

AllocationRequest make_base_request(RequestSource source, CallerContext& caller_context) {
    const char* visible_devices = std::getenv("CUDA_VISIBLE_DEVICES");
    caller_context.caller.visible_devices = visible_devices ? visible_devices : "";
    return {.source = source,
            .caller = std::move(caller_context.caller),
            .request_process = caller_context.own_process,
            .job = std::move(caller_context.job)};
}

}  // namespace

CallerContext identify_process(NodeContext& context, os::Ancestry ancestry, unsigned uid) {
    CallerContext result{
        .caller = {.uid = uid,
                   .hidden_parent_pid = ancestry.back().parent_pid,
                   .marker =
                       context.get_processes().read_marker(ancestry.front().id.pid).value_or(no_marker)},
        .job = context.get_scheduler().find_job(ancestry),
        .own_process = ancestry.front().id};
    for (const os::ProcessInfo& ancestor : ancestry) result.caller.ancestry.push_back(ancestor.id);
    if (result.job) result.caller.job_id = result.job->id;
    result.ancestry = std::move(ancestry);
    return result;
}

CallerContext identify_caller(NodeContext& context, std::optional<int> pid) {
    const os::ProcessSource& processes = context.get_processes();
    os::Ancestry own_ancestry = read_own_ancestry(processes);
    if (!pid) return identify_process(context, std::move(own_ancestry), processes.get_own_uid());

    os::Ancestry ancestry = processes.read_ancestry(*pid);
    const unsigned uid = get_permitted_owner(processes, ancestry, *pid);
    CallerContext result = identify_process(context, std::move(ancestry), uid);
    result.own_process = own_ancestry.front().id;
    return result;
}

int find_parent_thread(const os::ProcessSource& processes, const os::ProcessInfo& parent, int child_pid) {
    if (parent.thread_count <= 1) return 0;
    // The kernel's list can skip a child while another one exits, so search twice.
    for (int attempt = 0; attempt < 2; ++attempt) {
        for (const int thread_id : processes.list_threads(parent.id.pid)) {
            if (std::ranges::count(processes.list_thread_children(parent.id.pid, thread_id), child_pid) == 0)
                continue;
            return thread_id == parent.id.pid ? 0 : thread_id;
        }
    }
    return child_pid;
}

AllocationRequest make_shell_request(NodeContext& context, std::optional<int> pid) {
    CallerContext caller_context = identify_caller(context, pid);
    AllocationRequest request = make_base_request(RequestSource::shell, caller_context);
    request.has_explicit_pid = pid.has_value();

    const os::Ancestry& ancestry = caller_context.ancestry;
    const auto holder_index = pid ? std::optional<std::size_t>(0) : find_holder_index(ancestry);
    if (!holder_index) return request;

    const os::ProcessInfo& holder = ancestry[*holder_index];
    request.holder_name = holder.name;
    request.holder_is_subshell = holder.forked_without_exec;
    const os::ProcessSource& processes = context.get_processes();
    request.holders.push_back(make_requester(processes, holder.id, false));
    if (pid) return request;
    request.holders.front().thread_id =
        find_parent_thread(processes, holder, ancestry[*holder_index - 1].id.pid);

    // The processes in between usually exit at once, but a script among them may be the one that uses the
    // GPUs.
    for (std::size_t index = 1; index < *holder_index; ++index) {
        const os::ProcessInfo& process = ancestry[index];
        request.holders.push_back(process.forked_without_exec ? Holder{process.id}
                                                              : make_requester(processes, process.id, false));
    }
    // The holder may be a wrapper script that echoes the list to a shell, and exits.
    for (auto index = holder_index; (index = os::find_capturing_shell(ancestry, *index));) {
        request.holders.push_back(make_requester(processes, ancestry[*index].id, true));
    }
    return request;
}

AllocationRequest make_command_request(NodeContext& context, const std::string& program) {
    CallerContext caller_context = identify_caller(context);
    AllocationRequest request = make_base_request(RequestSource::command, caller_context);
    request.holders = {make_marked_holder(context.get_processes(), request.request_process)};
    request.holder_name = os::get_base_name(program);
    return request;
}

AllocationRequest make_hook_request(BatchJob job) {
    return {.source = RequestSource::hook, .request_process = job.controller, .job = std::move(job)};
}

}  // namespace gpualloc::alloc
