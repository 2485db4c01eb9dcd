// The parsed command line.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "gpualloc/core/gpu_request.hpp"

namespace gpualloc::cli {

enum class Command {
    allocate,
    current,
    rank,
    release,
    prolog,
    epilog,
    shepherd,
    load_sensor,
    status,
    history,
    drain,
    resume,
    repair,
    check,
    setup,
    help,
    version,
};

enum class OutputFormat { list, uuid, ordinal, sh, csh, json, table, prometheus };

/// The part of the command line that determines how a failure is reported. It is available even if the rest
/// is invalid.
struct Invocation {
    Command command = Command::allocate;
    OutputFormat format = OutputFormat::list;
    bool is_gpufree = false;
    bool has_program = false;  ///< there is a "--", so stdout belongs to the program that follows it
};

struct Options {
    Invocation invocation;
    std::string directory;  ///< empty: the installed directories
    bool verbose = false;

    // For allocating and releasing.
    std::optional<Amount> amount;
    GpuFilter filter;
    std::string label;  ///< from --job
    std::optional<int> pid;
    bool force = false;
    std::optional<std::chrono::milliseconds> wait_timeout;
    std::vector<std::string> program_args;    ///< the arguments after "--", starting with the program
    std::vector<std::string> scheduler_args;  ///< with --shepherd: the arguments for the real shepherd

    // For administration.
    std::string gpu_name;  ///< from --drain or --resume
    std::optional<std::string> drain_reason;
    bool all_nodes = false;
    bool assume_yes = false;
    bool undo_setup = false;
};

}  // namespace gpualloc::cli
