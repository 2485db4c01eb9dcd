// Which holders count as dead, and which processes replace them, on a fake process tree.
#include "gpualloc/alloc/liveness.hpp"
#include "catch.hpp"
#include "fake_process_source.hpp"

namespace gpualloc {
namespace {

struct LivenessFixture {
    testing::FakeProcessSource processes;
    ProcessId shell = processes.spawn_login_shell();
    Ledger ledger;

    /// Adds a grant that `holder` has just requested.
    Grant& add_grant(ProcessId holder, SurvivorSearchKeys keys = {}) {
        const ProcessId request_process = processes.spawn(holder, "gpualloc");
        processes.terminate(request_process);
        return ledger.add_grant({.id = "grant",
                                 .kind = GrantKind::user,
                                 .uid = testing::FakeProcessSource::default_uid,
                                 .gpus = {0},
                                 .holders = {{holder, keys}},
                                 .request_process = request_process,
                                 .reported_devices = "0"});
    }

    /// Reaps the ledger, and returns the holders that remain in all its grants.
    std::vector<ProcessId> reap(alloc::LivenessCheck check = alloc::LivenessCheck::start_time) {
        LivenessReport report;
        alloc::find_dead_entries(ledger, processes, check, report);
        reap_dead_entries(ledger, report, 0);
        std::vector<ProcessId> holders;
        for (const Grant& grant : ledger.grants) {
            for (const Holder& holder : grant.holders) holders.push_back(holder.process);
        }
        return holders;
    }
};

TEST_CASE_METHOD(LivenessFixture, "liveness: a running or stopped holder keeps its grant") {
    add_grant(shell);
    processes.get_process(shell).info.state = static_cast<char>(GENERATE('R', 'S', 'D', 'T', 't'));
    CHECK(reap() == std::vector{shell});
}

TEST_CASE_METHOD(LivenessFixture, "liveness: an exited holder without survivors loses its grant") {
    add_grant(shell);
    processes.terminate(shell);
    CHECK(reap(alloc::LivenessCheck::pid_only).empty());
    REQUIRE(ledger.ended_grants.size() == 1);
    CHECK(ledger.ended_grants.front().reason == EndReason::reaped);
}

TEST_CASE_METHOD(LivenessFixture, "liveness: a zombie is dead unless it has other threads") {
    add_grant(shell);
    processes.get_process(shell).info.state = 'Z';
    processes.get_process(shell).info.thread_count = 2;
    CHECK(reap() == std::vector{shell});
    processes.get_process(shell).info.thread_count = 1;
    CHECK(reap().empty());
}

TEST_CASE_METHOD(LivenessFixture, "liveness: a reused PID is detected by the start time only") {
    add_grant(shell);
    processes.terminate(shell);
    processes.spawn({1, 1}, "other", shell.pid);
    CHECK(reap(alloc::LivenessCheck::pid_only) == std::vector{shell});
    CHECK(reap(alloc::LivenessCheck::start_time).empty());
}

TEST_CASE_METHOD(LivenessFixture, "liveness: a holder that /proc hides keeps its grant") {
    add_grant(shell);
    processes.get_process(shell).is_hidden = true;
    CHECK(reap() == std::vector{shell});
}

TEST_CASE_METHOD(LivenessFixture, "liveness: the topmost survivor in the session replaces a dead holder") {
    processes.spawn(shell, "started_before_the_request");
    add_grant(shell);
    const ProcessId script = processes.spawn(shell, "script");
    const ProcessId program = processes.spawn(script, "train");
    processes.terminate(shell);
    CHECK(reap() == std::vector{script});
    processes.terminate(script);
    CHECK(reap() == std::vector{program});
    processes.terminate(program);
    CHECK(reap().empty());
}

TEST_CASE_METHOD(LivenessFixture, "liveness: a process with the job's gid replaces a dead controller") {
    constexpr gid_t job_gid = 20017;
    add_grant(shell, {.job_gid = job_gid}).kind = GrantKind::hook;
    const ProcessId daemon = processes.spawn(shell, "daemon");
    processes.start_session(daemon);
    processes.get_process(daemon).credentials.supplementary_groups = {job_gid};
    processes.terminate(shell);
    CHECK(reap() == std::vector{daemon});
}

TEST_CASE_METHOD(LivenessFixture, "liveness: survivors that /proc hides keep another user's grant") {
    add_grant(shell);
    const ProcessId program = processes.spawn(shell, "train");
    processes.terminate(shell);
    processes.own_uid = 2000;
    processes.get_process(program).is_hidden = processes.get_process({1, 1}).is_hidden = true;
    CHECK(reap() == std::vector{shell});
    processes.terminate(program);
    CHECK(reap().empty());
}

TEST_CASE_METHOD(LivenessFixture, "liveness: a marked process in another session replaces a dead holder") {
    constexpr ProcessMarker marker = marker_prefix + 7;
    add_grant(shell, {.markers = {marker, marker}});
    processes.write_marker(shell.pid, marker);
    const ProcessId daemon = processes.spawn(shell, "daemon");
    processes.start_session(daemon);
    processes.terminate(shell);
    processes.own_uid = 2000;
    CHECK(reap() == std::vector{daemon});

    const ProcessId program = processes.spawn(daemon, "train");
    processes.start_session(program);
    processes.terminate(daemon);
    SECTION("it keeps the grant while it runs") {
        CHECK(reap() == std::vector{program});
    }
    SECTION("it is waited for if it is being killed") {
        processes.get_process(program).is_killed = true;
        CHECK(reap().empty());
    }
}

TEST_CASE_METHOD(LivenessFixture, "liveness: a step and a supervisor do not keep the parent grant") {
    constexpr ProcessMarker step_marker = marker_prefix + 7;
    add_grant(shell);
    const ProcessId step = processes.spawn(shell, "step");
    add_grant(step, {.markers = {step_marker, step_marker}}).parent_id = "grant";
    processes.write_marker(processes.spawn(shell, "orphan_of_step").pid, step_marker);
    processes.write_marker(processes.spawn(shell, "gpualloc").pid, supervisor_marker);
    processes.terminate(shell);
    CHECK(reap() == std::vector{step});
    CHECK(ledger.grants.front().parent_id.empty());
}

TEST_CASE_METHOD(LivenessFixture, "liveness: a dead waiter leaves the queue") {
    const ProcessId live_waiter = processes.spawn(shell, "gpualloc");
    const ProcessId dead_waiter = processes.spawn(shell, "gpualloc");
    ledger.waiters = {{.process = dead_waiter}, {.process = live_waiter}};
    processes.terminate(dead_waiter);
    reap();
    REQUIRE(ledger.waiters.size() == 1);
    CHECK(ledger.waiters.front().process == live_waiter);
}

}  // namespace
}  // namespace gpualloc
