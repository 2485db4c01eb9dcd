// The GPUs that the node, or a grant, can allocate to its children, and how much of each is free.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpualloc/core/gpu_process.hpp"
#include "gpualloc/core/ledger.hpp"
#include "gpualloc/core/node.hpp"

namespace gpualloc {

/// A GPU that is out of service.
struct UnavailableGpu {
    enum class Reason { faulty, access_denied, drained, used_by_stray };

    int gpu_index = 0;
    Reason reason = Reason::faulty;
    std::string detail;  ///< the fault, or the reason for the drain
    GpuProcess stray;    ///< for used_by_stray
};

/// Keeps references to `node` and `strays`.
class GpuPool {
public:
    /// `ledger` must be aligned with `node`. `parent` is null for the node's own pool.
    GpuPool(const Node& node, const Ledger& ledger, const Grant* parent,
            const std::vector<GpuProcess>& strays);

    [[nodiscard]] const Node& get_node() const { return *node_; }
    [[nodiscard]] const GpuList& get_gpus() const { return gpus_; }
    /// The share of each GPU that belongs to the pool. Below shares_per_gpu if the parent is a fraction.
    [[nodiscard]] int get_capacity() const { return capacity_; }

    /// Returns the `candidates` that are in the pool and in service, whether granted or not. A stray does not
    /// take a granted GPU out of service: it may be part of that grant and exit with it.
    [[nodiscard]] GpuList filter_in_service(const GpuList& candidates) const;
    [[nodiscard]] std::vector<UnavailableGpu> list_unavailable(const GpuList& candidates) const;
    /// The share that is not granted or reserved, whether or not the GPU is in service.
    [[nodiscard]] int get_unreserved_share(int gpu_index) const;
    /// Returns 0 for a GPU that is out of service.
    [[nodiscard]] int get_free_share(int gpu_index) const;
    [[nodiscard]] GpuList filter_by_free_share(const GpuList& candidates, int min_share) const;
    [[nodiscard]] GpuList get_unused_gpus() const { return filter_by_free_share(gpus_, capacity_); }

    void reserve(const GpuList& gpus, int share);

private:
    struct GpuState {
        int reserved_share = 0;
        std::optional<UnavailableGpu::Reason> unavailable_reason;
        const GpuProcess* stray = nullptr;
    };

    const Node* node_;
    GpuList gpus_;
    int capacity_;
    std::vector<GpuState> states_;  ///< by index in the node
};

}  // namespace gpualloc
