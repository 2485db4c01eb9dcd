// The result of a successful allocation, and its forms as device lists and environment variables.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "gpualloc/alloc/scheduler.hpp"
#include "gpualloc/core/allocation_request.hpp"
#include "gpualloc/core/ledger.hpp"
#include "gpualloc/core/node.hpp"
#include "gpualloc/gpu/visible_devices.hpp"

namespace gpualloc::alloc {

struct Assignment {
    Grant grant;
    Node node;
    gpu::DeviceAccess access;
    const Scheduler* job_scheduler = nullptr;      ///< set inside a batch job, whose own variables are added
    const gpu::JobDevices* job_devices = nullptr;  ///< from Scheduler::get_job_devices
    gpu::Variables extra_variables;
    bool is_new_grant = false;  ///< `grant` was created for this request

    [[nodiscard]] std::size_t get_gpu_count() const;
    [[nodiscard]] std::string format_list() const;
    /// Throws ErrorCode::unsatisfiable if the UUIDs are unknown.
    [[nodiscard]] std::string format_uuids() const;
    [[nodiscard]] gpu::Variables make_variables() const;
    /// The value that CUDA_VISIBLE_DEVICES has after output in `format`.
    [[nodiscard]] std::string format_visible_devices(DeviceIdFormat format) const;
};

/// `ledger` contains `grant` and is aligned with `node`. `is_in_job` says whether the caller is in a batch
/// job.
Assignment make_assignment(const Grant& grant, const Ledger& ledger, Node node, const Scheduler& scheduler,
                           bool is_in_job);

}  // namespace gpualloc::alloc
