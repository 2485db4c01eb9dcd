// Reads the node's GPUs and their processes.
#include "gpualloc/alloc/node_snapshot.hpp"

#include <algorithm>
#include <array>
#include <ctime>
#include <utility>

#include <fmt/format.h>

#include "gpualloc/alloc/job_cgroup_name.hpp"
#include "gpualloc/base/error.hpp"
#include "gpualloc/base/log.hpp"
#include "gpualloc/core/health_cache.hpp"
#include "gpualloc/gpu/topology_file.hpp"
#include "gpualloc/os/system_info.hpp"
#include "gpualloc/store/health_file.hpp"

namespace gpualloc::alloc {

namespace {

/// Also recognizes a container that shares the host's PID namespace.
bool is_container_cgroup(std::string_view cgroups) {
    return std::ranges::any_of(
        std::array{"/docker/", "/docker-", "/libpod-", "/libpod_parent/", "/kubepods"},
        [&](const char* name) { return cgroups.find(name) != std::string_view::npos; });
}

GpuProcess read_gpu_process(const os::ProcessSource& processes, int gpu_index, int pid) {
    GpuProcess gpu_process{gpu_index, pid};
    const os::Ancestry ancestry = processes.read_ancestry(pid);
    if (ancestry.empty()) return gpu_process;

    const os::ProcessInfo& process = ancestry.front();
    gpu_process.command = process.name;
    if (const auto credentials = processes.read_credentials(pid)) {
        gpu_process.user_name = os::get_user_name(credentials->real_uid);
        gpu_process.is_in_container = credentials->pid_namespace_depth > 0;
    }
    const std::string cgroups = processes.read_cgroups(pid).value_or("");
    // Inside a container, every process is in such a cgroup.
    gpu_process.is_in_container |=
        is_container_cgroup(cgroups) &&
        !is_container_cgroup(processes.read_cgroups(processes.get_own_pid()).value_or(""));
    gpu_process.job_controller_pid = find_job_cgroup_controller(cgroups).value_or(0);
    gpu_process.marker = processes.read_marker(pid).value_or(no_marker);
    for (const os::ProcessInfo& ancestor : ancestry) gpu_process.ancestry.push_back(ancestor.id);
    // An orphan has lost its ancestors, so attribute it through the leader of its process group or session.
    for (const int leader_pid : {process.process_group, process.session_id}) {
        if (std::ranges::count(gpu_process.ancestry, leader_pid, &ProcessId::pid) > 0) continue;
        for (const os::ProcessInfo& ancestor : processes.read_ancestry(leader_pid)) {
            gpu_process.ancestry.push_back(ancestor.id);
        }
    }
    return gpu_process;
}

/// How long an allocation waits for a card that lags behind the others, if it can do without that card.
constexpr std::chrono::milliseconds allocation_stall_timeout{500};

gpu::DiscoveryResult run_discovery(const Config& config, gpu::DiscoveryOptions options) {
    options.vendor = config.vendor;
    options.nvml_library = config.nvml_library;
    options.boot_id = os::get_boot_id();
    return gpu::discover_gpus(options);
}

/// Includes the time in suspend, across which no result may be reused.
std::int64_t get_boot_time_ms() {
    timespec now{};
    ::clock_gettime(CLOCK_BOOTTIME, &now);
    return (std::int64_t{now.tv_sec} * 1000) + (now.tv_nsec / 1'000'000);
}

/// Without a cache the driver is queried again, so a failure to use one is only logged.
void call_ignoring_cache_errors(const auto& function) {
    try {
        function();
    } catch (const std::exception& error) {
        log::debug(error.what());
    }
}

/// Makes a probe give up early on a card that hangs, and skip one that has done so recently.
void avoid_hanging_cards(NodeContext& context, gpu::DiscoveryOptions& options) {
    options.limits.stall_timeout = allocation_stall_timeout;
    options.list_skipped_addresses = [&context] {
        std::vector<std::string> addresses;
        call_ignoring_cache_errors([&] {
            for (const HealthRecord& record : store::read_health_cache(context.get_state()).records) {
                if (record.is_stalled && record.is_fresh(get_boot_time_ms()))
                    addresses.push_back(record.gpu_id);
            }
        });
        return addresses;
    };
}

bool has_pending_health(const Node& node) {
    return std::ranges::any_of(
        node.gpus, [](const Gpu& gpu) { return gpu.status.pending_query == PendingQuery::health; });
}

/// Stores the results for the GPUs that were queried, and applies the stored ones to the others.
void exchange_cached_health(const store::StateDirectory& state, const Ledger* ledger, Node& node) {
    const HealthCache update = make_health_records(
        node, ledger ? ledger->abnormal_end_counts : std::vector<unsigned>(), get_boot_time_ms());
    if (!update.records.empty())
        call_ignoring_cache_errors([&] { store::update_health_cache(state, update); });
    if (!has_pending_health(node)) return;
    call_ignoring_cache_errors([&] {
        const HealthCache cache = store::read_health_cache(state);
        apply_health_cache(cache, get_boot_time_ms(), node);
    });
}

/// Applies the data file and the topology file to `discovery`, and looks up the compute processes.
NodeSnapshot make_snapshot(NodeContext& context, gpu::DiscoveryResult discovery) {
    const Config& config = context.get_config();
    NodeSnapshot snapshot{.node = std::move(discovery.node),
                          .warning = std::move(discovery.warning),
                          .needs_inventory = discovery.needs_inventory};
    Node& node = snapshot.node;

    apply_config(config, node);
    if (const auto gpu_count = std::ssize(get_allocatable_gpus(node)); gpu_count > max_gpus) {
        throw Error(ErrorCode::config, fmt::format("this node has {} GPUs and slices, and the limit is {}; "
                                                   "exclude some with EXCLUDE=",
                                                   gpu_count, max_gpus));
    }
    if (const auto name = find_unmatched_exclusion(config, node); name && !snapshot.needs_inventory) {
        throw Error(ErrorCode::config,
                    fmt::format("EXCLUDE names {}, which is not a GPU of this node; correct it in {}", *name,
                                context.find_data_file().value_or("the data file")));
    }
    if (!config.topology_path.empty() && !node.gpus.empty()) {
        gpu::apply_topology(context.read_topology_file(), config.topology_path, node);
    }
    for (int index = 0; index < std::ssize(node.gpus); ++index) {
        Gpu& gpu = node.gpus[index];
        for (const int pid : std::exchange(gpu.status.compute_pids, {})) {
            GpuProcess process = read_gpu_process(context.get_processes(), index, pid);
            if (is_ignored_process(config, gpu, process.command)) continue;
            gpu.status.compute_pids.push_back(pid);
            snapshot.gpu_processes.push_back(std::move(process));
        }
    }
    return snapshot;
}

NodeSnapshot read_snapshot_with_caches(NodeContext& context, gpu::DiscoveryOptions options,
                                       const Ledger* ledger) {
    // The scheduler answers for the health of a job's GPUs, and keeps other jobs off them.
    if (const gpu::JobDevices* devices = context.get_scheduler().get_job_devices())
        return {.node = {.vendor = devices->vendor, .gpus = std::vector<Gpu>(devices->names.size())}};
    const store::StateDirectory& state = context.get_state();
    options.cached_inventory = state.read_inventory_cache();
    gpu::DiscoveryResult discovery = run_discovery(context.get_config(), std::move(options));
    if (!discovery.new_cache.empty())
        call_ignoring_cache_errors([&] { state.write_inventory_cache(discovery.new_cache); });
    NodeSnapshot snapshot = make_snapshot(context, std::move(discovery));
    exchange_cached_health(state, ledger, snapshot.node);
    apply_drains(state.read_drains(), snapshot.node);
    return snapshot;
}

}  // namespace

NodeSnapshot read_node_snapshot(NodeContext& context, gpu::ProbeLevel level, const Ledger* ledger) {
    gpu::DiscoveryOptions options{.level = level};
    if (level <= gpu::ProbeLevel::inventory) avoid_hanging_cards(context, options);
    return read_snapshot_with_caches(context, std::move(options), ledger);
}

NodeSnapshot read_caller_snapshot(NodeContext& context, const Ledger& ledger, const Grant* existing_grant) {
    // An existing grant needs no health query: the kernel's files show a card that has fallen off the bus,
    // and the health cache one that was failing when the grant was made.
    NodeSnapshot snapshot = read_node_snapshot(
        context, existing_grant ? gpu::ProbeLevel::inventory : gpu::ProbeLevel::files, &ledger);
    gpu::mark_denied_gpus(snapshot.node);
    return snapshot;
}

NodeSnapshot NodeProber::probe_gpus(const Node& node, const GpuList& gpus, const Ledger& ledger,
                                    const std::function<bool()>& should_cancel) {
    const auto has_query = [&](PendingQuery query) {
        return std::ranges::any_of(gpus,
                                   [&](int index) { return node.gpus[index].status.pending_query == query; });
    };
    // A driver without persistence mode starts for one caller at a time, so concurrent calls share one probe.
    store::ProbeLock lock;
    if ((gpus.empty() || has_query(PendingQuery::health)) && !std::exchange(has_tried_lock_, true)) {
        call_ignoring_cache_errors([&] {
            lock = store::acquire_or_await_probe_lock(context_->get_state(), context_->get_processes(),
                                                      deadline_);
        });
    }

    const auto remaining_time =
        std::chrono::ceil<std::chrono::milliseconds>(deadline_ - std::chrono::steady_clock::now());
    gpu::DiscoveryOptions options{.level = gpu::ProbeLevel::inventory,
                                  .limits = {.timeout = std::max(remaining_time, allocation_stall_timeout)}};
    const bool is_retry = has_query(PendingQuery::retry) && !has_query(PendingQuery::health);
    bool was_cancelled = false;
    if (is_retry) {
        options.limits.stall_timeout = options.limits.timeout;
        options.limits.should_cancel = [&] { return was_cancelled = should_cancel && should_cancel(); };
    } else {
        avoid_hanging_cards(*context_, options);
    }
    if (!gpus.empty() && !lock.has_waited) {
        for (const int index : gpus) queried_addresses_.push_back(node.gpus[index].pci_address);
        options.level = gpu::ProbeLevel::health;
        options.queried_addresses = queried_addresses_;
    }
    NodeSnapshot snapshot = read_snapshot_with_caches(*context_, std::move(options), &ledger);

    const bool is_expired = std::chrono::steady_clock::now() >= deadline_;
    for (Gpu& gpu : snapshot.node.gpus) {
        GpuStatus& status = gpu.status;
        const bool was_retried = is_retry && !was_cancelled && status.pending_query == PendingQuery::retry;
        if (status.pending_query == PendingQuery::none || !(is_expired || was_retried)) continue;
        status.pending_query = PendingQuery::none;
        status.cached_abnormal_end_count.reset();
        if (status.fault.empty())
            status.fault = gpu::describe_unknown_state("the GPU driver did not respond in time");
    }
    if (marks_denied_gpus_) gpu::mark_denied_gpus(snapshot.node);
    return snapshot;
}

NodeSnapshot read_stateless_snapshot(NodeContext& context, gpu::ProbeLevel level) {
    return make_snapshot(context, run_discovery(context.get_config(), {.level = level}));
}

}  // namespace gpualloc::alloc
