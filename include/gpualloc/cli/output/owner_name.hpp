// The name of the user who owns a grant or a waiter. The owner of an imported grant may be unknown.
#pragma once

#include <string>
#include <string_view>

#include "gpualloc/base/escaping.hpp"
#include "gpualloc/core/ledger.hpp"
#include "gpualloc/os/system_info.hpp"

namespace gpualloc::cli {

/// Returns the unescaped name, or an empty string for unknown_uid.
inline std::string_view get_owner_name(unsigned uid) {
    return uid == unknown_uid ? std::string_view() : std::string_view(os::get_user_name(uid));
}

/// Returns the escaped name, or "?" for unknown_uid.
inline std::string format_owner_cell(unsigned uid) {
    return uid == unknown_uid ? "?" : text::escape_unprintable(get_owner_name(uid));
}

}  // namespace gpualloc::cli
