// The events that worker processes send to the invariant checker. All workers write to one pipe, which gives
// the events a total order.
//
// Each process of a grant reports it after receiving or inheriting it, and reports its release before it
// releases it or exits. Two grants that overlap in the event order therefore overlapped in time.
#pragma once

#include <unistd.h>

#include <array>
#include <cstdint>
#include <string>

namespace stress {

constexpr int node_gpu_count = 16;
constexpr int shares_per_gpu = 4;
constexpr int event_fd = 3;  ///< the write end of the event pipe, in every worker

using GpuMask = std::uint32_t;  ///< bit N is GPU N

/// A worker's request and, once it is granted, its GPUs.
struct Grant {
    std::uint64_t id = 0;                         ///< chosen at random by the worker
    std::array<std::uint64_t, 2> ancestor_ids{};  ///< of a step: its parent and grandparent; 0 for none
    int gpu_count = 1;                            ///< as requested
    int share = shares_per_gpu;                   ///< of each GPU, as requested
    GpuMask gpus = 0;                             ///< as reported by gpualloc
    pid_t supervisor_pid = 0;                     ///< of a command: its parent when it started
    bool is_idle = false;                         ///< its last process runs until the driver kills it
};

enum class CallType { allocate, command, step, release, status };

/// `command` is CMD itself, which is killed with its proxy. Its descendants are daemons.
enum class HolderType { shell, command, daemon };

struct Event {
    enum Type {
        call_started,    ///< `pid` is a gpualloc or gpufree process that has just started; sets grant.id
        call_ended,      ///< that process has ended with `wait_status`; `text` is its stderr
        granted,         ///< `pid` holds `grant`
        releasing,       ///< `pid` does not use the GPUs of `grant` from this point
        idle,            ///< `pid` keeps its grant and makes no further calls
        invalid_output,  ///< `text` describes output that violates gpualloc's interface
    };
    Type type = call_started;
    pid_t pid = ::getpid();
    Grant grant;
    HolderType holder_type = HolderType::shell;
    CallType call_type = CallType::allocate;
    bool has_wait_option = false;
    bool has_resource_limit = false;
    int wait_status = 0;
    std::array<char, 200> text{};
};

/// Writes `event` to the pipe atomically. A non-empty `text` is copied to event.text, truncated to fit.
inline void send_event(Event event, const std::string& text = "") {
    text.copy(event.text.data(), event.text.size() - 1);
    if (::write(event_fd, &event, sizeof event) != sizeof event) ::_exit(1);
}

}  // namespace stress
