// A job's slots and resource requests as plain values, whether they come from execd's record or from qstat.
#include "gpualloc/scheduler/grid_engine/job_resources.hpp"

#include <algorithm>

#include "gpualloc/base/strings.hpp"

namespace gpualloc::grid_engine {
namespace {

std::string normalize_host_name(std::string_view host) {
    return text::to_lower(text::consume_until(host, '.'));
}

}  // namespace

double clamp_request_amount(double amount) {
    constexpr double max_amount = 1e6;
    return amount > 0 ? std::min(amount, max_amount) : 0;  // The comparison is false for NaN.
}

bool is_same_host(std::string_view host, std::string_view other_host) {
    return normalize_host_name(host) == normalize_host_name(other_host);
}

int count_host_slots(const std::vector<QueueSlots>& queue_slots, std::string_view host) {
    int slot_count = 0;
    for (const QueueSlots& queue : queue_slots) {
        if (is_same_host(queue.host, host))
            slot_count = std::min(slot_count + queue.slot_count, max_slot_count);
    }
    return slot_count;
}

}  // namespace gpualloc::grid_engine
