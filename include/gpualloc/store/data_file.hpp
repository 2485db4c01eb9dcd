// Parses a node's data file: KEY=value pairs, separated by whitespace.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "gpualloc/core/node_config.hpp"

namespace gpualloc::store {

constexpr std::size_t max_data_file_bytes = std::size_t{1} << 20;

/// Throws ErrorCode::config, naming `path` and the line. A relative TOPOLOGY= is resolved against the
/// directory of `path`.
Config parse_data_file(std::string_view contents, const std::string& path);

}  // namespace gpualloc::store
