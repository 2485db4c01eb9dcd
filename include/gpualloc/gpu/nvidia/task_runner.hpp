// Runs indexed tasks in parallel, so that one that hangs does not block the others.
#pragma once

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

namespace gpualloc::gpu::nvidia {

/// Each task gets its own thread. If no more threads can be created, the calling thread runs the remaining
/// tasks.
///
/// Use it only in the probe process: a hung thread ends only when its process is killed, and an exception
/// from a task terminates the process.
class TaskRunner {
public:
    /// Returns when every task has begun, and all have finished or 200 ms have passed.
    TaskRunner(int task_count, std::function<void(int)> task);
    /// Waits for the unfinished tasks, without a timeout.
    ~TaskRunner();

    /// If true, the caller may read what the task wrote.
    [[nodiscard]] bool is_finished(int task_index) const { return finished_flags_[task_index]; }

private:
    void run_pending_tasks() noexcept;

    std::function<void(int)> task_;
    std::vector<std::atomic<bool>> finished_flags_;
    std::atomic<int> next_task_index_ = 0;
    std::vector<std::thread> threads_;
};

}  // namespace gpualloc::gpu::nvidia
