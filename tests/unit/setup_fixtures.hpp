// Fixtures for the unit tests of --setup and --check: a scratch directory, and a host as plain values.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "catch.hpp"
#include "gpualloc/os/file_io.hpp"
#include "gpualloc/setup/host_state.hpp"
#include "gpualloc/setup/setup_step.hpp"

namespace gpualloc::testing {

class SetupDirectoryFixture {
public:
    SetupDirectoryFixture() { REQUIRE(::mkdtemp(directory_.data()) != nullptr); }
    ~SetupDirectoryFixture() {
        std::error_code ignored_error;
        std::filesystem::remove_all(directory_, ignored_error);
    }
    SetupDirectoryFixture(const SetupDirectoryFixture&) = delete;
    SetupDirectoryFixture& operator=(const SetupDirectoryFixture&) = delete;

    [[nodiscard]] std::string get_path(const std::string& name) const { return directory_ + "/" + name; }

    void write_file(const std::string& name, const std::string& contents, mode_t mode = 0644) const {
        std::ofstream(get_path(name)) << contents;
        REQUIRE(::chmod(get_path(name).c_str(), mode) == 0);
    }
    [[nodiscard]] std::string read_file(const std::string& name) const {
        return os::read_file(get_path(name), 1 << 20).value();
    }
    [[nodiscard]] mode_t get_mode(const std::string& name) const {
        return setup::read_file_attributes(get_path(name)).value().mode;
    }
    /// Returns the relative paths of everything in the directory, sorted.
    [[nodiscard]] std::vector<std::string> list_files() const {
        std::vector<std::string> names;
        for (const auto& entry : std::filesystem::recursive_directory_iterator(directory_))
            names.push_back(entry.path().string().substr(directory_.size() + 1));
        std::ranges::sort(names);
        return names;
    }

private:
    std::string directory_ = "/tmp/gpualloc-setup-test.XXXXXX";
};

/// Returns node1 with four GPUs and a complete installation in /usr/local, as root sees it.
inline setup::HostState make_installed_host() {
    constexpr gid_t group = 900;
    setup::HostState host{.node_name = "node1",
                          .is_caller_root = true,
                          .binary_path = "/usr/local/bin/gpualloc",
                          .link_names = {"gpufree"},
                          .state_group = group,
                          .has_tmpfiles_entry = true,
                          .is_state_open = true};
    host.files = {{"/usr/local/bin/gpualloc", {{0, group, 02755}}},
                  {"/usr/local/bin/gpufree", {{0, group, 02755}}},
                  {"/etc/gpualloc", {{0, 0, 0755}}},
                  {"/run/gpualloc", {{0, group, 02770}}},
                  {"/var/lib/gpualloc", {{0, group, 02770}}}};
    for (int index = 0; index < 4; ++index) {
        const std::string address = "0000:0" + std::to_string(index) + ":00.0";
        host.node.gpus.push_back({.id = address, .pci_address = address});
    }
    return host;
}

inline std::vector<std::string> describe_steps(const setup::SetupSteps& steps) {
    std::vector<std::string> descriptions;
    for (const auto& step : steps) descriptions.push_back(step->describe());
    return descriptions;
}

}  // namespace gpualloc::testing
