// The exit codes with which hooks report a failure to Grid Engine.
#pragma once

#include "gpualloc/base/error.hpp"

namespace gpualloc::grid_engine {

// With most other exit codes of a shepherd, Grid Engine deletes the job or puts the queue in the error state.
constexpr int shepherd_exit_requeue = 25;
constexpr int shepherd_exit_job_error = 30;
constexpr int shepherd_exit_queue_error = 8;  ///< as after a failed prolog: the job is requeued too

constexpr int prolog_exit_requeue = 99;
constexpr int prolog_exit_job_error = 100;
constexpr int prolog_exit_queue_error = 1;

constexpr int get_shepherd_exit_code(ErrorCode code) {
    if (code == ErrorCode::temporarily_unavailable) return shepherd_exit_requeue;
    return code == ErrorCode::unsatisfiable ? shepherd_exit_job_error : shepherd_exit_queue_error;
}

constexpr int get_prolog_exit_code(ErrorCode code) {
    if (code == ErrorCode::temporarily_unavailable) return prolog_exit_requeue;
    return code == ErrorCode::unsatisfiable ? prolog_exit_job_error : prolog_exit_queue_error;
}

}  // namespace gpualloc::grid_engine
