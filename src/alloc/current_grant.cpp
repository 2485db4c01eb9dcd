// --current and --rank: report the grant that the caller already has.
#include "gpualloc/alloc/current_grant.hpp"

#include <cstdlib>
#include <utility>

#include <fmt/format.h>

#include "gpualloc/alloc/allocator.hpp"

#include "gpualloc/alloc/ledger_transaction.hpp"
#include "gpualloc/alloc/node_snapshot.hpp"
#include "gpualloc/alloc/rejection_message.hpp"
#include "gpualloc/alloc/request_builder.hpp"
#include "gpualloc/base/error.hpp"
#include "gpualloc/base/log.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/core/grant_tree.hpp"
#include "gpualloc/os/cpu_affinity.hpp"

namespace gpualloc::alloc {

namespace {

std::optional<unsigned> read_local_rank() {
    // torchrun's variable comes first, because under an MPI launcher it is torchrun that starts the ranks.
    for (const char* name :
         {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_RANK",
          "MVP_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "SLURM_LOCALID"}) {
        const char* value = std::getenv(name);
        if (!value || *value == '\0') continue;
        // Slurm also sets its variable in a batch script and in an interactive shell, whose programs are not
        // one rank.
        const bool is_single_task = gpu::get_own_variable("SLURM_STEP_NUM_TASKS").value_or("1") == "1";
        if (std::string_view(name) == "SLURM_LOCALID" && std::string_view(value) == "0" && is_single_task)
            continue;
        if (const auto rank = text::parse_integer<unsigned>(value)) return rank;
        throw Error(ErrorCode::usage,
                    fmt::format("{} is \"{}\", expected a non-negative integer", name, value));
    }
    return std::nullopt;
}

/// Returns the grant with `label`, or the enclosing grant if `label` is empty. Assignment::grant has the
/// value of next_rank_index from before `advance_rank_index` increments it.
std::optional<Assignment> find_existing_assignment(NodeContext& context, const CallerContext& caller_context,
                                                   const std::string& label, bool advance_rank_index) {
    const auto find_grant = [&](const Ledger& ledger) {
        const Caller& caller = caller_context.caller;
        return label.empty() ? find_enclosing_grant(ledger, caller)
                             : find_labelled_grant(ledger, caller.uid, label);
    };
    LedgerTransaction transaction(context);
    const Grant* existing_grant = find_grant(transaction.get_ledger());
    if (!existing_grant) return std::nullopt;
    const Node node = read_caller_snapshot(context, transaction.get_ledger(), existing_grant).node;

    std::optional<Assignment> assignment;
    transaction.update([&](Ledger& ledger) {
        ledger.align_with_node(node);
        assignment.reset();
        const Grant* grant = find_grant(ledger);
        if (!grant) return false;
        assignment =
            make_assignment(*grant, ledger, node, context.get_scheduler(), caller_context.job.has_value());
        if (advance_rank_index) ++ledger.find_grant(grant->id)->next_rank_index;
        return advance_rank_index;
    });
    return assignment;
}

/// On a node without hooks this creates the job's grant. Otherwise it reports why the job has no GPU.
void request_job_grant(NodeContext& context, const CallerContext& caller_context) {
    require_assignment(
        allocate(context, make_shell_request(context, caller_context.own_process.pid), std::nullopt),
        context);
}

}  // namespace

Assignment get_current_assignment(NodeContext& context, const std::string& label) {
    const CallerContext caller_context = identify_caller(context);
    auto assignment = find_existing_assignment(context, caller_context, label, false);
    if (!assignment && label.empty() && context.get_scheduler().get_job_devices()) {
        request_job_grant(context, caller_context);
        assignment = find_existing_assignment(context, caller_context, label, false);
    }
    if (assignment) return std::move(*assignment);
    throw Error(ErrorCode::unsatisfiable,
                label.empty() ? "this process is under no grant; gpualloc without --current allocates one"
                              : fmt::format("you have no grant named {}", label));
}

Assignment assign_rank_gpu(NodeContext& context) {
    const CallerContext caller_context = identify_caller(context);
    const auto local_rank = read_local_rank();

    auto assignment = find_existing_assignment(context, caller_context, "", !local_rank);
    if (assignment ? assignment->get_gpu_count() == 0 : caller_context.job.has_value()) {
        request_job_grant(context, caller_context);
        assignment = find_existing_assignment(context, caller_context, "", !local_rank);
    }
    if (!assignment || assignment->get_gpu_count() == 0) {
        throw Error(ErrorCode::unsatisfiable,
                    "--rank distributes a job's GPUs, and this process is in no job that has any; "
                    "start the launcher with gpualloc -n N -- mpirun ...");
    }

    const unsigned rank = local_rank.value_or(assignment->grant.next_rank_index);
    const int gpu_index = assignment->access.granted_gpus[rank % assignment->get_gpu_count()];
    assignment->access.granted_gpus = {gpu_index};
    // A program under torchrun selects the device with this index, and the rank has only device 0.
    if (std::getenv("LOCAL_RANK")) assignment->extra_variables.emplace_back("LOCAL_RANK", "0");
    log::debug(fmt::format("rank {} of {} gets GPU {}", rank, assignment->grant.id, gpu_index));
    os::narrow_cpu_affinity(assignment->node.gpus[gpu_index].local_cpus);
    return std::move(*assignment);
}

}  // namespace gpualloc::alloc
