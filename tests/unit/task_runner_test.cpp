// Tests TaskRunner with tasks that finish, a task that blocks, and failing thread creation.
#include "gpualloc/gpu/nvidia/task_runner.hpp"

#include <pthread.h>

#include <future>

#include "catch.hpp"

namespace gpualloc::gpu::nvidia {
namespace {

/// Makes pthread_create fail with EAGAIN, by setting a default stack size that exceeds the address space.
/// RLIMIT_NPROC would have no effect on root.
class ScopedThreadCreationFailure {
public:
    ScopedThreadCreationFailure() {
        REQUIRE(::pthread_getattr_default_np(&attributes_) == 0);
        REQUIRE(::pthread_attr_getstacksize(&attributes_, &original_stack_bytes_) == 0);
        set_default_stack_size(std::size_t{1} << 60);
    }
    ~ScopedThreadCreationFailure() {
        set_default_stack_size(original_stack_bytes_);
        ::pthread_attr_destroy(&attributes_);
    }

private:
    void set_default_stack_size(std::size_t bytes) {
        ::pthread_attr_setstacksize(&attributes_, bytes);
        ::pthread_setattr_default_np(&attributes_);
    }

    pthread_attr_t attributes_{};
    std::size_t original_stack_bytes_ = 0;
};

}  // namespace

TEST_CASE("TaskRunner runs each task exactly once") {
    std::vector<int> run_counts(5);
    {
        const TaskRunner runner(5, [&](int index) { ++run_counts[index]; });
    }
    CHECK(run_counts == std::vector<int>(5, 1));
}

TEST_CASE("TaskRunner runs later tasks while an earlier task is blocked") {
    std::promise<void> unblock_first_task;
    std::promise<void> second_task_ran;
    bool has_first_task_ended = false;
    {
        const TaskRunner runner(2, [&](int index) {
            if (index == 1) return second_task_ran.set_value();
            unblock_first_task.get_future().wait();
            has_first_task_ended = true;
        });
        CHECK(second_task_ran.get_future().wait_for(std::chrono::seconds(60)) == std::future_status::ready);
        CHECK_FALSE(runner.is_finished(0));
        unblock_first_task.set_value();
    }
    CHECK(has_first_task_ended);
}

TEST_CASE("TaskRunner runs the tasks on the calling thread if no thread can be created") {
    const ScopedThreadCreationFailure thread_creation_failure;
    std::vector<std::thread::id> thread_ids(3);
    const TaskRunner runner(3, [&](int index) { thread_ids[index] = std::this_thread::get_id(); });
    for (int index = 0; index < 3; ++index) {
        REQUIRE(runner.is_finished(index));
        CHECK(thread_ids[index] == std::this_thread::get_id());
    }
}

}  // namespace gpualloc::gpu::nvidia
