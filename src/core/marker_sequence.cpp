// The markers of a process that holds several grants.
#include "gpualloc/core/marker_sequence.hpp"

#include <algorithm>

namespace gpualloc {

namespace {

bool is_marked_requester(const Holder& holder, ProcessId process) {
    return holder.is_requester && holder.process == process && holder.search_keys.markers != MarkerRange{};
}

}  // namespace

ProcessMarker find_latest_marker(const Ledger& ledger, ProcessId requester) {
    ProcessMarker latest = no_marker;
    for (const Grant& grant : ledger.grants) {
        for (const Holder& holder : grant.holders) {
            if (is_marked_requester(holder, requester))
                latest = std::max(latest, holder.search_keys.markers.last);
        }
    }
    return latest;
}

ProcessMarker advance_marker(Ledger& ledger, ProcessId requester) {
    const ProcessMarker latest = find_latest_marker(ledger, requester);
    if (latest == no_marker) return no_marker;
    for (Grant& grant : ledger.grants) {
        for (Holder& holder : grant.holders) {
            if (is_marked_requester(holder, requester)) holder.search_keys.markers.last = latest + 1;
        }
    }
    return latest + 1;
}

void continue_marker_sequences(Ledger& ledger, Grant& new_grant) {
    for (Holder& holder : new_grant.holders) {
        if (!is_marked_requester(holder, holder.process)) continue;
        const ProcessMarker marker = advance_marker(ledger, holder.process);
        if (marker != no_marker) holder.search_keys.markers = {marker, marker};
    }
}

bool is_marker_intact(const Grant& grant, ProcessMarker marker) {
    const auto has_markers = [](const Holder& holder) { return holder.search_keys.markers != MarkerRange{}; };
    return std::ranges::none_of(grant.holders, has_markers) || grant.has_marker(marker);
}

}  // namespace gpualloc
