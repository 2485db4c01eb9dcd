// Decides which GPUs the driver must be asked about before a selection or a rejection is final.
//
// A selection first assumes that each GPU with a PendingQuery is healthy and idle, so its result is the same
// as after a probe that finds nothing. Each function returns an empty list if no probe is needed.
#pragma once

#include "gpualloc/core/gpu_pool.hpp"
#include "gpualloc/core/gpu_request.hpp"

namespace gpualloc {

/// For a selection of `chosen_gpus` among `fitting_gpus`. The result includes the alternatives, so that one
/// probe suffices if a chosen GPU fails.
///
/// A card that the runtime cannot open shifts the indexes of later cards, so a grant from the node also
/// depends on the health of earlier cards. A step's indexes are as reliable as those of its parent.
GpuList list_probes_for_selection(const Node& node, const GpuList& chosen_gpus, const GpuList& fitting_gpus,
                                  bool is_step);

/// For a rejection while `open_gpus` have a free share. A fault or a stray decides whether a waiter is
/// parked, and so whether the GPUs that it could use are reserved for it.
GpuList list_probes_for_contention(const GpuPool& pool, const GpuList& open_gpus);

/// For a rejection in which `fitting_count` of the `candidates` fit. Returns those with PendingQuery::retry,
/// if they would make up `amount`.
GpuList list_probes_for_retry(const GpuPool& pool, const GpuList& candidates, int fitting_count,
                              Amount amount);

/// For a request that exceeds the node. The cached inventory may predate a change of MIG mode, and a card
/// that did not respond may have unknown attributes.
GpuList list_probes_for_capacity(const Node& node);

}  // namespace gpualloc
