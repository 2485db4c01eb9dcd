// Control groups that deny access to devices: cgroup v1's devices hierarchy if it is mounted, otherwise v2.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace gpualloc::os {

/// Returns true if a cgroup denies this process the device file at `path`. Does not open the device.
bool is_device_denied(const std::string& path);

class Cgroup {
public:
    /// Returns nullopt if neither hierarchy is mounted under /sys/fs/cgroup.
    static std::optional<Cgroup> find_for_process(int pid);

    [[nodiscard]] const std::string& get_path() const { return path_; }
    [[nodiscard]] std::string get_name() const;
    [[nodiscard]] Cgroup get_parent() const;
    [[nodiscard]] Cgroup get_child(const std::string& name) const { return {path_ + "/" + name, is_v2_}; }
    /// Omits processes of other PID namespaces.
    [[nodiscard]] std::vector<int> list_processes() const;

    void create() const;
    /// Returns false if the cgroup still contains a process.
    [[nodiscard]] bool try_remove() const;
    /// Denies these character devices, in addition to those that its ancestors deny.
    void deny_devices(const std::vector<dev_t>& devices) const;
    /// Moves `pid` into this cgroup. A process that has exited is ignored.
    void add_process(int pid) const;

private:
    Cgroup(std::string path, bool is_v2) : path_(std::move(path)), is_v2_(is_v2) {}

    std::string path_;
    bool is_v2_;
};

}  // namespace gpualloc::os
