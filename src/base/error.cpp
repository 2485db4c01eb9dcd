// The exceptions that report a failure to the user.
#include "gpualloc/base/error.hpp"

#include "gpualloc/base/escaping.hpp"

namespace gpualloc {

Error::Error(ErrorCode code, const std::string& message)
    : std::runtime_error(text::escape_unprintable(message)), code_(code) {}

// The description may quote a NUL, at which what() would end.
ParseError::ParseError(const std::string& description)
    : std::runtime_error(text::escape_unprintable(description)) {}

}  // namespace gpualloc
