// A real directory tree with explicit modes, for tests of the trust check.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>

#include "catch.hpp"

/// Belongs to the caller and is removed on destruction. Each add_ function returns the absolute path.
class TemporaryTree {
public:
    TemporaryTree() {
        // TMPDIR is ignored, because the trust check also depends on the directories above the tree.
        std::string path = "/tmp/gpualloc-test-XXXXXX";
        REQUIRE(::mkdtemp(path.data()) != nullptr);
        root_ = std::filesystem::canonical(path);
    }
    ~TemporaryTree() {
        std::error_code ignored_error;
        std::filesystem::remove_all(root_, ignored_error);
    }
    TemporaryTree(const TemporaryTree&) = delete;
    TemporaryTree& operator=(const TemporaryTree&) = delete;

    [[nodiscard]] const std::string& get_root() const { return root_; }
    [[nodiscard]] std::string get_path(const std::string& name) const { return root_ + "/" + name; }

    std::string add_directory(const std::string& name, mode_t mode) {
        std::filesystem::create_directory(get_path(name));
        return set_mode(name, mode);
    }
    std::string add_file(const std::string& name, mode_t mode, const std::string& contents = "") {
        std::ofstream(get_path(name)) << contents;
        return set_mode(name, mode);
    }
    std::string add_symlink(const std::string& name, const std::string& target) {
        std::filesystem::create_symlink(target, get_path(name));
        return get_path(name);
    }

private:
    std::string set_mode(const std::string& name, mode_t mode) {
        REQUIRE(::chmod(get_path(name).c_str(), mode) == 0);
        return get_path(name);
    }

    std::string root_;
};
