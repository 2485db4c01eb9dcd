// The install steps and the diagnostics that are computed from a HostState.
#include "gpualloc/setup/install_plan.hpp"
#include "catch.hpp"
#include "gpualloc/setup/diagnostics.hpp"
#include "setup_fixtures.hpp"

namespace gpualloc::setup::install_plan_test {
namespace {

using Lines = std::vector<std::string>;
using Role = UntrustedPath::Role;

struct InstalledHostFixture {
    HostState host = testing::make_installed_host();

    void add_world_writable(Role role, const std::string& path, const std::string& component) {
        host.untrusted_paths.push_back(
            {role, path, {os::TrustViolation::Type::world_writable, component, 0, 0, 0777}});
    }

    [[nodiscard]] Lines list_problems() const {
        Lines descriptions;
        for (const Problem& problem : diagnose_host(host, false).problems)
            descriptions.push_back(problem.description);
        return descriptions;
    }
};

TEST_CASE_METHOD(InstalledHostFixture, "plan_install: a complete installation has no steps and no problems") {
    CHECK(plan_install(host).empty());
    CHECK(list_problems().empty());
    CHECK_NOTHROW(require_installable(host));
}

TEST_CASE_METHOD(InstalledHostFixture,
                 "plan_install: a bare binary gets every step, the script's directory first") {
    host.files = {{host.binary_path, {{0, 0, 0755}}}};
    host.state_group.reset();
    host.has_tmpfiles_entry = false;
    CHECK(testing::describe_steps(plan_install(host)) ==
          Lines{"create /etc/gpualloc", "create the group gpualloc",
                "make /usr/local/bin/gpualloc setgid gpualloc", "add the link /usr/local/bin/gpufree",
                "create /run/gpualloc, root:gpualloc 2770", "create /var/lib/gpualloc, root:gpualloc 2770",
                "create /etc/tmpfiles.d",
                "write /etc/tmpfiles.d/gpualloc.conf, which creates /run/gpualloc at boot"});
    CHECK(list_problems().size() == 6);
}

TEST_CASE_METHOD(InstalledHostFixture, "plan_install: a state directory with other attributes is corrected") {
    host.files["/run/gpualloc"].attributes = GENERATE(
        FileAttributes{1000, 900, 02770}, FileAttributes{0, 0, 02770}, FileAttributes{0, 900, 02771});
    CHECK(testing::describe_steps(plan_install(host)) == Lines{"make /run/gpualloc root:gpualloc 2770"});
}

TEST_CASE_METHOD(InstalledHostFixture, "require_installable: only an untrusted launcher is accepted") {
    add_world_writable(Role::launcher, "/etc/gpualloc/load-sensor", "/etc/gpualloc/load-sensor");
    CHECK_NOTHROW(require_installable(host));
    const Role role = GENERATE(Role::binary, Role::configuration, Role::undo_script, Role::state_directory);
    add_world_writable(role, "/opt/file", "/opt");
    const Error error = ::capture_error([&] { require_installable(host); });
    CHECK(error.get_code() ==
          (role == Role::configuration ? ErrorCode::config : ErrorCode::permission_denied));
    CHECK(message_contains(error, "/opt/file"));
}

TEST_CASE_METHOD(InstalledHostFixture, "require_hooks_supported: a path that needs quoting is rejected") {
    host.binary_path = "/opt/my tools/gpualloc";
    CHECK(::capture_error([&] { require_hooks_supported(host); }).get_code() == ErrorCode::config);
}

TEST_CASE_METHOD(InstalledHostFixture, "diagnose_host: one untrusted directory is reported as one problem") {
    add_world_writable(Role::configuration, "/etc/gpualloc", "/etc/gpualloc");
    add_world_writable(Role::configuration, "/etc/gpualloc/default.data", "/etc/gpualloc");
    host.config_error = Error(ErrorCode::config, "the data file is untrusted");
    const Lines problems = list_problems();
    REQUIRE(problems.size() == 1);
    CHECK(problems.front().starts_with("a user can change /etc/gpualloc,"));
}

TEST_CASE_METHOD(InstalledHostFixture, "diagnose_host: a full or read-only state file system is a problem") {
    FileSystemInfo& file_system = host.state_file_systems["/var/lib/gpualloc"];
    CHECK(list_problems().empty());
    file_system.available_inodes = 0;
    CHECK(list_problems() ==
          Lines{"the file system of /var/lib/gpualloc is full: 0 inodes available, expected at least 4"});
    file_system.available_bytes = 4096;
    CHECK(list_problems() ==
          Lines{"the file system of /var/lib/gpualloc is full: 4 KiB available, expected at least 64 KiB"});
    file_system.is_read_only = true;
    CHECK(list_problems() ==
          Lines{"/var/lib/gpualloc is on a read-only file system, so the state cannot be written"});
}

}  // namespace
}  // namespace gpualloc::setup::install_plan_test
