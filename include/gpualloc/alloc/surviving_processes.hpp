// Finds the processes that may be using a grant's GPUs besides its recorded holders.
//
// A process belongs to a grant if it has one of the grant's markers. A process that has the marker of no
// grant, because it has reset it or never had one, belongs to the grant if the kernel shows the relationship:
// it is a child of the supervisor or the requester, in the group or session of a holder, or has the batch
// job's gid.
#pragma once

#include <optional>
#include <vector>

#include "gpualloc/core/allocation_request.hpp"
#include "gpualloc/core/ledger.hpp"
#include "gpualloc/os/process_source.hpp"
#include "gpualloc/os/process_table.hpp"

namespace gpualloc::alloc {

/// Returns the topmost processes that `dead_holder` left running, or nullopt if that cannot be determined.
/// `table` must have been created after the holder was found dead.
std::optional<std::vector<Holder>> find_surviving_processes(const Holder& dead_holder, const Grant& grant,
                                                            const Ledger& ledger,
                                                            const os::ProcessSource& processes,
                                                            os::ProcessTable& table);

/// Returns the holders that must replace `holder`, which is running, when it gives up `grant`: the topmost
/// processes that it has started since the request. Omits the pipeline of `own_process`, whose Caller is
/// `caller`.
std::vector<Holder> find_running_descendants(const Holder& holder, const Grant& grant, const Ledger& ledger,
                                             const os::ProcessSource& processes, const Caller& caller,
                                             ProcessId own_process);

}  // namespace gpualloc::alloc
