// The name of a node's files, which must survive a change of the host name and differ between hosts.
#include "gpualloc/store/node_identity.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <map>
#include <optional>
#include <string_view>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/log.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/file_io.hpp"
#include "gpualloc/os/privileges.hpp"
#include "gpualloc/os/system_info.hpp"

namespace gpualloc::store {
namespace {

constexpr std::string_view shared_pin_prefix = ".node.";

/// Other users can write links under --dir, and their targets become parts of paths.
bool is_valid_host_name(std::string_view name) {
    constexpr std::size_t max_host_name_bytes = 64;
    const auto is_valid_character = [](unsigned char character) {
        return std::isalnum(character) != 0 || character == '.' || character == '-' || character == '_';
    };
    return !name.empty() && name.size() <= max_host_name_bytes && name.front() != '.' &&
           std::ranges::all_of(name, is_valid_character);
}

std::string get_short_name(const std::string& host_name) {
    return host_name.substr(0, host_name.find_first_of("./"));
}

std::optional<NodeIdentity> read_identity_link(const std::string& path) {
    const std::string target = os::try_read_symlink(path).value_or("");
    std::string_view host_name = target;
    const std::string_view node_name = text::consume_until(host_name, '/');
    if (!is_valid_host_name(node_name) || !is_valid_host_name(host_name)) return std::nullopt;
    return NodeIdentity{std::string(node_name), std::string(host_name)};
}

/// Creates the link unless it exists, and returns its identity. Returns nullopt if the caller cannot write.
std::optional<NodeIdentity> create_identity_link(const std::string& path, const NodeIdentity& identity) {
    if (::symlink((identity.node_name + "/" + identity.host_name).c_str(), path.c_str()) == 0)
        return identity;
    if (errno != EEXIST) return std::nullopt;
    if (auto existing_identity = read_identity_link(path)) return existing_identity;
    throw Error(ErrorCode::state, fmt::format("{} is not a symbolic link to NODE/HOST; remove it", path));
}

/// `directory` is empty for the installed directories, as in StateLocation.
std::string get_pin_path(const std::string& directory) {
    if (directory.empty()) return std::string(installed_runtime_directory) + "/.node";
    return fmt::format("{}/{}{}.{}", directory, shared_pin_prefix, os::get_boot_id(), os::get_namespace_id());
}

std::string get_claim_path(const std::string& directory, const std::string& host_name) {
    return fmt::format("{}/{}.host", directory, get_short_name(host_name));
}

/// Returns nullopt if this machine has no id.
std::optional<std::string> get_machine_link_path() {
    const std::string contents = os::try_read_file("/etc/machine-id").value_or("");
    const std::string_view machine_id = text::trim(contents);
    constexpr std::size_t machine_id_length = 32;
    if (machine_id.size() != machine_id_length || !is_valid_host_name(machine_id)) return std::nullopt;
    return fmt::format("{}/.node.{}", installed_persistent_directory, machine_id);
}

/// Returns the short name of `host_name`, unless `claim` reserves it for another domain.
NodeIdentity choose_node_name(const std::string& host_name, const std::optional<NodeIdentity>& claim) {
    const bool is_claimed_by_other = claim && text::to_lower(claim->host_name) != text::to_lower(host_name);
    return {is_claimed_by_other && is_valid_host_name(host_name) ? host_name : get_short_name(host_name),
            host_name};
}

/// Returns the identity for the first call of a boot. With `should_record`, creates the claim or the machine
/// link.
NodeIdentity derive_node_identity(const std::string& directory, bool should_record) {
    NodeIdentity identity = choose_node_name(os::get_host_name(), std::nullopt);
    const auto resolve_link = [&](const std::string& path) {
        const bool should_create = should_record && is_valid_host_name(identity.host_name);
        const auto created = should_create ? create_identity_link(path, identity) : std::nullopt;
        return created ? created : read_identity_link(path);
    };
    if (directory.empty()) {
        const auto path = get_machine_link_path();
        return path ? resolve_link(*path).value_or(identity) : identity;
    }
    // A name without a domain matches any claim, so it needs none.
    if (identity.node_name == identity.host_name) return identity;
    return choose_node_name(identity.host_name, resolve_link(get_claim_path(directory, identity.host_name)));
}

void remove_pins_of_earlier_boots(const os::Directory& directory, const NodeIdentity& identity) {
    const std::string current_boot_prefix = std::string(shared_pin_prefix) + os::get_boot_id();
    for (const std::string& name : directory.list_names()) {
        if (!name.starts_with(shared_pin_prefix) || name.starts_with(current_boot_prefix)) continue;
        const auto pinned = read_identity_link(directory.join_path(name));
        if (pinned && pinned->node_name == identity.node_name)
            ::unlinkat(directory.get_fd().get(), name.c_str(), 0);
    }
}

/// Returns the node that reads `stem`.data.
NodeIdentity find_node_of_data_file(const os::Directory& directory, const std::string& stem) {
    const auto claim = read_identity_link(get_claim_path(directory.get_path(), stem));
    if (stem == get_short_name(stem)) return {stem, claim ? claim->host_name : stem};
    // Without a claim or a ledger, it is not yet known which host gets the short name.
    if (!claim && !directory.stat_file(get_short_name(stem) + ledger_suffix)) return {stem, stem};
    return choose_node_name(stem, claim);
}

}  // namespace

NodeIdentity find_node_identity(const StateLocation& location) {
    const os::ScopedEffectiveGid state_group;
    auto identity = read_identity_link(get_pin_path(location.directory));
    if (!identity) return derive_node_identity(location.directory, false);
    identity->is_pinned = true;
    return *identity;
}

NodeIdentity pin_node_identity(const StateDirectory& state) {
    const std::string directory = state.is_installed() ? "" : state.get_runtime_directory().get_path();
    bool can_record = true;
    try {
        static_cast<void>(state.get_persistent_directory());  // runs its trust check
    } catch (const std::exception& error) {
        log::debug(error.what());
        can_record = false;
    }
    const os::ScopedEffectiveGid state_group;
    NodeIdentity identity = derive_node_identity(directory, can_record);
    if (!is_valid_host_name(identity.host_name)) return identity;
    auto pinned = create_identity_link(get_pin_path(directory), identity);
    if (!pinned) return identity;
    if (!state.is_installed()) remove_pins_of_earlier_boots(state.get_runtime_directory(), *pinned);
    pinned->is_pinned = true;
    return *pinned;
}

void apply_local_identity(const NodeIdentity& identity, StateLocation& location) {
    location.node_name = identity.node_name;
    const std::string host_name = os::get_host_name();
    location.host_names = {host_name, identity.host_name};
}

std::vector<NodeIdentity> list_nodes(const StateDirectory& state) {
    const os::ScopedEffectiveGid state_group;
    const os::Directory& directory = state.get_runtime_directory();
    const std::string local_host_name = os::get_host_name();
    std::map<std::string, std::string> host_names_by_node;
    for (const std::string& file_name : directory.list_names()) {
        const std::size_t dot_index = file_name.rfind('.');
        if (file_name.starts_with('.') || dot_index == std::string::npos || file_name == "default.data")
            continue;
        const std::string stem = file_name.substr(0, dot_index);
        if (file_name.ends_with(ledger_suffix)) {
            host_names_by_node.try_emplace(stem, stem);
        } else if (file_name.ends_with(".data")) {
            const bool is_local = stem == local_host_name || stem == get_short_name(local_host_name);
            const NodeIdentity node = is_local ? NodeIdentity{state.get_node_name(), stem}
                                               : find_node_of_data_file(directory, stem);
            std::string& host_name = host_names_by_node[node.node_name];
            if (node.host_name.size() > host_name.size()) host_name = node.host_name;
        }
    }
    std::vector<NodeIdentity> nodes;
    nodes.reserve(host_names_by_node.size());
    for (const auto& [node_name, host_name] : host_names_by_node) nodes.push_back({node_name, host_name});
    return nodes;
}

}  // namespace gpualloc::store
