// An amount of GPUs, and a filter on which GPUs qualify.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gpualloc/core/node.hpp"

namespace gpualloc {

/// Fractions are counted in millionths of a GPU, so that their sums are exact.
constexpr int shares_per_gpu = 1'000'000;

/// A number of whole GPUs, or a fraction of one GPU.
struct Amount {
    int gpu_count = 1;
    int share = shares_per_gpu;  ///< of each GPU

    [[nodiscard]] std::int64_t get_total_shares() const { return std::int64_t{gpu_count} * share; }
    bool operator==(const Amount&) const = default;
};

/// Converts a value below 1 to a fraction, and rounds any other up to whole GPUs. Returns nullopt unless
/// `gpus` is positive.
std::optional<Amount> to_amount(double gpus);
/// Formats shares as a decimal number of GPUs: "2", "0.125".
std::string format_shares(std::int64_t shares);

/// Formats a size in the unit in which it was most likely given: "60G", "16GiB" or "16001MiB".
std::string format_memory_size(std::uint64_t size_mib);

struct GpuFilter {
    std::string model;  ///< words of the model name, or a MIG profile; empty: any
    std::uint64_t min_memory_mib = 0;
    GpuList devices;  ///< empty: any

    bool operator==(const GpuFilter&) const = default;
};

struct GpuRequest {
    Amount amount;
    GpuFilter filter;
};

/// Returns the `candidates` that pass `filter`, whatever their status and grants. A slice passes only if the
/// filter names its index or profile, or if all candidates are slices.
GpuList filter_gpus(const Node& node, const GpuList& candidates, const GpuFilter& filter);

}  // namespace gpualloc
