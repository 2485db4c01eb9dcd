// Lists of GPU indexes in the state files: their bounds, and the syntax of ALLOC and JOBID records.
#include "gpualloc/store/gpu_indexes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/strings.hpp"

namespace gpualloc::store {

bool is_valid_gpu_list(const GpuList& gpus, int index_limit) {
    if (gpus.empty()) return true;
    const bool is_ascending = std::ranges::adjacent_find(gpus, std::greater_equal{}) == gpus.end();
    return is_ascending && gpus.front() >= 0 && gpus.back() < index_limit;
}

GpuList parse_gpu_indexes(std::string_view input) {
    GpuList gpus;
    for (std::string_view token; !(token = text::consume_token(input)).empty();) {
        while (!token.empty()) {
            const std::string_view digits = text::consume_until(token, ',');
            const auto index = text::parse_integer<int>(digits);
            if (!index || *index < 0 || *index >= gpu_index_limit) {
                throw ParseError(fmt::format("invalid GPU index {}, expected 0 to {}",
                                             text::quote_excerpt(digits), gpu_index_limit - 1));
            }
            gpus.push_back(*index);
        }
    }
    std::ranges::sort(gpus);
    gpus.erase(std::unique(gpus.begin(), gpus.end()), gpus.end());
    return gpus;
}

}  // namespace gpualloc::store
