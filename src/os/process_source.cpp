// The interface to the system's processes.
#include "gpualloc/os/process_source.hpp"

#include <utility>

#include "gpualloc/base/strings.hpp"

namespace gpualloc::os {

Ancestry ProcessSource::read_ancestry(int pid) const {
    constexpr std::size_t max_depth = 4096;
    Ancestry ancestry;
    while (pid > 0 && ancestry.size() < max_depth) {
        auto process = read_process(pid);
        if (!process) break;
        // A parent cannot have started after its child, unless its PID was reused.
        if (!ancestry.empty() && process->id.start_ticks > ancestry.back().id.start_ticks) break;
        pid = process->parent_pid;
        ancestry.push_back(std::move(*process));
    }
    return ancestry;
}

std::vector<int> ProcessSource::list_children(int pid) const {
    std::vector<int> child_pids;
    for (const int thread_id : list_threads(pid)) {
        const std::vector<int> thread_children = list_thread_children(pid, thread_id);
        child_pids.insert(child_pids.end(), thread_children.begin(), thread_children.end());
    }
    return child_pids;
}

ProcessState ProcessSource::get_process_state(ProcessId id) const {
    const auto process = read_process(id.pid);
    // A live process is unreadable under hidepid, or if the caller has no free descriptor.
    if (!process) return pid_exists(id.pid) ? ProcessState::running : ProcessState::dead;
    if (process->id != id || process->has_exited()) return ProcessState::dead;
    return process->state == 'T' || process->state == 't' ? ProcessState::stopped : ProcessState::running;
}

std::optional<std::string> find_variable(const std::vector<std::string>& environment, std::string_view name) {
    for (std::string_view entry : environment) {
        if (text::consume_until(entry, '=') == name) return std::string(entry);
    }
    return std::nullopt;
}

}  // namespace gpualloc::os
