// The stress driver: runs concurrent workers under injected faults and checks gpualloc's invariants.
// Usage: stress_driver OPERATION_COUNT SEED. stress_host.py runs it as root in a temporary host.
//
// Each round runs shell workers, then leaves a few idle workers holding GPUs. When all other workers have
// exited, one call must get every remaining GPU. The idle workers are then killed, and one call must get the
// whole node, even if their supervisors are stopped.
#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <sysexits.h>

#include <algorithm>
#include <bit>
#include <csignal>
#include <cstdio>
#include <functional>

#include "fault_injector.hpp"
#include "read_file.hpp"
#include "workload.hpp"

namespace stress {
namespace {

constexpr const char* ledger_path = "/run/gpualloc/stress.alloc";
constexpr std::array<uid_t, 5> worker_uids{0, 2001, 2002, 2003, 2004};
constexpr long operations_per_round = 500;
constexpr std::chrono::seconds round_timeout{120};
constexpr std::chrono::milliseconds max_poll_timeout{5};
constexpr GpuMask all_gpus = (1U << node_gpu_count) - 1;

class Round {
public:
    Round(std::uint64_t seed, Counters& counters)
        : rng_(seed),
          counters_(&counters),
          checker_(counters),
          fault_injector_(RandomGenerator(rng_.draw_bits()), checker_, counters) {}

    /// Throws Violation if an invariant does not hold.
    void run() {
        run_workload();
        check_for_leaks();
        const std::set<pid_t> supervisor_pids = checker_.get_idle_supervisor_pids();
        for (const pid_t pid : supervisor_pids) {
            if (rng_.draw_one_in(2)) ::kill(pid, SIGSTOP);
        }
        // The workers are left as zombies, which the next call must treat as dead.
        for (const pid_t pid : std::set(checker_.get_idle_pids())) {
            kill_worker(pid);
            wait_until([&] { return !read_process_status(pid).is_alive(); });
        }
        check_for_leaks();
        for (const pid_t pid : supervisor_pids) ::kill(pid, SIGCONT);
        for (const pid_t pid : std::set(checker_.get_idle_pids())) kill_worker(pid);
        wait_for_non_idle_children();
    }

private:
    enum class Faults { disabled, enabled };

    void run_workload() {
        const long target_operation_count = (*counters_)["operations"] + operations_per_round;
        const int shell_count = rng_.draw_between(2, 14);
        open_event_pipe();
        while ((*counters_)["operations"] < target_operation_count) {
            while (std::ssize(shell_pids_) < shell_count) shell_pids_.insert(start_worker(run_shell_worker));
            process_events(Faults::enabled);
            reap_exited_children();
        }
        for (int idle_count = rng_.draw_between(0, 4); idle_count > 0; --idle_count)
            start_worker([](RandomGenerator rng) { run_idle_worker(rng, 0); });
        ::close(event_pipe_[1]);
        while (process_events(Faults::enabled)) reap_exited_children();
        fault_injector_.clear_faults();
        wait_for_non_idle_children();
    }

    /// Checks that one call can allocate every GPU that no live worker holds.
    void check_for_leaks() {
        const int free_gpu_count = node_gpu_count - std::popcount(checker_.get_held_gpus());
        if (free_gpu_count == 0) return;
        open_event_pipe();
        start_worker([&](RandomGenerator rng) { run_idle_worker(rng, free_gpu_count); });
        ::close(event_pipe_[1]);
        while (process_events(Faults::disabled)) continue;
        if (checker_.get_held_gpus() != all_gpus) {
            throw Violation("leak: " + std::to_string(free_gpu_count) +
                            " GPUs have no live holder, but a request for them failed");
        }
        const std::string ledger = read_file(ledger_path);
        if (check_ledger(ledger) != all_gpus) throw Violation("corrupt ledger: a live grant is missing");
        if (ledger.find("\nWAIT ") != std::string::npos)
            throw Violation("leak: the ledger lists a dead waiter");
        ++(*counters_)["leak checks"];
    }

    void open_event_pipe() {
        if (::pipe2(event_pipe_.data(), O_CLOEXEC) != 0)
            throw std::runtime_error("cannot create the event pipe");
    }

    /// Runs `worker_main` in a new session of a random user, as a login would. Returns its PID.
    pid_t start_worker(const std::function<void(RandomGenerator)>& worker_main) {
        const RandomGenerator worker_rng(rng_.draw_bits());
        const uid_t uid = worker_uids.at(rng_.draw_bits() % worker_uids.size());
        const pid_t pid = ::fork();
        if (pid < 0) throw std::runtime_error("cannot fork a worker");
        if (pid > 0) return pid;
        ::close(event_pipe_[0]);
        ::dup2(event_pipe_[1], event_fd);
        ::close(event_pipe_[1]);
        ::dup2(::open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
        ::setsid();
        if (::setgroups(0, nullptr) != 0 || ::setgid(uid) != 0 || ::setuid(uid) != 0) ::_exit(1);
        // setuid clears the dumpable flag, which would hide this process's /proc files from its own calls.
        ::prctl(PR_SET_DUMPABLE, 1);
        worker_main(worker_rng);
        ::_exit(0);
    }

    void check_deadline() const {
        if (Clock::now() > deadline_)
            throw Violation("timeout: a round exceeded " + std::to_string(round_timeout.count()) + " s");
    }

    void wait_until(const std::function<bool()>& condition) {
        while (!condition()) {
            check_deadline();
            ::usleep(200);
        }
    }

    /// Waits briefly for events and handles them. Returns false, and closes the pipe, when it has no writers.
    bool process_events(Faults faults) {
        check_deadline();
        const auto timeout = std::clamp<Clock::duration>(fault_injector_.inject_pending_faults(),
                                                         Clock::duration::zero(), max_poll_timeout);
        const timespec poll_timeout{0, std::chrono::nanoseconds(timeout).count()};
        pollfd poll_entry{event_pipe_[0], POLLIN, 0};
        if (::ppoll(&poll_entry, 1, &poll_timeout, nullptr) <= 0) return true;
        const ssize_t byte_count = ::read(event_pipe_[0], events_.data(), sizeof events_);
        if (byte_count <= 0) {
            ::close(event_pipe_[0]);
            return false;
        }
        for (std::size_t index = 0; index < byte_count / sizeof(Event); ++index) {
            checker_.handle_event(events_.at(index));
            if (faults == Faults::enabled) fault_injector_.schedule_faults(events_.at(index));
        }
        if (rng_.draw_one_in(16)) check_current_ledger();
        return true;
    }

    /// Reads the ledger without its lock: every version that a reader can open must be consistent.
    void check_current_ledger() {
        const std::string ledger = read_file(ledger_path);
        if (ledger.empty()) return;
        check_ledger(ledger);
        ++(*counters_)["ledgers read"];
    }

    void kill_worker(pid_t pid) {
        checker_.mark_killed(pid);
        ::kill(pid, SIGKILL);
    }

    void reap_exited_children() {
        for (pid_t pid = 0; (pid = ::waitpid(-1, nullptr, WNOHANG)) > 0;) shell_pids_.erase(pid);
    }

    /// End of file on the event pipe is not sufficient: an exiting process closes its descriptors before it
    /// becomes a zombie, and proxies and supervisors close theirs at once.
    void wait_for_non_idle_children() {
        const std::set<pid_t> supervisor_pids = checker_.get_idle_supervisor_pids();
        const auto is_idle = [&](pid_t pid) { return checker_.get_idle_pids().contains(pid); };
        wait_until([&] {
            reap_exited_children();
            // A zombie fails the condition too, because its children may have been missed.
            return std::ranges::all_of(list_children(::getpid()), [&](pid_t pid) {
                return is_idle(pid) ||
                       (supervisor_pids.contains(pid) && std::ranges::all_of(list_children(pid), is_idle));
            });
        });
    }

    RandomGenerator rng_;
    Counters* counters_;
    InvariantChecker checker_;
    FaultInjector fault_injector_;
    std::set<pid_t> shell_pids_;
    std::array<int, 2> event_pipe_{};
    std::array<Event, 64> events_;
    Clock::time_point deadline_ = Clock::now() + round_timeout;
};

volatile std::sig_atomic_t is_stop_requested = 0;

/// Runs rounds until `operation_count` is reached or SIGTERM arrives, and prints the counters. Returns 1
/// after a violation, otherwise 0.
int run_rounds(long operation_count, std::uint64_t seed) {
    // Orphans are reparented to this process, as they are to `systemd --user` on a desktop.
    ::prctl(PR_SET_CHILD_SUBREAPER, 1);
    ::dup2(STDIN_FILENO, event_fd);  // reserves the descriptor number, so that pipe2 does not return it
    std::signal(SIGTERM, [](int) { is_stop_requested = 1; });
    RandomGenerator rng(seed);
    Counters counters;
    int exit_status = 0;
    try {
        while (counters["operations"] < operation_count && is_stop_requested == 0)
            Round(rng.draw_bits(), counters).run();
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s\n%s", error.what(), read_file(ledger_path).c_str());
        exit_status = 1;
    }
    for (const auto& [label, count] : counters) std::printf("%9ld %s\n", count, label.c_str());
    return exit_status;
}

}  // namespace
}  // namespace stress

int main(int argc, char** argv) {
    if (argc == 3 && std::string_view(argv[1]) == "hold") stress::run_command_worker(argv[2]);
    if (argc == 3 && std::string_view(argv[1]) == "daemon") stress::run_daemon_worker(argv[2]);
    // The driver fills the state file systems, so it must not run on a real node.
    if (argc != 3 || stress::read_file("/proc/sys/kernel/hostname") != "stress\n") {
        std::fputs("stress_driver runs only in its temporary host; start it with scripts/stress\n", stderr);
        return EX_USAGE;
    }
    return stress::run_rounds(std::strtol(argv[1], nullptr, 10), std::strtoull(argv[2], nullptr, 10));
}
