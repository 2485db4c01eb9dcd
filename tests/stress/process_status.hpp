// Reads a process's state and children from /proc.
#pragma once

#include <sstream>
#include <string>
#include <vector>

#include "read_file.hpp"

namespace stress {

struct ProcessStatus {
    char state = 'X';  ///< as in /proc/PID/stat; 'X' if the process does not exist
    pid_t parent_pid = 0;
    bool is_gpualloc = false;

    [[nodiscard]] bool is_alive() const { return state != 'X' && state != 'Z'; }
};

inline ProcessStatus read_process_status(pid_t pid) {
    const std::string stat = read_file("/proc/" + std::to_string(pid) + "/stat");
    ProcessStatus status{.is_gpualloc = stat.find("(gpualloc)") != std::string::npos};
    if (const std::size_t name_end = stat.rfind(')'); name_end != std::string::npos)
        std::istringstream(stat.substr(name_end + 1, 16)) >> status.state >> status.parent_pid;
    return status;
}

/// `pid` must have a single thread. Includes zombies.
inline std::vector<pid_t> list_children(pid_t pid) {
    const std::string name = std::to_string(pid);
    std::istringstream tokens(read_file("/proc/" + name + "/task/" + name + "/children"));
    std::vector<pid_t> children;
    for (pid_t child = 0; tokens >> child;) children.push_back(child);
    return children;
}

}  // namespace stress
