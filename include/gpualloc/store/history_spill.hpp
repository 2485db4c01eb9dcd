// Spill files, which hold the history lines of callers whose RLIMIT_FSIZE prevents appending to the history.
//
// Each is named NODE.history.spill.TIME.PID and is written once. The empty file NODE.history.spill signals
// that there are some, so that other callers need not list the directory.
#pragma once

#include <sys/resource.h>

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "gpualloc/store/state_directory.hpp"

namespace gpualloc::store {

/// Raises the soft RLIMIT_FSIZE to the hard limit, and restores it for the command that the caller starts.
class ScopedFileSizeLimit {
public:
    ScopedFileSizeLimit();
    ~ScopedFileSizeLimit();
    ScopedFileSizeLimit(const ScopedFileSizeLimit&) = delete;
    ScopedFileSizeLimit& operator=(const ScopedFileSizeLimit&) = delete;

    [[nodiscard]] std::size_t get_max_bytes() const { return original_limit_.rlim_max; }

private:
    rlimit original_limit_{RLIM_INFINITY, RLIM_INFINITY};
};

/// Returns the names in the persistent directory, oldest first.
std::vector<std::string> list_spill_files(const StateDirectory& state);

// These require a ScopedEffectiveGid.

/// Splits `lines` at newlines into files of at most `max_file_bytes`.
void write_spill_files(const StateDirectory& state, std::string_view lines, std::size_t max_file_bytes);
/// Passes the contents of each spill file to `try_append`, and removes the file, until that returns false.
void merge_spill_files(const StateDirectory& state, const std::function<bool(std::string_view)>& try_append);

}  // namespace gpualloc::store
