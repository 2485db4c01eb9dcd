// The only access to a node's state and configuration, so that no command can skip the trust check.
#include "gpualloc/alloc/node_context.hpp"

#include <utility>

#include "gpualloc/os/privileges.hpp"
#include "gpualloc/store/config_loader.hpp"
#include "gpualloc/store/node_identity.hpp"

namespace gpualloc::alloc {

NodeContext::NodeContext(store::StateLocation location, Scheduler& scheduler,
                         const os::ProcessSource& processes)
    : location_(std::move(location)), scheduler_(&scheduler), processes_(&processes) {
    if (!location_.node_name.empty()) return;
    const store::NodeIdentity identity = store::find_node_identity(location_);
    store::apply_local_identity(identity, location_);
    needs_pin_ = !identity.is_pinned && !location_.is_read_only;
}

NodeContext NodeContext::open(store::StateLocation location, Scheduler& scheduler,
                              const os::ProcessSource& processes) {
    if (!location.is_installed()) os::drop_setgid_permanently();
    return {std::move(location), scheduler, processes};
}

const store::StateDirectory& NodeContext::get_state() {
    if (!state_) state_.emplace(store::StateDirectory::open(location_));
    if (needs_pin_) {
        store::apply_local_identity(store::pin_node_identity(*state_), location_);
        if (location_.node_name != state_->get_node_name()) *state_ = store::StateDirectory::open(location_);
        needs_pin_ = false;
    }
    return *state_;
}

const Config& NodeContext::get_config() {
    if (!config_) config_ = store::load_config(location_);
    return *config_;
}

void NodeContext::discard_cached_state() {
    state_.reset();
    config_.reset();
}

std::optional<std::string> NodeContext::find_data_file() const {
    return store::find_data_file(location_);
}

std::string NodeContext::read_topology_file() {
    return store::load_topology_file(location_, get_config());
}

}  // namespace gpualloc::alloc
