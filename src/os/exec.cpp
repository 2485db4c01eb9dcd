// Replacing this process with another program, which inherits the caller's original environment and signal
// dispositions.
#include "gpualloc/os/exec.hpp"

#include <sys/auxv.h>

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/file_descriptor.hpp"
#include "gpualloc/os/privileges.hpp"
#include "gpualloc/os/procfs.hpp"

namespace gpualloc::os {
namespace {

/// Returns the paths that execvp tries for `program`, in order.
std::vector<std::string> list_program_paths(const std::string& program) {
    if (program.empty()) return {};
    if (program.find('/') != std::string::npos) return {program};
    const char* path_variable = std::getenv("PATH");
    // The added separator keeps an empty last entry, which means the working directory.
    const std::string search_path = std::string(path_variable ? path_variable : "/bin:/usr/bin") + ":";
    std::vector<std::string> paths;
    for (std::string_view remaining = search_path; !remaining.empty();) {
        const std::string_view directory = text::consume_until(remaining, ':');
        paths.emplace_back(directory.empty() ? "." : directory).append("/").append(program);
    }
    return paths;
}

}  // namespace

void install_sigxfsz_handler() {
    // exec resets a handler to the default but preserves SIG_IGN, so an inherited SIG_IGN is kept.
    if (std::signal(SIGXFSZ, [](int) {}) == SIG_IGN) std::signal(SIGXFSZ, SIG_IGN);
}

void require_executable(const std::string& program) {
    int error_number = ENOENT;
    for (const std::string& path : list_program_paths(program)) {
        struct stat status{};
        if (::stat(path.c_str(), &status) != 0) continue;
        if (S_ISREG(status.st_mode) && ::access(path.c_str(), X_OK) == 0) return;
        error_number = EACCES;
    }
    throw ExecError(error_number, program);
}

std::vector<std::string> read_original_environment() {
    if (::getauxval(AT_SECURE) == 0) {
        std::vector<std::string> environment;
        for (char** entry = environ; entry && *entry; ++entry) environment.emplace_back(*entry);
        return environment;
    }

    auto environment = get_procfs().read_environment(::getpid());
    if (!environment) throw_errno("cannot read /proc/self/environ");
    return std::move(*environment);
}

void apply_overrides(std::vector<std::string>& environment,
                     const std::vector<std::pair<std::string, std::string>>& overrides) {
    for (const auto& [name, value] : overrides) {
        const std::string prefix = name + "=";
        std::erase_if(environment, [&](const std::string& entry) { return entry.starts_with(prefix); });
        environment.push_back(prefix + value);
    }
}

void exec_program(const std::vector<std::string>& args, std::vector<std::string> environment,
                  const std::vector<std::pair<std::string, std::string>>& overrides) {
    drop_setgid_permanently();
    apply_overrides(environment, overrides);
    ::execvpe(args.front().c_str(), make_exec_array(args).data(), make_exec_array(environment).data());
    throw ExecError(errno, args.front());
}

std::vector<char*> make_exec_array(const std::vector<std::string>& strings) {
    std::vector<char*> pointers;
    pointers.reserve(strings.size() + 1);
    for (const std::string& string : strings) pointers.push_back(const_cast<char*>(string.c_str()));
    pointers.push_back(nullptr);
    return pointers;
}

}  // namespace gpualloc::os
