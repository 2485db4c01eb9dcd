// Collects the state of nodes for --status, --history and the scheduler's load reports.
#include "gpualloc/alloc/node_report.hpp"

#include <utility>

#include <fmt/format.h>

#include "gpualloc/alloc/ledger_transaction.hpp"
#include "gpualloc/alloc/node_snapshot.hpp"
#include "gpualloc/base/log.hpp"
#include "gpualloc/store/ledger_codec.hpp"
#include "gpualloc/store/node_identity.hpp"

namespace gpualloc::alloc {

namespace {

/// Reports another node of a shared directory from its files.
NodeReport read_remote_node_report(const NodeContext& local_context, const store::NodeIdentity& identity) {
    NodeReport report{.name = identity.node_name, .is_verified = false};
    try {
        store::StateLocation location = local_context.get_location();
        location.node_name = identity.node_name;
        location.host_names = {identity.host_name};
        NodeContext context =
            NodeContext::open(location, local_context.get_scheduler(), local_context.get_processes());
        const store::AtomicFile ledger_file = context.get_state().get_ledger_file();
        if (const auto contents = ledger_file.read())
            report.ledger = store::parse_ledger(*contents, ledger_file.get_path());

        // The ledger's count comes from that node's driver, so it takes precedence over GPU=.
        Config config = context.get_config();
        if (report.ledger.gpu_count > 0) config.gpu_count.reset();
        report.node.gpus.resize(report.ledger.gpu_count);
        apply_config(config, report.node);
        apply_drains(context.get_state().read_drains(), report.node);
    } catch (const std::exception& error) {
        report.problem = error.what();
    }
    return report;
}

}  // namespace

NodeReport read_node_report(NodeContext& context, gpu::ProbeLevel level, MissingLedgerPolicy policy) {
    LedgerTransaction transaction(context, policy);
    transaction.verify_start_times();
    NodeSnapshot snapshot = read_node_snapshot(context, level, &transaction.get_ledger());
    transaction.update([&](Ledger& ledger) {
        ledger.align_with_node(snapshot.node);
        return false;
    });
    std::vector<GpuProcess> strays = find_strays(snapshot.gpu_processes, transaction.get_ledger());
    return {.name = context.get_location().node_name,
            .node = std::move(snapshot.node),
            .ledger = std::move(transaction).take_ledger(),
            .strays = std::move(strays),
            .problem = std::move(snapshot.warning)};
}

std::vector<NodeReport> read_status_reports(NodeContext& context, bool all_nodes, bool report_errors) {
    std::vector<NodeReport> reports;
    const auto run_or_report_error = [&](const std::function<void()>& read_reports) {
        try {
            read_reports();
        } catch (const std::exception& error) {
            if (!report_errors) throw;
            log::warn(error.what());
            reports.push_back(
                {.name = context.get_location().node_name, .is_verified = false, .problem = error.what()});
        }
    };
    const auto add_local_report = [&] {
        reports.push_back(read_node_report(context, gpu::ProbeLevel::usage));
    };

    std::vector<store::NodeIdentity> nodes;
    if (all_nodes) run_or_report_error([&] { nodes = store::list_nodes(context.get_state()); });
    for (const store::NodeIdentity& node : nodes) {
        if (node.node_name == context.get_location().node_name) {
            run_or_report_error(add_local_report);
        } else {
            reports.push_back(read_remote_node_report(context, node));
        }
    }
    if (reports.empty()) run_or_report_error(add_local_report);
    return reports;
}

void read_grant_history(NodeContext& context,
                        const std::function<void(const store::HistoryEntry&)>& visitor) {
    const store::StateDirectory& state = context.get_state();
    try {
        LedgerTransaction transaction(context);
        transaction.verify_start_times();
        transaction.commit_reaped_entries();
    } catch (const std::exception& error) {
        log::warn(error.what());  // the history then lacks only the grants that ended since the last call
    }
    if (const std::size_t skipped_count = store::read_history(state, visitor); skipped_count > 0) {
        log::warn(fmt::format("skipped {} damaged line(s) of the history", skipped_count));
    }
}

}  // namespace gpualloc::alloc
