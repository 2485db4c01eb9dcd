// The libFuzzer entry point and shared assertions. Each target includes this once and defines fuzz_input.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "gpualloc/base/error.hpp"

void fuzz_input(std::string_view input);

// NOLINTNEXTLINE(misc-definitions-in-headers): each target is a single translation unit
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    fuzz_input({reinterpret_cast<const char*>(data), size});
    return 0;
}

/// Aborts, naming `invariant`, unless `condition` is true.
inline void require(bool condition, const char* invariant) {
    if (condition) return;
    std::fprintf(stderr, "invariant violated: %s\n", invariant);
    std::abort();
}

/// Returns the result of `parse`, or nullopt if it throws an Error with `expected_code`. Any other exception
/// aborts the run.
template <class Parse>
auto try_parse(gpualloc::ErrorCode expected_code, Parse parse) -> std::optional<decltype(parse())> {
    try {
        return parse();
    } catch (const gpualloc::Error& error) {
        require(error.get_code() == expected_code, "an error has the expected ErrorCode");
        return std::nullopt;
    }
}

/// Returns true if `indexes` is strictly ascending and within [0, `limit`).
inline bool is_index_set(const std::vector<int>& indexes, int limit) {
    return std::ranges::adjacent_find(indexes, std::greater_equal{}) == indexes.end() &&
           (indexes.empty() || (indexes.front() >= 0 && indexes.back() < limit));
}
