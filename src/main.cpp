// The one binary behind gpualloc, gpufree and the scheduler hooks.
#include "gpualloc/cli/run.hpp"
#include "gpualloc/os/exec.hpp"
#include "gpualloc/os/privileges.hpp"

int main(int argc, char** argv) {
    gpualloc::os::drop_setgid_temporarily();
    gpualloc::os::install_sigxfsz_handler();
    return gpualloc::cli::run_command_line({argv, argv + argc});
}
