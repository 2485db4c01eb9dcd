// Keeps a ledger under --dir from granting GPUs that the installed ledger of the same machine also grants.
#include "gpualloc/alloc/single_ledger.hpp"

#include <fmt/format.h>

#include "gpualloc/base/error.hpp"

namespace gpualloc::alloc {

void require_single_ledger(NodeContext& context, const Node& node, const Grant& root_grant) {
    if (context.get_location().is_installed() || root_grant.kind == GrantKind::hook) return;
    if (!has_gpu_identities(node) || !store::is_installed()) return;

    NodeContext installed_context = NodeContext::open({}, context.get_scheduler(), context.get_processes());
    Node installed_node = node;
    for (Gpu& gpu : installed_node.gpus) gpu.is_excluded = false;
    apply_config(installed_context.get_config(), installed_node);
    for (const int index : root_grant.gpus) {
        if (index >= std::ssize(node.gpus)) continue;
        const auto installed_index = find_gpu(installed_node, node.gpus[index].id);
        if (!installed_index || installed_node.gpus[*installed_index].is_excluded) continue;
        throw Error(
            ErrorCode::permission_denied,
            fmt::format(
                "gpualloc is installed here and also grants GPU {}, so --dir {} could give it to two jobs; "
                "omit --dir, or have an admin exclude that GPU in {}",
                index, context.get_location().directory, store::installed_config_directory));
    }
}

}  // namespace gpualloc::alloc
