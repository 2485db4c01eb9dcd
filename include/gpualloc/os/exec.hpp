// Replacing this process with another program, which inherits the caller's original environment and signal
// dispositions.
#pragma once

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

namespace gpualloc::os {

class ExecError : public std::system_error {
public:
    ExecError(int error_number, const std::string& program)
        : std::system_error(error_number, std::generic_category(), "cannot run " + program) {}

    /// The exit status with which a shell reports that exec failed with `error_number`.
    static int get_exit_status(int error_number) { return error_number == ENOENT ? 127 : 126; }
};

/// Makes a write beyond RLIMIT_FSIZE fail with EFBIG instead of killing the process. exec undoes it.
void install_sigxfsz_handler();
/// Throws ExecError unless `program` is executable. A name without '/' is searched in PATH.
void require_executable(const std::string& program);
/// Returns the environment at exec (NAME=value), including the variables that the loader removes from a
/// setgid process.
std::vector<std::string> read_original_environment();
/// Sets each (name, value) of `overrides` in `environment`.
void apply_overrides(std::vector<std::string>& environment,
                     const std::vector<std::pair<std::string, std::string>>& overrides);
/// Drops the binary's group permanently.
/// Executes `args`, searching PATH, in `environment` with `overrides` applied. Throws ExecError on failure.
[[noreturn]] void exec_program(const std::vector<std::string>& args, std::vector<std::string> environment,
                               const std::vector<std::pair<std::string, std::string>>& overrides);
/// Returns the null-terminated pointer array for exec. It points into `strings`.
std::vector<char*> make_exec_array(const std::vector<std::string>& strings);

}  // namespace gpualloc::os
