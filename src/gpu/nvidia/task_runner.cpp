// Runs indexed tasks in parallel, so that one that hangs does not block the others.
#include "gpualloc/gpu/nvidia/task_runner.hpp"

#include <chrono>
#include <future>
#include <system_error>
#include <utility>

namespace gpualloc::gpu::nvidia {

TaskRunner::TaskRunner(int task_count, std::function<void(int)> task)
    : task_(std::move(task)), finished_flags_(task_count) {
    std::vector<std::future<void>> completions;
    try {
        while (std::ssize(threads_) < task_count && next_task_index_ < task_count) {
            std::packaged_task<void()> worker([this] { run_pending_tasks(); });
            std::future<void> completion = worker.get_future();
            threads_.emplace_back(std::move(worker));
            completions.push_back(std::move(completion));
        }
    } catch (const std::system_error&) {
        // The caller has reached a limit on threads, such as RLIMIT_NPROC or pids.max.
        run_pending_tasks();
    }
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(200);
    for (const std::future<void>& completion : completions) completion.wait_until(deadline);
}

TaskRunner::~TaskRunner() {
    for (std::thread& thread : threads_) thread.join();
}

void TaskRunner::run_pending_tasks() noexcept {
    for (int index = next_task_index_++; index < std::ssize(finished_flags_); index = next_task_index_++) {
        task_(index);
        finished_flags_[index] = true;
    }
}

}  // namespace gpualloc::gpu::nvidia
