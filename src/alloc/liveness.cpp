// Determines which holders and waiters of a ledger are dead.
#include "gpualloc/alloc/liveness.hpp"

#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <set>
#include <utility>

#include "gpualloc/alloc/surviving_processes.hpp"
#include "gpualloc/os/process_table.hpp"

namespace gpualloc::alloc {

namespace {

constexpr std::size_t max_entries_for_full_check = 12;
/// A driver takes over 100 ms to release a killed process's memory.
constexpr std::chrono::seconds killed_process_timeout{2};

bool is_process_dead(const os::ProcessSource& processes, ProcessId process, LivenessCheck check) {
    if (check == LivenessCheck::pid_only) return !processes.pid_exists(process.pid);
    return processes.get_process_state(process) == os::ProcessState::dead;
}

bool is_liveness_file_missing(const Grant& grant) {
    return !grant.liveness_file.empty() && ::access(grant.liveness_file.c_str(), F_OK) != 0 &&
           errno == ENOENT;
}

using DeadHolders = std::vector<std::pair<const Grant*, const Holder*>>;

/// Adds `dead_holders` and their survivors to `report`, and returns all the survivors.
std::vector<ProcessId> report_dead_holders(const DeadHolders& dead_holders, const Ledger& ledger,
                                           const os::ProcessSource& processes, LivenessReport& report) {
    std::set<int> dead_pids;
    for (const auto& [grant, holder] : dead_holders) dead_pids.insert(holder->process.pid);
    // The table is created after all deaths were observed, so it contains every survivor.
    os::ProcessTable table(processes, std::move(dead_pids));

    std::vector<ProcessId> all_survivors;
    for (const auto& [grant, holder] : dead_holders) {
        auto survivors = find_surviving_processes(*holder, *grant, ledger, processes, table);
        if (!survivors) continue;
        for (const Holder& survivor : *survivors) all_survivors.push_back(survivor.process);
        report.dead_holders[{grant->id, holder->process}] = std::move(*survivors);
        if (grant->supervisor.pid != 0 &&
            processes.get_process_state(grant->supervisor) == os::ProcessState::running) {
            report.running_supervisors.insert(grant->supervisor);
        }
    }
    return all_survivors;
}

}  // namespace

LivenessCheck choose_liveness_check(const Ledger& ledger) {
    return ledger.grants.size() <= max_entries_for_full_check ? LivenessCheck::start_time
                                                              : LivenessCheck::pid_only;
}

void find_dead_entries(const Ledger& ledger, const os::ProcessSource& processes, LivenessCheck check,
                       LivenessReport& report) {
    DeadHolders dead_holders;
    for (const Grant& grant : ledger.grants) {
        for (const Holder& holder : grant.holders) {
            if (is_process_dead(processes, holder.process, check)) dead_holders.emplace_back(&grant, &holder);
        }
        if (is_liveness_file_missing(grant))
            report.missing_liveness_files.insert({grant.id, grant.request_process});
    }

    // When `kill -KILL` ends a command, the shell's wait can return before the command has exited. Its GPUs
    // must be free for the next call, so wait for survivors that are being killed.
    const auto deadline = std::chrono::steady_clock::now() + killed_process_timeout;
    while (!dead_holders.empty()) {
        const std::vector<ProcessId> survivors = report_dead_holders(dead_holders, ledger, processes, report);
        bool has_any_exited = false;
        for (const ProcessId survivor : survivors) {
            const auto timeout =
                std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
            if (timeout.count() > 0) has_any_exited |= processes.wait_if_killed(survivor, timeout);
        }
        if (!has_any_exited) break;
    }

    // In a long queue, WaiterNotifier finds the zombies among the waiters that matter.
    const bool is_short_queue = ledger.waiters.size() <= max_entries_for_full_check;
    for (const Waiter& waiter : ledger.waiters) {
        if (is_process_dead(processes, waiter.process, is_short_queue ? check : LivenessCheck::pid_only)) {
            report.dead_waiters.insert(waiter.process);
        }
    }
}

}  // namespace gpualloc::alloc
