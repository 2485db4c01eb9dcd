// The random sequences of gpualloc and gpufree calls that the workers make.
#include "workload.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>

#include "read_file.hpp"
#include "running_call.hpp"

namespace stress {
namespace {

/// Serialises `grant` as one command-line argument.
std::string encode_grant(const Grant& grant) {
    std::array<char, 128> text{};
    std::snprintf(text.data(), text.size(), "%" PRIx64 ":%" PRIx64 ":%" PRIx64 ":%d:%d:%x:%d:%d", grant.id,
                  grant.ancestor_ids[0], grant.ancestor_ids[1], grant.gpu_count, grant.share, grant.gpus,
                  grant.supervisor_pid, grant.is_idle ? 1 : 0);
    return text.data();
}

/// Exits if `text` is not the result of encode_grant.
Grant decode_grant(const char* text) {
    Grant grant;
    int is_idle = 0;
    if (std::sscanf(text, "%" SCNx64 ":%" SCNx64 ":%" SCNx64 ":%d:%d:%x:%d:%d", &grant.id,
                    grant.ancestor_ids.data(), &grant.ancestor_ids[1], &grant.gpu_count, &grant.share,
                    &grant.gpus, &grant.supervisor_pid, &is_idle) != 8)
        ::_exit(1);
    grant.is_idle = is_idle != 0;
    return grant;
}

[[noreturn]] void pause_until_killed() {
    send_event({Event::idle});
    ::close(event_fd);
    for (;;) ::pause();
}

[[noreturn]] void hold_as_daemon(const Grant& grant, RandomGenerator rng) {
    send_event({.type = Event::granted, .grant = grant, .holder_type = HolderType::daemon});
    if (grant.is_idle) pause_until_killed();
    ::usleep(rng.draw_between(0, 20000));
    send_event({.type = Event::releasing, .grant = grant});
    ::_exit(0);
}

/// Starts a process that uses `grant`, and detaches in a random subset of the usual ways. Does not wait for
/// it, so the caller's next action races with each of them.
void start_daemon(const Grant& grant, RandomGenerator rng) {
    if (::fork() != 0) return;
    if (!rng.draw_one_in(4)) ::setsid();
    for (int fork_count = rng.draw_between(0, 2); fork_count > 0; --fork_count) {
        if (::fork() != 0) ::_exit(0);
        if (rng.draw_one_in(2)) ::setsid();
    }
    if (grant.is_idle || rng.draw_one_in(2)) {
        ::close_range(0, event_fd - 1, 0);
        ::close_range(event_fd + 1, ~0U, 0);
    }
    if (rng.draw_one_in(3)) {
        const std::array<char*, 1> empty_environment{};
        ::execle(program_invocation_name, program_invocation_name, "daemon", encode_grant(grant).c_str(),
                 nullptr, empty_environment.data());
        send_event({Event::invalid_output}, "execle failed in the stress driver");
        ::_exit(1);
    }
    hold_as_daemon(grant, rng);
}

class Worker {
public:
    explicit Worker(RandomGenerator rng, HolderType type = HolderType::shell) : rng_(rng), type_(type) {}

    [[noreturn]] void run_as_shell() {
        for (int action_count = rng_.draw_between(1, 24); action_count > 0; --action_count) {
            const int percentile = rng_.draw_between(0, 99);
            if (percentile < 5) {
                read_status();
            } else if (percentile < 8) {
                start_background_jobs_and_exit();
            } else if (!grant_) {
                percentile < 30 ? run_commands(CallType::command) : allocate_gpus(draw_request());
            } else if (percentile < 15 && !has_started_commands_) {
                allocate_gpus(*grant_);
            } else if (percentile < 30) {
                replace_grant();
            } else if (percentile < 45) {
                run_commands(CallType::step);
            } else {
                release_gpus();
            }
            if (grant_ && rng_.draw_one_in(10)) start_own_daemon();
            if (grant_) simulate_work();
        }
        exit_worker();
    }

    [[noreturn]] void run_as_command(const Grant& request) {
        const char* gpu_list = std::getenv("CUDA_VISIBLE_DEVICES");
        report_grant(request, gpu_list ? gpu_list : "");
        if (grant_ && (request.is_idle || rng_.draw_one_in(12))) start_own_daemon();
        simulate_work();
        // At most two levels of steps.
        const bool can_have_steps = grant_ && !request.is_idle && request.ancestor_ids[1] == 0;
        if (can_have_steps && rng_.draw_one_in(4)) run_commands(CallType::step);
        exit_worker();
    }

    [[noreturn]] void run_as_idle_holder(int gpu_count) {
        if (gpu_count == 0) {
            Grant request = draw_request();
            request.is_idle = true;
            if (rng_.draw_one_in(3)) {
                RunningCall(make_command_options(CallType::command, request)).wait_for_output();
                ::_exit(0);
            }
            allocate_gpus(request);
            if (grant_ && rng_.draw_one_in(2)) {
                start_own_daemon();
                if (rng_.draw_one_in(2)) release_gpus();
                report_release();
            }
        } else {
            // No resource limit and no --wait: the leak check requires this call to succeed at once.
            RunningCall call({.args = {"gpualloc", "-n", std::to_string(gpu_count)}});
            if (const auto gpu_list = call.wait_for_output())
                report_grant({.id = rng_.draw_bits(), .gpu_count = gpu_count}, *gpu_list);
        }
        if (!grant_) ::_exit(0);
        pause_until_killed();
    }

private:
    void start_own_daemon() {
        has_started_commands_ = true;
        start_daemon(*grant_, RandomGenerator(rng_.draw_bits()));
    }

    void simulate_work() {
        if (rng_.draw_one_in(2)) ::usleep(rng_.draw_between(0, 3000));
    }

    /// If this worker holds a grant, the request is for a step that fits in it.
    Grant draw_request() {
        Grant request{.id = rng_.draw_bits()};
        if (grant_) request.ancestor_ids = {grant_->id, grant_->ancestor_ids[0]};
        const int max_share = grant_ ? grant_->share : shares_per_gpu;
        if (max_share < shares_per_gpu || rng_.draw_one_in(4)) {
            request.share = rng_.draw_between(1, std::min(max_share, shares_per_gpu - 1));
        } else if (rng_.draw_one_in(2)) {
            request.gpu_count = rng_.draw_between(1, grant_ ? grant_->gpu_count : 6);
        }
        return request;
    }

    CallOptions make_call_options(CallType type, std::vector<std::string> args) {
        CallOptions options{type, std::move(args)};
        if (rng_.draw_one_in(20)) options.limit = draw_low_limit(rng_);
        return options;
    }

    CallOptions make_request_options(CallType type, const Grant& request) {
        const std::string amount = request.share < shares_per_gpu
                                       ? "0." + std::to_string(request.share * 100 / shares_per_gpu)
                                       : std::to_string(request.gpu_count);
        CallOptions options = make_call_options(type, {"gpualloc", "-n", amount});
        options.has_wait_option = rng_.draw_one_in(type == CallType::step ? 2 : 5);
        if (options.has_wait_option)
            options.args.push_back("--wait=" + std::to_string(rng_.draw_between(1, 150)) + "ms");
        return options;
    }

    CallOptions make_command_options(CallType type, const Grant& request) {
        CallOptions options = make_request_options(type, request);
        options.args.insert(options.args.end(),
                            {"--", program_invocation_name, "hold", encode_grant(request)});
        options.grant_id = request.id;
        options.starts_new_session = rng_.draw_one_in(3);
        return options;
    }

    void report_grant(Grant grant, const std::string& gpu_list) {
        const auto gpus = parse_gpu_list(gpu_list);
        if (!gpus) return send_event({Event::invalid_output}, "'" + gpu_list + "' is not a valid GPU list");
        grant.gpus = *gpus;
        grant_ = grant;
        send_event({.type = Event::granted, .grant = grant, .holder_type = type_});
    }

    /// Must precede any action that may end the grant.
    void report_release() {
        if (grant_) send_event({.type = Event::releasing, .grant = *grant_});
        grant_.reset();
    }

    void allocate_gpus(Grant request) {
        const auto gpu_list =
            RunningCall(make_request_options(CallType::allocate, request)).wait_for_output();
        if (gpu_list) return report_grant(request, *gpu_list);
        // A failed call may have left a grant in the ledger. Later commands would become steps of that grant.
        if (!grant_) release_gpus();
    }

    void replace_grant() {
        report_release();
        allocate_gpus(draw_request());
    }

    /// Exits if gpufree fails, because the state of the grant is then unknown.
    void release_gpus() {
        report_release();
        if (!RunningCall(make_call_options(CallType::release, {"gpufree"})).wait_for_output()) ::_exit(0);
    }

    void read_status() {
        static constexpr std::array formats{"table", "json", "prometheus"};
        const char* format = formats.at(rng_.draw_bits() % formats.size());
        RunningCall(make_call_options(CallType::status, {"gpualloc", "--status", "--format", format}))
            .wait_for_output();
    }

    /// Runs up to four concurrent `gpualloc -- CMD` calls. Sometimes exits while they are running.
    void run_commands(CallType type) {
        // A descendant that outlived this function could become a step of the shell's next grant. All
        // that make calls keep the write end of this pipe, so end of file shows that they have exited.
        std::array<int, 2> lifetime_pipe{};
        if (::pipe(lifetime_pipe.data()) != 0) ::_exit(1);
        ::fcntl(lifetime_pipe[0], F_SETFD, FD_CLOEXEC);
        has_started_commands_ = true;

        std::vector<RunningCall> calls;
        for (int command_count = rng_.draw_between(1, 4); command_count > 0; --command_count)
            calls.emplace_back(make_command_options(type, draw_request()));
        if (rng_.draw_one_in(10)) {
            simulate_work();
            if (rng_.draw_one_in(2)) release_gpus();
            report_release();
            ::_exit(0);
        }
        for (RunningCall& call : calls) call.wait_for_output();
        ::close(lifetime_pipe[1]);
        read_and_close(lifetime_pipe[0]);
    }

    /// Simulates `for ...; do export CUDA_VISIBLE_DEVICES=$(gpualloc); train & done; exit`.
    [[noreturn]] void start_background_jobs_and_exit() {
        report_release();
        for (int job_count = rng_.draw_between(2, 4); job_count > 0; --job_count) {
            const Grant request = draw_request();
            const auto gpu_list =
                RunningCall(make_request_options(CallType::allocate, request)).wait_for_output();
            if (gpu_list && ::fork() == 0) {
                report_grant(request, *gpu_list);
                ::usleep(rng_.draw_between(0, 20000));
                report_release();
                ::_exit(0);
            }
        }
        ::_exit(0);
    }

    [[noreturn]] void exit_worker() {
        if (grant_ && !grant_->is_idle && rng_.draw_one_in(type_ == HolderType::shell ? 3 : 12))
            start_own_daemon();
        report_release();
        ::_exit(0);
    }

    RandomGenerator rng_;
    HolderType type_;
    std::optional<Grant> grant_;
    bool has_started_commands_ = false;  ///< if true, a repeated request may validly return different GPUs
};

}  // namespace

void run_shell_worker(RandomGenerator rng) {
    Worker(rng).run_as_shell();
}

void run_idle_worker(RandomGenerator rng, int gpu_count) {
    Worker(rng).run_as_idle_holder(gpu_count);
}

void run_command_worker(const char* encoded_request) {
    reset_resource_limits();
    Grant request = decode_grant(encoded_request);
    request.supervisor_pid = ::getppid();
    Worker(RandomGenerator(request.id), HolderType::command).run_as_command(request);
}

void run_daemon_worker(const char* encoded_grant) {
    const Grant grant = decode_grant(encoded_grant);
    hold_as_daemon(grant, RandomGenerator(grant.id));
}

}  // namespace stress
