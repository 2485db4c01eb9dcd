// Control groups that deny access to devices: cgroup v1's devices hierarchy if it is mounted, otherwise v2.
#include "gpualloc/os/cgroup.hpp"

#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/file_io.hpp"
#include "gpualloc/os/procfs.hpp"

namespace gpualloc::os {
namespace {

struct CgroupMount {
    const char* path;
    bool is_v2;
};

std::optional<CgroupMount> find_cgroup_mount() {
    for (const CgroupMount mount :
         {CgroupMount{"/sys/fs/cgroup/devices", false}, CgroupMount{"/sys/fs/cgroup", true},
          CgroupMount{"/sys/fs/cgroup/unified", true}}) {
        const long expected_type = mount.is_v2 ? CGROUP2_SUPER_MAGIC : CGROUP_SUPER_MAGIC;
        struct statfs status{};
        if (::statfs(mount.path, &status) == 0 && status.f_type == expected_type) return mount;
    }
    return std::nullopt;
}

FileDescriptor open_cgroup_file(const std::string& path, int flags) {
    FileDescriptor file(::open(path.c_str(), flags | O_CLOEXEC));
    if (!file) throw_errno("cannot open " + path);
    return file;
}

/// Returns a BPF program that returns 0 (deny) for the character devices in `devices`, and otherwise 1.
std::vector<bpf_insn> build_device_filter(const std::vector<dev_t>& devices) {
    constexpr int minor_bits = 20;
    const auto load_field = [](unsigned char target_register, std::size_t offset) {
        return bpf_insn{BPF_LDX | BPF_MEM | BPF_W, static_cast<__u8>(target_register & 15U), BPF_REG_1,
                        static_cast<short>(offset), 0};
    };
    const auto device_count = static_cast<short>(devices.size());
    std::vector<bpf_insn> program{
        load_field(BPF_REG_2, offsetof(bpf_cgroup_dev_ctx, access_type)),
        load_field(BPF_REG_3, offsetof(bpf_cgroup_dev_ctx, major)),
        load_field(BPF_REG_4, offsetof(bpf_cgroup_dev_ctx, minor)),
        {BPF_ALU64 | BPF_AND, BPF_REG_2, 0, 0, 0xffff},  // r2 = device type
        {BPF_ALU64 | BPF_LSH, BPF_REG_3, 0, 0, minor_bits},
        {BPF_ALU64 | BPF_OR | BPF_X, BPF_REG_3, BPF_REG_4, 0, 0},             // r3 = device number
        {BPF_ALU64 | BPF_MOV, BPF_REG_0, 0, 0, 0},                            // result = deny
        {BPF_JMP | BPF_JNE, BPF_REG_2, 0, device_count, BPF_DEVCG_DEV_CHAR},  // skip the comparisons
    };
    short offset_to_exit = device_count;
    for (const dev_t device : devices) {
        const auto device_number = static_cast<int>((major(device) << minor_bits) | minor(device));
        program.push_back({BPF_JMP | BPF_JEQ, BPF_REG_3, 0, offset_to_exit--, device_number});
    }
    program.push_back({BPF_ALU64 | BPF_MOV, BPF_REG_0, 0, 0, 1});  // result = allow
    program.push_back({BPF_JMP | BPF_EXIT, 0, 0, 0, 0});
    return program;
}

/// Before Linux 5.11, all BPF programs of a user count against the RLIMIT_MEMLOCK of the process that loads
/// one. The previous limit is restored, because jobs inherit it.
class ScopedUnlimitedMemlock {
public:
    ScopedUnlimitedMemlock() {
        ::getrlimit(RLIMIT_MEMLOCK, &previous_limit_);
        const rlimit no_limit{RLIM_INFINITY, RLIM_INFINITY};
        const rlimit hard_limit{previous_limit_.rlim_max, previous_limit_.rlim_max};
        if (::setrlimit(RLIMIT_MEMLOCK, &no_limit) != 0) ::setrlimit(RLIMIT_MEMLOCK, &hard_limit);
    }
    ~ScopedUnlimitedMemlock() { ::setrlimit(RLIMIT_MEMLOCK, &previous_limit_); }
    ScopedUnlimitedMemlock(const ScopedUnlimitedMemlock&) = delete;
    ScopedUnlimitedMemlock& operator=(const ScopedUnlimitedMemlock&) = delete;

private:
    rlimit previous_limit_{};
};

void attach_device_filter(const std::vector<bpf_insn>& program, const std::string& cgroup_path) {
    const ScopedUnlimitedMemlock unlimited_memlock;
    // The kernel requires all unused bytes of the union to be zero, which only memset guarantees.
    bpf_attr attributes;
    std::memset(&attributes, 0, sizeof attributes);
    attributes.prog_type = BPF_PROG_TYPE_CGROUP_DEVICE;
    attributes.insns = reinterpret_cast<std::uintptr_t>(program.data());
    attributes.insn_cnt = static_cast<unsigned>(program.size());
    attributes.license = reinterpret_cast<std::uintptr_t>("MIT");
    const FileDescriptor filter(
        static_cast<int>(::syscall(SYS_bpf, BPF_PROG_LOAD, &attributes, sizeof attributes)));
    if (!filter) throw_errno("cannot load a device filter");

    const FileDescriptor cgroup_directory = open_cgroup_file(cgroup_path, O_RDONLY | O_DIRECTORY);
    std::memset(&attributes, 0, sizeof attributes);
    attributes.attach_type = BPF_CGROUP_DEVICE;
    attributes.attach_flags = BPF_F_ALLOW_MULTI;
    attributes.target_fd = cgroup_directory.get();
    attributes.attach_bpf_fd = filter.get();
    if (::syscall(SYS_bpf, BPF_PROG_ATTACH, &attributes, sizeof attributes) != 0) {
        throw_errno("cannot attach a device filter to " + cgroup_path);
    }
}

}  // namespace

bool is_device_denied(const std::string& path) {
    // Unlike open, access does not initialize the device. A cgroup denial is EPERM; a file mode gives EACCES.
    return ::access(path.c_str(), R_OK) != 0 && errno == EPERM;
}

std::optional<Cgroup> Cgroup::find_for_process(int pid) {
    const auto mount = find_cgroup_mount();
    if (!mount) return std::nullopt;
    // Each line is ID:CONTROLLERS:PATH. The line for v2 has no controllers.
    const std::string memberships = try_read_file(make_proc_path(pid, "cgroup")).value_or("");
    for (std::string_view line : text::split(memberships, "\n")) {
        text::consume_until(line, ':');
        const auto controllers = text::split(text::consume_until(line, ':'), ",");
        if (mount->is_v2 ? controllers.empty() : std::ranges::count(controllers, "devices") > 0) {
            return Cgroup(std::string(mount->path).append(line == "/" ? "" : line), mount->is_v2);
        }
    }
    return std::nullopt;
}

std::string Cgroup::get_name() const {
    return get_base_name(path_);
}

Cgroup Cgroup::get_parent() const {
    return {get_parent_path(path_), is_v2_};
}

std::vector<int> Cgroup::list_processes() const {
    const std::string contents = try_read_file(path_ + "/cgroup.procs").value_or("");
    std::vector<int> pids;
    for (const std::string_view token : text::split(contents)) {
        // A process of another PID namespace is listed as 0.
        if (const int pid = text::parse_integer<int>(token).value_or(0); pid > 0) pids.push_back(pid);
    }
    return pids;
}

void Cgroup::create() const {
    if (::mkdir(path_.c_str(), 0755) != 0) throw_errno("cannot create " + path_);
}

bool Cgroup::try_remove() const {
    if (::rmdir(path_.c_str()) == 0 || errno == ENOENT) return true;
    if (errno != EBUSY) throw_errno("cannot remove " + path_);
    return false;
}

void Cgroup::deny_devices(const std::vector<dev_t>& devices) const {
    if (is_v2_) {
        attach_device_filter(build_device_filter(devices), path_);
        return;
    }
    const std::string deny_path = path_ + "/devices.deny";
    const FileDescriptor file = open_cgroup_file(deny_path, O_WRONLY);
    for (const dev_t device : devices) {
        const std::string rule =
            "c " + std::to_string(major(device)) + ":" + std::to_string(minor(device)) + " rwm";
        if (!write_all(file.get(), rule)) throw_errno("cannot write " + deny_path);
    }
}

void Cgroup::add_process(int pid) const {
    // Moving a process waits for an RCU grace period. In v1 a thread can move itself without that wait, and
    // this process has only one thread.
    const bool moves_own_thread = !is_v2_ && pid == ::getpid();
    const FileDescriptor file =
        open_cgroup_file(path_ + (moves_own_thread ? "/tasks" : "/cgroup.procs"), O_WRONLY);
    if (!write_all(file.get(), std::to_string(moves_own_thread ? 0 : pid)) && errno != ESRCH) {
        throw_errno("cannot move a process to " + path_);
    }
}

}  // namespace gpualloc::os
