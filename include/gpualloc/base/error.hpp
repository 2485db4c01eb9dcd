// The exceptions that report a failure to the user. cli/exit_code maps an ErrorCode to an exit status.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>

namespace gpualloc {

enum class ErrorCode {
    temporarily_unavailable,  ///< a retry may succeed: GPUs are busy, drained or faulty, or a timeout expired
    unsatisfiable,            ///< this node cannot meet the request
    usage,                    ///< invalid command line
    permission_denied,
    config,  ///< invalid data file or topology file
    state,   ///< corrupt or unwritable state; a std::system_error is reported with this code too
};

/// An error whose one-line message names the operation, the cause and the fix.
class Error : public std::runtime_error {
public:
    /// Escapes unprintable bytes in `message`: it may quote user input, and what() ends at a NUL.
    Error(ErrorCode code, const std::string& message);

    [[nodiscard]] ErrorCode get_code() const { return code_; }

private:
    ErrorCode code_;
};

/// A syntax error in stored text. The function that knows the file's path converts it to an Error.
class ParseError : public std::runtime_error {
public:
    explicit ParseError(const std::string& description);

    std::size_t line_number = 0;  ///< from 1; 0 if the error concerns the whole text
};

}  // namespace gpualloc
