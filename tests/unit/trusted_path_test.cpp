// Tests the trust check on a real directory tree. Each test passes as root and as an ordinary user.
#include "gpualloc/os/trusted_path.hpp"

#include <filesystem>
#include <system_error>

#include "catch.hpp"
#include "temporary_tree.hpp"

namespace gpualloc::os {
namespace {

/// Returns the offending component, or "trusted".
std::string find_untrusted_component(const std::string& path) {
    const auto violation = check_path_trust(path, {.owners = {::getuid()}});
    return violation ? violation->path : "trusted";
}

struct stat make_inode_status(mode_t mode, uid_t owner, gid_t group) {
    struct stat status{};
    status.st_mode = mode;
    status.st_uid = owner;
    status.st_gid = group;
    return status;
}

TEST_CASE("check_path_trust accepts a file that only its trusted owner can write") {
    TemporaryTree tree;
    tree.add_directory("etc", 0755);
    tree.add_file("etc/data", 0644);
    CHECK(find_untrusted_component(tree.get_path("etc/data")) == "trusted");
    CHECK(find_untrusted_component(tree.get_path("./etc//../etc/")) == "trusted");
    CHECK(find_untrusted_component("/..") == "trusted");
}

TEST_CASE("check_path_trust rejects a group-writable or world-writable file") {
    TemporaryTree tree;
    const TrustPolicy policy{.owners = {::getuid()}};
    const auto group_violation = check_path_trust(tree.add_file("group", 0664), policy);
    REQUIRE(group_violation);
    CHECK(group_violation->type == TrustViolation::Type::group_writable);

    const std::string path = tree.add_file("world", 0666);
    const auto world_violation = check_path_trust(path, policy);
    REQUIRE(world_violation);
    CHECK(describe_violation(*world_violation) == path + " is writable by all users (mode 0666)");
    CHECK(format_violation_fix(*world_violation) == "chmod go-w " + path);
}

TEST_CASE("check_path_trust rejects a file below a writable directory") {
    TemporaryTree tree;
    const std::string directory = tree.add_directory("shared", GENERATE(0775, 0757));
    tree.add_directory("shared/private", 0700);
    CHECK(find_untrusted_component(tree.add_file("shared/private/data", 0600)) == directory);
}

TEST_CASE("check_path_trust rejects an entry of a sticky directory whose owner is not in the policy") {
    TemporaryTree tree;  // its root is an entry of /tmp
    const std::string path = tree.add_file("data", 0644);
    const uid_t owner = ::getuid() == 0 ? 4242 : ::getuid();
    REQUIRE(::chown(tree.get_root().c_str(), owner, ::getegid()) == 0);

    const auto violation = check_path_trust(path, {});
    REQUIRE(violation);
    CHECK(violation->type == TrustViolation::Type::untrusted_owner);
    CHECK(violation->path == tree.get_root());
    CHECK(violation->owner == owner);
    CHECK_FALSE(check_path_trust(path, {.owners = {owner}}));
}

TEST_CASE("check_path_trust accepts a sticky directory only as the parent of an existing entry") {
    TemporaryTree tree;
    const std::string directory = tree.add_directory("sticky", 01777);
    CHECK(find_untrusted_component(tree.add_file("sticky/data", 0644)) == "trusted");
    CHECK(find_untrusted_component(directory + "/missing") == directory);
    CHECK(find_untrusted_component(directory) == directory);
    CHECK(find_untrusted_component(directory + "/.") == directory);
    CHECK(find_untrusted_component(tree.add_directory("sticky/child", 0755) + "/..") == directory);
}

TEST_CASE("check_path_trust accepts a missing path only if no untrusted user can create it") {
    TemporaryTree tree;
    const std::string directory = tree.add_directory("shared", 0777);
    CHECK(find_untrusted_component(tree.get_path("missing/data")) == "trusted");
    CHECK(find_untrusted_component(directory + "/missing/data") == directory);
    CHECK(find_untrusted_component(tree.add_symlink("dangling", "shared/missing")) == directory);
}

TEST_CASE("check_path_trust checks the location and the target of each symbolic link") {
    TemporaryTree tree;
    const std::string shared = tree.add_directory("shared", 0777);
    const std::string trusted_file = tree.add_file("trusted", 0644);
    const std::string writable_file = tree.add_file("writable", 0666);
    tree.add_directory("etc", 0755);

    CHECK(find_untrusted_component(tree.add_symlink("etc/absolute", trusted_file)) == "trusted");
    CHECK(find_untrusted_component(tree.add_symlink("etc/relative", "../trusted")) == "trusted");
    CHECK(find_untrusted_component(tree.add_symlink("etc/to_writable", "../writable")) == writable_file);
    CHECK(find_untrusted_component(tree.add_symlink("shared/link", trusted_file)) == shared);
    CHECK(find_untrusted_component(tree.add_symlink("etc/via_shared", "../shared/link")) == shared);
}

TEST_CASE("check_path_trust resolves .. after a symbolic link from the link's target") {
    TemporaryTree tree;
    tree.add_directory("outer", 0755);
    tree.add_directory("outer/inner", 0755);
    tree.add_file("data", 0644);
    const std::string writable_file = tree.add_file("outer/data", 0666);
    CHECK(find_untrusted_component(tree.add_symlink("link", "outer/inner") + "/../data") == writable_file);
}

TEST_CASE("check_path_trust rejects a path that enters a writable directory and leaves it by ..") {
    TemporaryTree tree;
    const std::string directory = tree.add_directory("shared", 0777);
    tree.add_directory("shared/child", 0755);
    tree.add_file("data", 0644);
    CHECK(find_untrusted_component(directory + "/child/../../data") == directory);
}

TEST_CASE("check_path_trust throws for a symbolic link loop and for a file used as a directory") {
    TemporaryTree tree;
    tree.add_symlink("first", "second");
    CHECK_THROWS_AS(find_untrusted_component(tree.add_symlink("second", "first")), std::system_error);
    CHECK_THROWS_AS(find_untrusted_component(tree.add_file("data", 0644) + "/child"), std::system_error);
}

TEST_CASE("check_path_trust checks the parents of the working directory for a relative path") {
    TemporaryTree tree;
    const std::string directory = tree.add_directory("shared", 0777);
    tree.add_directory("shared/work", 0755);
    tree.add_file("shared/work/data", 0644);
    const auto previous_directory = std::filesystem::current_path();
    std::filesystem::current_path(directory + "/work");
    const std::string component = find_untrusted_component("data");
    std::filesystem::current_path(previous_directory);
    CHECK(component == directory);
}

TEST_CASE("check_path_trust lets the private group write only the final component") {
    TemporaryTree tree;
    const std::string directory = tree.add_directory("state", 02770);
    const TrustPolicy policy{.owners = {::getuid()}, .private_group = ::getegid()};
    CHECK_FALSE(check_path_trust(directory, policy));
    CHECK(check_path_trust(tree.add_directory("state/child", 0700), policy).value().path == directory);
}

TEST_CASE("check_inode_trust rejects a private directory that has another group or is searchable by all") {
    const TrustPolicy policy{.private_group = 900};
    const auto check_directory = [&](mode_t mode, gid_t group) {
        return check_inode_trust(make_inode_status(S_IFDIR | mode, 0, group), "/state", policy);
    };
    CHECK_FALSE(check_directory(02770, 900));
    CHECK(format_violation_fix(check_directory(02770, 901).value()) == "chgrp 900 /state");
    CHECK(check_directory(02771, 900).value().type == TrustViolation::Type::world_searchable);
    CHECK(format_violation_fix(check_directory(0777, 900).value()) == "chmod o-rwx /state");
}

TEST_CASE("check_inode_trust checks the owner of a symbolic link and ignores its mode") {
    CHECK_FALSE(check_inode_trust(make_inode_status(S_IFLNK | 0777, 0, 0), "/link", {}));
    const auto violation = check_inode_trust(make_inode_status(S_IFLNK | 0777, 4242, 0), "/a link", {});
    CHECK(format_violation_fix(violation.value()) == "chown -h root '/a link'");
}

TEST_CASE("require_trusted throws the given code, and names the path, the violation and the fix") {
    const auto violation = check_inode_trust(make_inode_status(S_IFREG | 0664, 0, 7), "/data", {});
    const Error error = capture_error([&] { require_trusted(violation, "/data", ErrorCode::config); });
    CHECK(error.get_code() == ErrorCode::config);
    CHECK(message_contains(
        error, "cannot trust /data: /data is writable by group 7 (mode 0664); run chmod go-w /data"));
    CHECK_NOTHROW(require_trusted(std::nullopt, "/data", ErrorCode::config));
}

}  // namespace
}  // namespace gpualloc::os
