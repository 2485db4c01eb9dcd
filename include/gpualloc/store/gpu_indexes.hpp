// Lists of GPU indexes in the state files: their bounds, and the syntax of ALLOC and JOBID records.
#pragma once

#include <string_view>

#include "gpualloc/core/node.hpp"

namespace gpualloc::store {

/// Stored indexes are below this. It allows for max_gpus slices, their cards, and as many that disappeared.
constexpr int gpu_index_limit = 4 * max_gpus;
/// A request's filter can also have indexes above gpu_index_limit, which stand for GPUs that do not exist.
constexpr int filter_index_limit = 2 * gpu_index_limit;

/// True if `gpus` is strictly ascending and within [0, index_limit).
bool is_valid_gpu_list(const GpuList& gpus, int index_limit = gpu_index_limit);
/// Parses indexes separated by whitespace or commas, then sorts and deduplicates them. Throws ParseError.
GpuList parse_gpu_indexes(std::string_view input);

}  // namespace gpualloc::store
