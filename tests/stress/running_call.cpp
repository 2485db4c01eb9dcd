// Spawns a call with its resource limit, captures its output, and checks the output of a rejected request.
#include "running_call.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <sysexits.h>

#include <cstdlib>

#include "read_file.hpp"

namespace stress {
namespace {

/// A `value` of nullopt selects the hard limit.
void set_soft_limit(int resource, std::optional<rlim_t> value) {
    rlimit limit{};
    ::getrlimit(resource, &limit);
    limit.rlim_cur = value.value_or(limit.rlim_max);
    ::setrlimit(resource, &limit);
}

[[noreturn]] void exec_call(const CallOptions& options, char* const* argv, int stdout_fd, int stderr_fd) {
    if (stdout_fd >= 0) ::dup2(stdout_fd, STDOUT_FILENO);
    ::dup2(stderr_fd, STDERR_FILENO);
    if (options.starts_new_session) ::setsid();
    if (options.limit) set_soft_limit(options.limit->resource, options.limit->value);
    ::execvp(argv[0], argv);
    ::_exit(127);
}

/// Uses vfork because posix_spawn cannot set a resource limit and fork is slower.
[[gnu::noinline]] pid_t spawn_call(const CallOptions& options, char* const* argv, int stdout_fd,
                                   int stderr_fd) {
    const pid_t pid = ::vfork();  // NOLINT(bugprone-unsafe-functions)
    if (pid == 0) exec_call(options, argv, stdout_fd, stderr_fd);
    return pid;
}

/// True for the exit statuses with which gpualloc reports an error, as opposed to a crash or a loader error.
bool is_reported_error(int wait_status) {
    return WIFEXITED(wait_status) && WEXITSTATUS(wait_status) >= EX_USAGE &&
           WEXITSTATUS(wait_status) <= EX_CONFIG;
}

}  // namespace

ResourceLimit draw_low_limit(RandomGenerator& rng) {
    // ASan reserves terabytes of address space, so a sanitizer build cannot start under RLIMIT_AS.
    const bool is_sanitized = std::getenv("ASAN_OPTIONS") != nullptr;
    switch (rng.draw_between(0, is_sanitized ? 2 : 3)) {
        case 0: return {RLIMIT_NOFILE, rng.draw_between(4, 14)};
        case 1: return {RLIMIT_FSIZE, rng.draw_between(0, 3000)};
        case 2: return {RLIMIT_NPROC, 1};
        default: return {RLIMIT_AS, rng.draw_between(3000, 5000) * 1024L};
    }
}

void reset_resource_limits() {
    for (const int resource : {RLIMIT_NOFILE, RLIMIT_FSIZE, RLIMIT_NPROC, RLIMIT_AS})
        set_soft_limit(resource, std::nullopt);
}

RunningCall::RunningCall(CallOptions options) : stderr_fd_(::memfd_create("stderr", MFD_CLOEXEC)) {
    std::array<int, 2> stdout_pipe{-1, -1};
    const bool captures_stdout = options.type != CallType::command && options.type != CallType::step;
    if (captures_stdout && ::pipe2(stdout_pipe.data(), O_CLOEXEC) != 0)
        send_event({Event::invalid_output}, "pipe2 failed in the stress driver");

    std::vector<char*> argv;
    argv.reserve(options.args.size() + 1);
    for (std::string& arg : options.args) argv.push_back(arg.data());
    argv.push_back(nullptr);
    const pid_t pid = spawn_call(options, argv.data(), stdout_pipe[1], stderr_fd_);
    if (pid < 0) {
        send_event({Event::invalid_output}, "vfork failed in the stress driver");
        ::_exit(1);
    }
    if (captures_stdout) ::close(stdout_pipe[1]);
    stdout_fd_ = stdout_pipe[0];
    event_ = {.pid = pid,
              .grant = {.id = options.grant_id},
              .call_type = options.type,
              .has_wait_option = options.has_wait_option,
              .has_resource_limit = options.limit.has_value()};
    send_event(event_);
}

std::optional<std::string> RunningCall::wait_for_output() {
    std::string output = stdout_fd_ >= 0 ? read_and_close(stdout_fd_) : "";
    ::waitpid(event_.pid, &event_.wait_status, 0);
    if (::pread(stderr_fd_, event_.text.data(), event_.text.size() - 1, 0) < 0) event_.text = {};
    ::close(stderr_fd_);
    event_.type = Event::call_ended;
    send_event(event_);
    if (event_.wait_status == 0) return output;

    if (event_.call_type == CallType::allocate && is_reported_error(event_.wait_status) && output != "-1\n")
        send_event({Event::invalid_output}, "a rejected request printed '" + output + "', expected -1");
    return std::nullopt;
}

std::optional<GpuMask> parse_gpu_list(const std::string& text) {
    GpuMask gpus = 0;
    for (const char* cursor = text.c_str();;) {
        char* end = nullptr;
        const long index = std::strtol(cursor, &end, 10);
        if (end == cursor || index < 0 || index >= node_gpu_count || (gpus >> index & 1) != 0)
            return std::nullopt;
        gpus |= 1U << index;
        if (*end != ',') return *end == '\0' || std::string(end) == "\n" ? std::optional(gpus) : std::nullopt;
        cursor = end + 1;
    }
}

}  // namespace stress
