// The checks of --check that do not depend on a scheduler.
#pragma once

#include <string>
#include <vector>

#include "gpualloc/setup/host_state.hpp"

namespace gpualloc::setup {

/// The fix for a problem that a setup step corrects.
constexpr const char* setup_command = "gpualloc --setup";

constexpr const char* slurm_node_note =
    "slurmd manages this node. Calls inside a Slurm job need no set-up; a call outside a job can get a GPU "
    "that Slurm has assigned or will assign";

struct Problem {
    std::string description;
    std::string fix;
};

struct Diagnostics {
    std::vector<Problem> problems;
    std::vector<std::string> notes;           ///< information that is not a problem
    std::vector<std::string> skipped_checks;  ///< "SUBJECT: REASON"

    void add_problem(std::string description, std::string fix);
};

/// Checks the installation or the directory from --dir, the state, the data file and the GPUs. If
/// `uses_hooks`, also checks device isolation.
Diagnostics diagnose_host(const HostState& host, bool uses_hooks);

}  // namespace gpualloc::setup
