// The only access to a node's state and configuration, so that no command can skip the trust check.
#pragma once

#include <optional>
#include <string>

#include "gpualloc/alloc/scheduler.hpp"
#include "gpualloc/core/node_config.hpp"
#include "gpualloc/os/process_source.hpp"
#include "gpualloc/store/state_directory.hpp"

namespace gpualloc::alloc {

/// Each part is checked and opened on first use, so gpufree works with an invalid data file, and --check
/// works without a state directory. A getter that throws can be called again.
class NodeContext {
public:
    /// An empty location.node_name means this host. With location.directory, drops the binary's group
    /// permanently. Keeps references to `scheduler` and `processes`.
    static NodeContext open(store::StateLocation location, Scheduler& scheduler,
                            const os::ProcessSource& processes);

    NodeContext(const NodeContext&) = delete;
    NodeContext& operator=(const NodeContext&) = delete;

    [[nodiscard]] const store::StateLocation& get_location() const { return location_; }
    [[nodiscard]] Scheduler& get_scheduler() const { return *scheduler_; }
    [[nodiscard]] const os::ProcessSource& get_processes() const { return *processes_; }

    /// The first call of a boot pins the node's name, which a concurrent call may have chosen differently.
    const store::StateDirectory& get_state();
    const Config& get_config();
    [[nodiscard]] std::optional<std::string> find_data_file() const;
    /// Returns the contents of the TOPOLOGY= file.
    std::string read_topology_file();
    /// Makes the getters check and read everything again. Invalidates the references that they have returned.
    void discard_cached_state();

private:
    NodeContext(store::StateLocation location, Scheduler& scheduler, const os::ProcessSource& processes);

    store::StateLocation location_;
    Scheduler* scheduler_;
    const os::ProcessSource* processes_;
    std::optional<store::StateDirectory> state_;
    std::optional<Config> config_;
    bool needs_pin_ = false;
};

}  // namespace gpualloc::alloc
