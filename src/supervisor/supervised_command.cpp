// Runs the command of `gpualloc -- CMD` under a supervisor, which ends the grant when its last descendant
// exits.
#include "gpualloc/supervisor/supervised_command.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <new>

#include "gpualloc/os/exec.hpp"
#include "gpualloc/os/file_descriptor.hpp"
#include "gpualloc/os/privileges.hpp"
#include "gpualloc/os/process_marker.hpp"
#include "gpualloc/os/signal_pipe.hpp"
#include "gpualloc/supervisor/command_launcher.hpp"
#include "gpualloc/supervisor/proxy.hpp"
#include "gpualloc/supervisor/supervisor_loop.hpp"

namespace gpualloc::supervisor {

namespace {

CommandState& map_shared_state() {
    void* memory =
        ::mmap(nullptr, sizeof(CommandState), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) os::throw_errno("cannot map the supervisor's state");
    return *new (memory) CommandState;
}

}  // namespace

void run_supervised_command(alloc::NodeContext& context, const alloc::Assignment& assignment,
                            const std::vector<std::string>& args) {
    CommandState& state = map_shared_state();
    const pid_t proxy_pid = ::getpid();
    // The supervisor continues a proxy that has stopped with the command. If it dies, its exit must do that.
    os::SignalPipe continue_pipe = os::create_signal_pipe(SIGCONT);
    os::set_signal_recipient(continue_pipe, proxy_pid);
    CommandLauncher launcher(args, assignment.make_variables(),
                             assignment.grant.holders.front().search_keys.markers.first,
                             continue_pipe[1].get());
    // From here on, neither process may count as a survivor of an enclosing grant.
    os::write_process_marker(0, supervisor_marker);
    // If the supervisor is killed, the proxy adopts the command and can still report its status.
    ::prctl(PR_SET_CHILD_SUBREAPER, 1L);

    const pid_t supervisor_pid = ::fork();
    if (supervisor_pid < 0) os::throw_errno("cannot start the supervisor");
    continue_pipe.at(supervisor_pid == 0 ? 0 : 1) = os::FileDescriptor();
    if (supervisor_pid == 0) run_supervisor(context, assignment.grant, launcher, proxy_pid, state);
    os::drop_setgid_permanently();
    run_proxy(supervisor_pid, state);
}

}  // namespace gpualloc::supervisor
