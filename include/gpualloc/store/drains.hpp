// Serializes and parses the drains file, which has one line "DRAIN index identity time reason" per GPU.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/core/node_config.hpp"

namespace gpualloc::store {

/// Throws ErrorCode::state if a drain has a value that parse_drains would not return.
std::string format_drains(const std::vector<Drain>& drains);
/// Throws ErrorCode::state, naming `path` and the line, if `contents` is corrupt.
std::vector<Drain> parse_drains(std::string_view contents, const std::string& path);

}  // namespace gpualloc::store
