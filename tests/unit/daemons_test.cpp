// Tests the identification of sge_execd and sge_shepherd, with fake processes and a temporary spool.
#include "gpualloc/scheduler/grid_engine/daemons.hpp"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "catch.hpp"
#include "fake_process_source.hpp"
#include "gpualloc/os/procfs.hpp"
#include "temporary_tree.hpp"

namespace gpualloc::grid_engine {
namespace {

/// A valid execd and shepherd, whose admin user is the user who runs the tests.
class DaemonFixture {
public:
    DaemonFixture() {
        spool_path = root_path + "/node1";
        job_path = spool_path + "/active_jobs/7.1";
        std::filesystem::create_directories(job_path);
        for (const std::string& path : {spool_path, spool_path + "/active_jobs", job_path})
            set_mode(path, 0755);

        execd = spawn_daemon({1, 1}, "sge_execd", spool_path);
        shepherd = spawn_daemon(execd, "sge_shepherd", job_path);
        write_pid_file(spool_path + "/execd.pid", execd.pid);
        write_pid_file(job_path + "/pid", shepherd.pid);
    }

    static void set_mode(const std::string& path, mode_t mode) { REQUIRE(::chmod(path.c_str(), mode) == 0); }

    static void write_pid_file(const std::string& path, int pid) {
        std::ofstream(path) << pid << '\n';
        set_mode(path, 0644);
    }

    void set_link(ProcessId process, std::string_view entry, const std::string& target) {
        links[os::make_proc_path(process.pid, entry)] = target;
    }

    ProcessId spawn_daemon(ProcessId parent, const std::string& name, const std::string& working_directory) {
        const ProcessId process = processes.spawn(parent, name);
        processes.get_process(process).credentials = {.real_uid = 0, .effective_uid = ::geteuid()};
        set_link(process, "exe", "/opt/sge/bin/" + name);
        set_link(process, "cwd", working_directory);
        return process;
    }

    [[nodiscard]] DaemonFinder make_finder(std::optional<uid_t> admin_uid = std::nullopt) const {
        return DaemonFinder(processes, admin_uid, [this](const std::string& path) {
            return links.contains(path) ? std::optional(links.at(path)) : std::nullopt;
        });
    }

    [[nodiscard]] std::optional<Daemon> identify_process(ProcessId process) const {
        return make_finder().identify_any_daemon(processes.read_process(process.pid).value());
    }

    testing::FakeProcessSource processes;
    std::map<std::string, std::string> links;
    TemporaryTree tree;
    std::string root_path = tree.get_root();
    std::string spool_path;
    std::string job_path;
    ProcessId execd;
    ProcessId shepherd;
};

TEST_CASE_METHOD(DaemonFixture, "DaemonFinder: valid daemons are identified with their directories") {
    const auto execd_daemon = make_finder().find_running_execd();
    REQUIRE(execd_daemon);
    CHECK(execd_daemon->id == execd);
    CHECK(execd_daemon->program_directory == "/opt/sge/bin");
    CHECK(execd_daemon->spool.value().admin_uid == ::geteuid());

    const auto shepherd_daemon = identify_process(shepherd);
    REQUIRE(shepherd_daemon);
    CHECK(shepherd_daemon->type == DaemonType::shepherd);
    CHECK(shepherd_daemon->spool.value().directory.get_path() == job_path);
}

TEST_CASE_METHOD(DaemonFixture, "DaemonFinder: a process with another name, uid or state is rejected") {
    auto& process = processes.get_process(execd);
    SECTION("name") {
        process.info.name = "bash";
    }
    SECTION("real uid") {
        process.credentials.real_uid = 1000;
    }
    SECTION("zombie") {
        process.info.state = 'Z';
    }
    CHECK_FALSE(identify_process(execd));
}

TEST_CASE_METHOD(DaemonFixture, "DaemonFinder: another executable under a daemon's name is rejected") {
    set_link(execd, "exe", "/usr/bin/passwd");
    set_link(shepherd, "exe", "/usr/bin/passwd");
    CHECK_FALSE(make_finder().find_running_execd());
    CHECK_FALSE(identify_process(shepherd));
    CHECK(make_finder().list_spool_paths().empty());
}

TEST_CASE_METHOD(DaemonFixture, "DaemonFinder: an executable that an upgrade replaced is accepted") {
    set_link(execd, "exe", "/opt/sge/bin/sge_execd (deleted)");
    CHECK(identify_process(execd).value().program_directory == "/opt/sge/bin");
}

TEST_CASE_METHOD(DaemonFixture,
                 "DaemonFinder: gpualloc's wrapper is accepted as a shepherd but not as execd") {
    set_link(shepherd, "exe", "/usr/local/bin/gpualloc (deleted)");
    set_link(execd, "exe", "/usr/local/bin/gpualloc");
    CHECK_FALSE(identify_process(shepherd).value().program_directory);
    CHECK_FALSE(identify_process(execd));
}

TEST_CASE_METHOD(DaemonFixture, "DaemonFinder: a missing, mismatched or untrusted pid file is rejected") {
    const std::string pid_file = spool_path + "/execd.pid";
    SECTION("missing") {
        std::filesystem::remove(pid_file);
    }
    SECTION("another PID") {
        write_pid_file(pid_file, execd.pid + 1);
    }
    SECTION("group-writable file") {
        set_mode(pid_file, 0664);
    }
    SECTION("group-writable spool") {
        set_mode(spool_path, 0775);
    }
    SECTION("world-writable parent") {
        set_mode(root_path, 0777);
    }
    CHECK_FALSE(identify_process(execd));
}

TEST_CASE_METHOD(DaemonFixture, "DaemonFinder: a spool is rejected unless its owner is the admin user") {
    // Root is always trusted, so root's test run transfers the files to another user.
    const uid_t owner_uid = ::geteuid() == 0 ? 4001 : ::geteuid();
    for (const std::string& path : {spool_path, spool_path + "/execd.pid"})
        REQUIRE(::chown(path.c_str(), owner_uid, static_cast<gid_t>(-1)) == 0);
    const os::ProcessInfo process = processes.get_process(execd).info;

    processes.get_process(execd).credentials.effective_uid = owner_uid + 1;
    CHECK_FALSE(identify_process(execd));
    CHECK_FALSE(make_finder(owner_uid + 1).identify_daemon(process, DaemonType::execd));
    CHECK(make_finder(owner_uid).identify_daemon(process, DaemonType::execd));

    processes.get_process(execd).credentials.effective_uid = owner_uid;
    CHECK(identify_process(execd));
}

TEST_CASE_METHOD(DaemonFixture, "DaemonFinder: execd is identified while it is in a job's directory") {
    set_link(execd, "cwd", job_path);
    CHECK(identify_process(execd).value().spool.value().directory.get_path() == spool_path);
}

TEST_CASE_METHOD(DaemonFixture, "DaemonFinder: without readable links, the pid file verifies a directory") {
    links.clear();
    const auto daemon = identify_process(shepherd);
    REQUIRE(daemon);
    CHECK_FALSE(daemon->spool);
    CHECK(make_finder().open_daemon_directory(*daemon, job_path));
    CHECK_FALSE(make_finder().open_daemon_directory(*daemon, spool_path));
}

TEST_CASE_METHOD(DaemonFixture, "DaemonFinder: the spool is listed when only a shepherd is running") {
    processes.terminate(execd);
    CHECK(make_finder().list_spool_paths() == std::set{spool_path});
}

}  // namespace
}  // namespace gpualloc::grid_engine
