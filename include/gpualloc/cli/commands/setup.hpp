// The --setup command, and --setup --undo, which the undo script runs.
#pragma once

#include <string>

namespace gpualloc::cli {

/// Prints the plan for this host, and applies it if `assume_yes` is set or the user confirms on a terminal.
/// Requires root. `directory` is the value of --dir, and must be empty.
void run_setup(const std::string& directory, bool assume_yes);

/// Undoes the steps whose undo records are on standard input. Requires root.
void run_setup_undo();

}  // namespace gpualloc::cli
