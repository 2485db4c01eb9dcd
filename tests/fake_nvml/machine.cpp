// Parses the `machine` file of the fake NVML library, and logs calls and injects their latencies and faults.
#include "machine.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <iterator>

Machine machine;

namespace {

int log_fd = -1;

struct Latency {
    const char* function;
    unsigned microseconds;
};

// Measured on an H100 with driver 580 in persistence mode. A function that is not listed returns at once.
constexpr unsigned first_handle_microseconds = 6000;
constexpr Latency latencies[] = {{"nvmlInit_v2", 9000},
                                 {"nvmlDeviceGetRemappedRows", 1400},
                                 {"nvmlDeviceGetUtilizationRates", 1100},
                                 {"nvmlDeviceGetComputeRunningProcesses_v3", 240},
                                 {"nvmlDeviceGetMigMode", 200},
                                 {"nvmlShutdown", 2700}};

/// Sets `path` to that of the file `name` in the directory from which this library was loaded.
void get_sibling_path(const char* name, char (&path)[PATH_MAX]) {
    Dl_info library{};
    dladdr(&machine, &library);
    const auto directory_length = static_cast<int>(std::strrchr(library.dli_fname, '/') - library.dli_fname);
    std::snprintf(path, sizeof path, "%.*s/%s", directory_length, library.dli_fname, name);
}

bool read_list(std::FILE* file, NumberList& list) {
    bool is_valid = std::fscanf(file, "%u", &list.size) == 1 && list.size <= std::size(list.items);
    for (unsigned n = 0; is_valid && n < list.size; ++n)
        is_valid = std::fscanf(file, "%u", &list.items[n]) == 1;
    return is_valid;
}

bool read_device(std::FILE* file, Device& device) {
    return std::fscanf(
               file, "%d %d %d %u %u %u %u %u %u %u %u %u %u %u %u %u %d %d %u %u %u %63s %95s %95[^\n]",
               &device.is_slice, &device.handle_code, &device.query_code, &device.domain, &device.bus,
               &device.minor_number, &device.gpu_instance, &device.compute_instance, &device.total_mib,
               &device.used_mib, &device.utilisation, &device.compute_mode, &device.remap_pending,
               &device.remap_failed, &device.persistence, &device.mig, &device.process_list_code,
               &device.fabric_status, &device.recovery_action, &device.fabric_state, &device.open_ms,
               device.device_file, device.uuid, device.name) == 24 &&
           read_list(file, device.pids) && read_list(file, device.mps_client_pids) &&
           read_list(file, device.nvlinks) && read_list(file, device.ancestors);
}

/// True if a device cgroup denies access to `path`.
bool is_device_denied(const char* path) {
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0) close(fd);
    return fd < 0 && errno == EPERM;
}

/// Sleeps while holding an exclusive lock on the file `name` in the library's directory.
void sleep_serially(const char* name, unsigned microseconds) {
    char path[PATH_MAX];
    get_sibling_path(name, path);
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    flock(fd, LOCK_EX);
    usleep(microseconds);
    close(fd);
}

}  // namespace

bool read_machine_file() {
    char path[PATH_MAX];
    get_sibling_path("calls", path);
    log_fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    get_sibling_path("machine", path);
    std::FILE* file = std::fopen(path, "re");
    if (file == nullptr) return false;
    const bool is_valid =
        std::fscanf(file, "%d %d %u %u %d", &machine.init_code, &machine.prints_output,
                    &machine.driver_version, &machine.start_ms, &machine.opens_serially) == 5;
    unsigned card_count = 0;
    for (machine.device_count = 0; is_valid && machine.device_count < std::size(machine.devices);
         ++machine.device_count) {
        Device& device = machine.devices[machine.device_count];
        if (!read_device(file, device)) break;
        device.is_hidden = is_device_denied(device.device_file);
        device.card_index = device.is_slice != 0 ? card_count - 1 : card_count++;
    }
    std::fclose(file);
    return is_valid;
}

void start_driver() {
    if (machine.start_ms > 0) sleep_serially("libnvidia-ml.so.1", machine.start_ms * 1000);
}

void open_card(const Device& card) {
    const unsigned microseconds = first_handle_microseconds + (card.open_ms * 1000);
    if (machine.opens_serially != 0) {
        sleep_serially("machine", microseconds);
    } else {
        usleep(microseconds);
    }
}

int finish_call(const char* function, int code) {
    if (log_fd >= 0) dprintf(log_fd, "%s\n", function);
    if (machine.prints_output != 0) {
        for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dprintf(stream, "WARNING: in %s\n", function);
    }
    for (const Latency& latency : latencies) {
        if (std::strcmp(latency.function, function) == 0) usleep(latency.microseconds);
    }
    if (code == crash_code) raise(SIGKILL);  // unlike SIGSEGV, creates no core file
    if (code == hang_code) {
        for (;;) pause();
    }
    return code;
}
