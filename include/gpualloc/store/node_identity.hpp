// The name of a node's files, which must survive a change of the host name and differ between hosts.
//
// Three kinds of symbolic link record it. Each has the target NODE/HOST, and is never followed:
// - The pin, in the runtime directory, fixes the name for one boot.
// - The machine link, in the installed persistent directory, fixes it for one /etc/machine-id.
// - Under --dir, the claim SHORT.host reserves a short name for one domain. A host of another domain uses its
//   full name.
#pragma once

#include <string>
#include <vector>

#include "gpualloc/store/state_directory.hpp"

namespace gpualloc::store {

struct NodeIdentity {
    std::string node_name;
    std::string host_name;  ///< the full host name at the time when `node_name` was chosen
    bool is_pinned = false;
};

/// Returns this host's pinned identity, or else the one that it would pin. Writes nothing and does not throw
/// for a missing or invalid link.
NodeIdentity find_node_identity(const StateLocation& location);
/// Pins this host's identity and returns it, or that which a concurrent call has pinned. If the caller cannot
/// write, returns it unpinned. Throws ErrorCode::state if a link has an invalid target.
NodeIdentity pin_node_identity(const StateDirectory& state);
/// Sets the node name and the host names of `location` for this host.
void apply_local_identity(const NodeIdentity& identity, StateLocation& location);

/// Returns the nodes that have a ledger or a data file in the runtime directory, sorted by name.
std::vector<NodeIdentity> list_nodes(const StateDirectory& state);

}  // namespace gpualloc::store
