// Parses the two files that execd writes for a shepherd, `config` and `environment`: lines of NAME=value.
//
// A submitter can inject lines into both, with a newline in an argument, a path or a variable name, or with a
// line that is longer than the shepherd's buffer. The shepherd uses the last line for each name.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpualloc::grid_engine {

/// Returns every value that the shepherd reads for `key`, in order.
std::vector<std::string_view> get_config_values(std::string_view config, std::string_view key);
/// For a key that execd always writes: returns its value, or nullopt if the submitter injected another.
std::optional<std::string_view> get_unique_value(std::string_view config, std::string_view key);
/// Returns the value of `key` in the lines up to add_grp_id, which no text of the submitter can precede.
std::optional<std::string_view> get_header_value(std::string_view config, std::string_view key);

/// Returns the value that the shepherd gives to the job.
std::optional<std::string> get_effective_variable(std::string_view environment, std::string_view name);
/// Returns the value on the first complete line for `name`. Ignores the tail of an overlong line.
std::optional<std::string_view> get_original_variable(std::string_view environment, std::string_view name);
/// Returns the line that sets a variable. Throws ErrorCode::unsatisfiable if the shepherd would split it.
std::string format_environment_line(std::string_view name, std::string_view value);

/// Returns false if a prolog or epilog might fail to start. The shepherd runs them like the job: with its
/// resource limits, its environment and, after qsub -pty y, a terminal.
bool limits_allow_hooks(std::string_view config, std::size_t environment_bytes);

}  // namespace gpualloc::grid_engine
