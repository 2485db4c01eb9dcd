// alloc::allocate on a real state directory, with a fake process tree and a fake scheduler.
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "catch.hpp"
#include "fake_process_source.hpp"
#include "gpualloc/alloc/allocator.hpp"
#include "gpualloc/alloc/rejection_message.hpp"
#include "gpualloc/alloc/release.hpp"
#include "gpualloc/alloc/request_builder.hpp"
#include "gpualloc/os/process_marker.hpp"
#include "gpualloc/os/system_info.hpp"

namespace gpualloc {
namespace {

/// Debits `gpu_count` GPUs for every job.
class FakeScheduler : public alloc::Scheduler {
public:
    int gpu_count = 2;

    JobGpuRequests get_gpu_requests(const BatchJob& /*job*/, const Config& /*config*/,
                                    const Node& /*node*/) override {
        return {.requests = {{.amount = {gpu_count}}}, .is_specified = true};
    }
    std::vector<std::string> find_finished_jobs(const std::vector<std::string>& /*imported_ids*/) override {
        return {"5"};
    }
};

class AllocatorFixture {
public:
    AllocatorFixture() {
        REQUIRE(::mkdtemp(directory_.data()) != nullptr);
        write_data_file("GPU=4 NVML=none");
    }
    ~AllocatorFixture() { std::filesystem::remove_all(directory_); }

    void write_data_file(const std::string& contents) const {
        std::ofstream(directory_ + "/default.data") << contents;
    }

    void write_ledger_file(const std::string& contents) const {
        std::ofstream(directory_ + "/node1.alloc") << contents;
    }

    alloc::NodeContext open_context() {
        return alloc::NodeContext::open({.directory = directory_, .node_name = "node1"}, scheduler,
                                        processes);
    }

    /// Simulates `gpualloc -n gpu_count -- train` as the process `command`.
    alloc::AllocationResult run_command(ProcessId command, std::optional<int> gpu_count,
                                        alloc::Deadline deadline = {}) {
        return run_request(RequestSource::command, command, {command}, gpu_count, deadline);
    }

    /// Simulates `$(gpualloc -n gpu_count)` in `requester`.
    alloc::AllocationResult run_in_shell(ProcessId requester, std::optional<int> gpu_count,
                                         int thread_id = 0) {
        const ProcessId call = processes.spawn(requester, "gpualloc");
        const ProcessMarker marker = os::generate_marker();
        auto result = run_request(RequestSource::shell, call,
                                  {.process = requester,
                                   .search_keys = {.markers = {marker, marker}},
                                   .is_requester = true,
                                   .thread_id = thread_id},
                                  gpu_count, {});
        processes.terminate(call);
        return result;
    }

    alloc::AllocationResult run_hook(const BatchJob& job) {
        alloc::NodeContext context = open_context();
        return alloc::allocate(context, alloc::make_hook_request(job), {});
    }

    static GpuList get_gpus(const alloc::AllocationResult& result) {
        if (const auto* rejection = std::get_if<Rejection>(&result))
            FAIL(alloc::format_rejection(*rejection));
        return std::get<alloc::Assignment>(result).grant.gpus;
    }

    static Rejection get_rejection(const alloc::AllocationResult& result) {
        REQUIRE(std::holds_alternative<Rejection>(result));
        return std::get<Rejection>(result);
    }

    testing::FakeProcessSource processes;
    FakeScheduler scheduler;
    ProcessId shell = processes.spawn_login_shell();

private:
    alloc::AllocationResult run_request(RequestSource source, ProcessId call, Holder holder,
                                        std::optional<int> gpu_count, alloc::Deadline deadline) {
        processes.own_pid = call.pid;
        alloc::NodeContext context = open_context();
        AllocationRequest request{
            .source = source,
            .caller =
                alloc::identify_process(context, processes.read_ancestry(call.pid), processes.own_uid).caller,
            .request_process = call,
            .holders = {holder},
            .holder_name = "train"};
        if (gpu_count) request.amount = Amount{*gpu_count};
        return alloc::allocate(context, std::move(request), deadline);
    }

    std::string directory_ = std::filesystem::temp_directory_path() / "gpualloc-test-XXXXXX";
};

TEST_CASE_METHOD(AllocatorFixture,
                 "allocate: too few free GPUs yields a rejection with the blocking grants") {
    const ProcessId first = processes.spawn(shell, "train");
    CHECK(get_gpus(run_command(first, 3)) == GpuList{0, 1, 2});

    const Rejection rejection = get_rejection(run_command(processes.spawn(shell, "train"), 2));
    CHECK(rejection.reason == RejectionReason::gpus_unavailable);
    CHECK(rejection.get_error_code() == ErrorCode::temporarily_unavailable);
    CHECK(alloc::format_rejection(rejection) ==
          "requested 2 GPUs, but only 1 is free: GPU 0-2 held by train-" + std::to_string(first.pid) +
              " of " + os::get_user_name(processes.own_uid));
}

TEST_CASE_METHOD(AllocatorFixture, "allocate: more GPUs than the node has is rejected without waiting") {
    const auto deadline = std::chrono::steady_clock::time_point::max();
    const Rejection rejection = get_rejection(run_command(processes.spawn(shell, "train"), 5, deadline));
    CHECK(rejection.reason == RejectionReason::exceeds_capacity);
    CHECK(rejection.get_error_code() == ErrorCode::unsatisfiable);
}

TEST_CASE_METHOD(AllocatorFixture, "allocate: the next call gets the GPUs of a dead holder") {
    const ProcessId first = processes.spawn(shell, "train");
    get_gpus(run_command(first, 4));
    processes.terminate(first);
    CHECK(get_gpus(run_command(processes.spawn(shell, "train"), 4)).size() == 4);
}

TEST_CASE_METHOD(AllocatorFixture, "allocate: a zombie in a large ledger is reaped before a rejection") {
    write_data_file("GPU=20 NVML=none");
    std::vector<ProcessId> holders;
    for (int index = 0; index < 20; ++index)
        get_gpus(run_command(holders.emplace_back(processes.spawn(shell, "train")), 1));
    processes.get_process(holders[7]).info.state = 'Z';
    CHECK(get_gpus(run_command(processes.spawn(shell, "train"), 1)) == GpuList{7});
}

TEST_CASE_METHOD(AllocatorFixture, "allocate: a call under a grant gets all of it, or a step") {
    get_gpus(run_command(processes.spawn(shell, "other"), 1));
    const ProcessId job = processes.spawn(shell, "job");
    CHECK(get_gpus(run_command(job, 2)) == GpuList{1, 2});
    CHECK(get_gpus(run_command(processes.spawn(job, "task"), std::nullopt)) == GpuList{1, 2});
    CHECK(get_gpus(run_command(processes.spawn(job, "task"), 1)) == GpuList{1});
    CHECK(get_gpus(run_command(processes.spawn(job, "task"), 1)) == GpuList{2});
    CHECK(get_rejection(run_command(processes.spawn(job, "task"), 1)).reason ==
          RejectionReason::gpus_unavailable);
}

TEST_CASE_METHOD(AllocatorFixture,
                 "allocate: a repeated shell request gets new GPUs only while a program runs") {
    CHECK(get_gpus(run_in_shell(shell, 1)) == GpuList{0});
    CHECK(get_gpus(run_in_shell(shell, 1)) == GpuList{0});
    processes.spawn(shell, "train");
    CHECK(get_gpus(run_in_shell(shell, 1)) == GpuList{1});
}

TEST_CASE_METHOD(AllocatorFixture, "allocate: a detached program keeps the GPUs of the request before it") {
    get_gpus(run_in_shell(shell, 1));
    const ProcessId launcher = processes.spawn(shell, "setsid");
    const ProcessId program = processes.spawn(launcher, "train");
    processes.start_session(program);
    processes.terminate(launcher);
    CHECK(get_gpus(run_in_shell(shell, 1)) == GpuList{1});
    processes.terminate(program);
    CHECK(get_gpus(run_in_shell(processes.spawn_login_shell(), 3)) == GpuList{0, 2, 3});
}

TEST_CASE_METHOD(AllocatorFixture, "allocate: each thread repeats only its own request") {
    CHECK(get_gpus(run_in_shell(shell, 1, 501)) == GpuList{0});
    CHECK(get_gpus(run_in_shell(shell, 1, 502)) == GpuList{1});
    processes.get_process(processes.spawn(shell, "train")).parent_thread_id = 502;
    CHECK(get_gpus(run_in_shell(shell, 1, 501)) == GpuList{0});
    CHECK(get_gpus(run_in_shell(shell, 1, 502)) == GpuList{2});
}

TEST_CASE_METHOD(AllocatorFixture, "allocate: a hook reaps the imported grants of finished jobs only") {
    write_ledger_file("ALLOC 0 1 2\nJOBID 5 0\nJOBID 6 1 2\n");
    CHECK(get_gpus(run_hook({.id = "7", .controller = processes.spawn_login_shell(0)})) == GpuList{0, 3});
}

TEST_CASE_METHOD(AllocatorFixture, "allocate: a rejected replacement keeps the shell's previous grant") {
    get_gpus(run_in_shell(shell, 1));
    const ProcessId other_shell = processes.spawn_login_shell();
    get_gpus(run_in_shell(other_shell, 3));
    get_rejection(run_in_shell(shell, 2));
    CHECK(get_rejection(run_in_shell(processes.spawn_login_shell(), 1)).free_count == 0);
}

TEST_CASE_METHOD(AllocatorFixture, "allocate: HOOKS=yes admits hooks and rejects other users") {
    write_data_file("GPU=4 NVML=none HOOKS=yes");
    CHECK(get_rejection(run_in_shell(shell, 1)).reason == RejectionReason::hooks_only);
    CHECK(get_gpus(run_hook({.id = "7", .controller = processes.spawn_login_shell(0)})) == GpuList{0, 1});
}

TEST_CASE_METHOD(AllocatorFixture, "allocate: parallel tasks share one grant until the last is released") {
    const BatchJob first_task{
        .id = "7", .controller = processes.spawn_login_shell(0), .is_parallel_task = true};
    BatchJob second_task = first_task;
    second_task.controller = processes.spawn_login_shell(0);
    CHECK(get_gpus(run_hook(first_task)) == GpuList{0, 1});
    CHECK(get_gpus(run_hook(second_task)) == GpuList{0, 1});

    alloc::NodeContext context = open_context();
    alloc::release_job_grants(context, first_task.controller, std::nullopt);
    CHECK(get_rejection(run_in_shell(shell, 4)).free_count == 2);
    processes.terminate(first_task.controller);
    alloc::release_job_grants(context, second_task.controller, std::nullopt);
    CHECK(get_gpus(run_in_shell(shell, 4)).size() == 4);
}

}  // namespace
}  // namespace gpualloc
