// Measures the wall time and the peak memory of short commands.
// Usage: timer ROUND_COUNT LABEL CMD... \; LABEL CMD... \; ...
//
// Each round runs every command once, so that changes in machine load affect all commands equally. A
// command's stdout is a pipe, as in $(...). Prints one tab-separated line per command: the label, the median
// time from spawn to exit in microseconds, and the peak resident size in KiB. A command whose label begins
// with '-' is run but not printed.
#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <vector>

namespace {

struct Command {
    const char* label;
    char** argv;
    std::vector<double> wall_times_us;
    long peak_rss_kib = 0;
};

/// Runs `command` once and records its measurements. Returns false if it cannot be started or fails.
bool measure_command(Command& command) {
    std::array<int, 2> pipe_fds{};
    if (::pipe2(pipe_fds.data(), O_CLOEXEC) != 0) return false;
    posix_spawn_file_actions_t actions;
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawn_file_actions_adddup2(&actions, pipe_fds[1], STDOUT_FILENO);

    const auto start_time = std::chrono::steady_clock::now();
    pid_t child_pid = 0;
    if (::posix_spawn(&child_pid, command.argv[0], &actions, nullptr, command.argv, environ) != 0)
        return false;
    ::close(pipe_fds[1]);
    static std::array<char, 65536> discard_buffer;
    while (::read(pipe_fds[0], discard_buffer.data(), discard_buffer.size()) > 0) continue;
    int status = 0;
    rusage usage{};
    ::wait4(child_pid, &status, 0, &usage);
    command.wall_times_us.push_back(
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start_time).count());

    command.peak_rss_kib = std::max(command.peak_rss_kib, usage.ru_maxrss);
    ::close(pipe_fds[0]);
    ::posix_spawn_file_actions_destroy(&actions);
    return status == 0;
}

}  // namespace

int main(int argc, char** argv) {
    std::vector<Command> commands;
    for (int i = 2; i + 1 < argc; ++i) {
        commands.push_back({argv[i], &argv[i + 1]});
        while (i < argc && argv[i] != std::string_view(";")) ++i;
        argv[i] = nullptr;
    }
    const long round_count = commands.empty() ? 0 : std::strtol(argv[1], nullptr, 10);
    if (round_count < 1) {
        std::fputs("usage: timer ROUND_COUNT LABEL /PATH/CMD... ';' LABEL /PATH/CMD...\n", stderr);
        return 2;
    }
    for (long round = 0; round < round_count; ++round) {
        for (Command& command : commands) {
            if (measure_command(command)) continue;
            std::fprintf(stderr, "timer: command %s failed\n", command.label);
            return 1;
        }
    }
    for (Command& command : commands) {
        std::ranges::sort(command.wall_times_us);
        if (command.label[0] != '-')
            std::printf("%s\t%.1f\t%ld\n", command.label, command.wall_times_us[round_count / 2],
                        command.peak_rss_kib);
    }
}
