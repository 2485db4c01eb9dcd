// Takes a GPU out of service, and puts it back.
#include "gpualloc/alloc/drain.hpp"

#include <algorithm>
#include <ctime>
#include <utility>

#include <fmt/format.h>

#include "gpualloc/alloc/ledger_transaction.hpp"
#include "gpualloc/alloc/node_snapshot.hpp"
#include "gpualloc/alloc/waiter_notifier.hpp"
#include "gpualloc/base/error.hpp"
#include "gpualloc/base/log.hpp"
#include "gpualloc/store/drains.hpp"

namespace gpualloc::alloc {

namespace {

/// Updates the drains file and returns its new entries. `gpu_index` is nullopt if `gpu_name` is not on the
/// node.
std::vector<Drain> update_drains_file(const store::AtomicFile& file, const Node& node,
                                      const std::string& gpu_name, std::optional<int> gpu_index,
                                      const std::optional<std::string>& reason) {
    std::vector<Drain> drains;
    file.update([&](const store::AtomicFile::Contents& contents) {
        drains = store::parse_drains(contents.value_or(""), file.get_path());
        // A card that has been removed from the node can still be resumed by its id.
        const auto removed_count = std::erase_if(drains, [&](const Drain& drain) {
            return gpu_index ? find_drained_gpu(drain, node) == gpu_index : drain.gpu_id == gpu_name;
        });
        if (!gpu_index && (reason || removed_count == 0)) {
            throw Error(
                ErrorCode::usage,
                fmt::format(
                    "this node has no GPU {}; give a number from gpualloc --status, a PCI address or a UUID",
                    gpu_name));
        }
        if (reason) drains.push_back({*gpu_index, node.gpus[*gpu_index].id, std::time(nullptr), *reason});
        return store::format_drains(drains);
    });
    return drains;
}

}  // namespace

DrainResult set_drain(NodeContext& context, const std::string& gpu_name,
                      const std::optional<std::string>& reason) {
    const store::StateDirectory& state = context.get_state();
    if (!state.is_caller_admin())
        throw Error(ErrorCode::permission_denied, "only root can drain or resume a GPU");

    DrainResult result{.node = read_node_snapshot(context, gpu::ProbeLevel::inventory).node};
    Node& node = result.node;
    const auto gpu_index = find_gpu(node, gpu_name);
    const std::vector<Drain> drains =
        update_drains_file(state.get_drains_file(), node, gpu_name, gpu_index, reason);
    for (Gpu& gpu : node.gpus) gpu.drain_reason.reset();
    apply_drains(drains, node);
    result.card_remains_drained = !reason && gpu_index && node.gpus[*gpu_index].drain_reason;

    try {
        Ledger ledger = LedgerTransaction(context).take_ledger();
        ledger.align_with_node(node);
        WaiterNotifier(context.get_processes()).notify_waiters(ledger);
        if (reason) {
            for (const BlockingGrant& grant : find_blocking_grants(ledger, "", {*gpu_index}))
                result.grant_ids.push_back(grant.id);
        }
    } catch (const std::exception& error) {
        log::warn(error.what());  // the drain is in effect even if the ledger is unusable
    }
    return result;
}

}  // namespace gpualloc::alloc
