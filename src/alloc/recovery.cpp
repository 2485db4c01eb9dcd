// Reconstructs the ledger from the jobs and processes that are running.
#include "gpualloc/alloc/recovery.hpp"

#include <algorithm>
#include <ctime>
#include <map>
#include <set>
#include <utility>

#include "gpualloc/alloc/ledger_transaction.hpp"
#include "gpualloc/alloc/node_snapshot.hpp"
#include "gpualloc/alloc/request_builder.hpp"
#include "gpualloc/base/error.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/core/allocation_policy.hpp"
#include "gpualloc/core/grant_tree.hpp"
#include "gpualloc/core/job_grant.hpp"
#include "gpualloc/core/reaping.hpp"
#include "gpualloc/os/system_info.hpp"
#include "gpualloc/store/grant_mirror.hpp"
#include "gpualloc/store/ledger_codec.hpp"

namespace gpualloc::alloc {

namespace {

/// Resolves the entries of a device list, and ignores those that name no GPU.
GpuList resolve_device_list(const Node& node, std::string_view device_list) {
    std::set<int> indexes;
    for (const std::string_view name : text::split(device_list, ", ")) {
        if (const auto index = find_gpu(node, name)) indexes.insert(*index);
    }
    return {indexes.begin(), indexes.end()};
}

Ledger make_aligned_empty_ledger(const Node& node) {
    Ledger ledger = make_empty_ledger();
    ledger.align_with_node(node);
    return ledger;
}

/// Adds the grants of `source` whose ids `target` lacks, unless they are from another boot or namespace.
void merge_grants(Ledger& target, Ledger source, const Node& node) {
    if (source.boot_id != target.boot_id || source.namespace_id != target.namespace_id)
        reap_previous_boot(source, 0);
    source.align_with_node(node);
    std::set<std::string> ids;
    for (const Grant& grant : target.grants) ids.insert(grant.id);
    for (Grant& grant : source.grants) {
        if (has_gpu_identities(node))
            std::erase_if(grant.gpus, [&](int index) { return index >= std::ssize(node.gpus); });
        if (ids.insert(grant.id).second) target.grants.push_back(std::move(grant));
    }
}

/// Like merge_grants, but keeps the grants of an earlier boot for the history.
void merge_ledger_file(Ledger& target, Ledger source, const Node& node) {
    if (!source.boot_id.empty() && source.boot_id != target.boot_id) {
        reap_previous_boot(source, std::time(nullptr));
        target.ended_grants = std::exchange(source.ended_grants, {});
    }
    merge_grants(target, std::move(source), node);
}

void adopt_running_jobs(NodeContext& context, Ledger& ledger, const Node& node) {
    for (const auto& [job, saved_ledger, device_lists] : context.get_scheduler().list_running_jobs()) {
        if (saved_ledger) {
            merge_grants(ledger, store::salvage_ledger(*saved_ledger), node);
            continue;
        }
        // The job started before the hooks were installed, so its environment is the only record of its GPUs.
        if (ledger.find_grant(job.id) || job.controller.pid == 0) continue;
        Grant grant = make_job_grant(job, GrantKind::hook, std::time(nullptr));
        for (const std::string& device_list : device_lists) {
            if (grant.gpus.empty()) grant.gpus = resolve_device_list(node, device_list);
        }
        if (!grant.gpus.empty()) ledger.add_grant(std::move(grant));
    }
}

/// Processes that may need one grant: the topmost ones with one marker, or a single unmarked one.
struct AdoptionCandidate {
    std::vector<Holder> holders;  ///< oldest first
    GpuList gpus;                 ///< empty if unknown
};

GpuList read_environment_gpus(const os::ProcessSource& processes, int pid, const Node& node) {
    const auto environment = processes.read_environment(pid);
    if (!environment) return {};
    auto device_list = os::find_variable(*environment, "ROCR_VISIBLE_DEVICES");
    if (!device_list) device_list = os::find_variable(*environment, "CUDA_VISIBLE_DEVICES");
    return resolve_device_list(node, device_list.value_or(""));
}

/// A shell's initial environment lacks what it has exported since, so the GPUs are those of all `members`.
/// This process counts for that, but is no holder.
AdoptionCandidate make_marked_candidate(ProcessMarker marker, const std::map<int, os::ProcessInfo>& members,
                                        const os::ProcessSource& processes, const Node& node) {
    AdoptionCandidate candidate;
    std::set<int> gpus;
    for (const auto& [pid, process] : members) {
        for (const int index : read_environment_gpus(processes, pid, node)) gpus.insert(index);
        if (pid != processes.get_own_pid() && !members.contains(process.parent_pid))
            candidate.holders.push_back(
                {.process = process.id, .search_keys = {.markers = {marker, marker}}});
    }
    std::ranges::sort(candidate.holders, started_before, &Holder::process);
    candidate.gpus.assign(gpus.begin(), gpus.end());
    return candidate;
}

/// Returns the processes whose marker belongs to no grant and, with `include_unmarked`, the unmarked ones
/// whose environment names GPUs of `node`. The oldest is first.
std::vector<AdoptionCandidate> find_adoption_candidates(const os::ProcessSource& processes,
                                                        const Ledger& ledger, const Node& node,
                                                        bool include_unmarked) {
    std::vector<AdoptionCandidate> candidates;
    std::map<ProcessMarker, std::map<int, os::ProcessInfo>> processes_by_marker;
    for (const int pid : processes.list_pids()) {
        const ProcessMarker marker = processes.read_marker(pid).value_or(no_marker);
        if (marker == supervisor_marker || (marker == no_marker && !include_unmarked)) continue;
        const auto process = processes.read_process(pid);
        if (!process || process->has_exited()) continue;
        if (marker != no_marker) {
            processes_by_marker[marker].emplace(pid, *process);
        } else if (pid != processes.get_own_pid()) {
            GpuList gpus = read_environment_gpus(processes, pid, node);
            if (!gpus.empty()) candidates.push_back({{{.process = process->id}}, std::move(gpus)});
        }
    }
    for (const auto& [marker, members] : processes_by_marker) {
        const auto has_marker = [key = marker](const Grant& grant) { return grant.has_marker(key); };
        if (std::ranges::any_of(ledger.grants, has_marker)) continue;
        AdoptionCandidate candidate = make_marked_candidate(marker, members, processes, node);
        if (!candidate.holders.empty()) candidates.push_back(std::move(candidate));
    }
    std::ranges::sort(candidates, {},
                      [](const AdoptionCandidate& candidate) { return candidate.holders.front().process; });
    return candidates;
}

/// Creates a grant for each candidate that no grant covers. Returns those whose GPUs are unknown.
std::vector<UnknownHolder> adopt_running_processes(NodeContext& context, Ledger& ledger, const Node& node,
                                                   bool include_unmarked) {
    const os::ProcessSource& processes = context.get_processes();
    std::vector<UnknownHolder> unknown_holders;
    for (auto& [holders, gpus] : find_adoption_candidates(processes, ledger, node, include_unmarked)) {
        const ProcessId process = holders.front().process;
        os::Ancestry ancestry = processes.read_ancestry(process.pid);
        if (ancestry.empty()) continue;
        const auto credentials = processes.read_credentials(process.pid);
        const CallerContext owner =
            identify_process(context, std::move(ancestry), credentials ? credentials->real_uid : unknown_uid);

        // Under a hook's grant, the environment may count GPUs within a device cgroup and not on the node.
        const Grant* enclosing_grant = find_enclosing_grant(ledger, owner.caller);
        if (enclosing_grant && ledger.get_root_grant(*enclosing_grant).kind == GrantKind::hook) continue;
        const bool is_covered = enclosing_grant && std::ranges::includes(enclosing_grant->gpus, gpus);
        const bool is_marked = holders.front().search_keys.markers != MarkerRange{};
        if (is_covered && (!is_marked || gpus.empty())) continue;
        if (gpus.empty()) {
            for (const Holder& holder : holders) {
                if (const auto info = processes.read_process(holder.process.pid))
                    unknown_holders.push_back({holder.process.pid, owner.caller.uid, info->name});
            }
            continue;
        }
        Grant grant = make_user_grant({.caller = owner.caller,
                                       .request_process = process,
                                       .holders = holders,
                                       .holder_name = owner.ancestry.front().name},
                                      std::time(nullptr));
        grant.gpus = std::move(gpus);
        if (is_covered) grant.parent_id = enclosing_grant->id;
        ledger.add_grant(std::move(grant));
    }
    return unknown_holders;
}

/// Returns nullopt if `contents` is corrupt, or is from another PID namespace of this boot.
std::optional<Ledger> try_parse_usable_ledger(const std::string& contents) {
    try {
        Ledger ledger = store::parse_ledger(contents, "");
        if (ledger.boot_id == os::get_boot_id() && ledger.namespace_id != os::get_namespace_id())
            return std::nullopt;
        return ledger;
    } catch (const Error&) {
        return std::nullopt;
    }
}

}  // namespace

Ledger rebuild_ledger(NodeContext& context, bool is_lost) {
    // The first hook of a boot gets here even if its job needs no GPU, so NVML is used only if a running
    // process may name a GPU that the kernel's files do not.
    NodeSnapshot snapshot = read_node_snapshot(context, gpu::ProbeLevel::files);
    const auto is_incomplete = [](const Gpu& gpu) { return gpu.is_partitioned || gpu.uuid.empty(); };
    if (snapshot.needs_inventory && std::ranges::any_of(snapshot.node.gpus, is_incomplete))
        snapshot = read_node_snapshot(context, gpu::ProbeLevel::inventory);
    const Node& node = snapshot.node;
    Ledger ledger = make_aligned_empty_ledger(node);
    adopt_running_jobs(context, ledger, node);
    if (is_lost && !context.get_config().hooks_enabled) adopt_running_processes(context, ledger, node, true);
    return ledger;
}

RepairResult repair_ledger(NodeContext& context, bool adopt_if_absent) {
    const store::StateDirectory& state = context.get_state();
    if (!state.is_caller_admin())
        throw Error(ErrorCode::permission_denied, "only root can repair the ledger");
    const Node node = read_node_snapshot(context, gpu::ProbeLevel::inventory).node;
    RepairResult result{.ledger_path = state.get_ledger_file().get_path(),
                        .allocatable_gpu_count = static_cast<int>(get_allocatable_gpus(node).size())};

    Ledger ledger;
    const auto transform = [&](const store::AtomicFile::Contents& contents) {
        ledger = make_aligned_empty_ledger(node);
        auto usable_ledger = contents ? try_parse_usable_ledger(*contents) : std::nullopt;
        const bool is_corrupt = contents && !usable_ledger;
        const bool is_missing =
            !contents && (adopt_if_absent || state.get_boot_marker_file().read() == os::get_boot_id());
        result.backup_path = is_corrupt ? state.back_up_ledger() : "";

        if (usable_ledger) {
            if (usable_ledger->boot_id == ledger.boot_id) ledger.waiters = usable_ledger->waiters;
            ledger.unknown_fields = usable_ledger->unknown_fields;
            merge_ledger_file(ledger, std::move(*usable_ledger), node);
        }
        adopt_running_jobs(context, ledger, node);
        if (is_corrupt) merge_ledger_file(ledger, store::salvage_ledger(*contents), node);
        result.unknown_holders = adopt_running_processes(context, ledger, node, is_corrupt || is_missing);
        return store::format_ledger(ledger);
    };
    state.get_ledger_file().update(transform, [&] { store::update_grant_mirror(state, ledger); });
    record_ended_grants(state, ledger.ended_grants);
    write_boot_marker(state);

    LedgerTransaction transaction(context);
    transaction.verify_start_times();
    transaction.commit_reaped_entries();
    result.ledger = std::move(transaction).take_ledger();
    return result;
}

}  // namespace gpualloc::alloc
