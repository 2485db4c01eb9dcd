// Reads and modifies the cell's configuration through qconf.
#include "gpualloc/scheduler/grid_engine/setup/qconf.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <utility>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/file_descriptor.hpp"
#include "gpualloc/os/system_info.hpp"
#include "gpualloc/setup/file_operations.hpp"

namespace gpualloc::grid_engine {
namespace {

constexpr std::chrono::seconds qconf_query_timeout{20};
constexpr std::chrono::seconds qconf_modification_timeout{120};

std::optional<std::string> run_qconf_with_timeout(const ClientCommands& commands,
                                                  const std::vector<std::string>& args,
                                                  std::chrono::seconds timeout,
                                                  std::initializer_list<std::string_view> expected_errors) {
    os::SubprocessResult result = run_client_command(commands, args, timeout);
    if (result.exit_code == 0) return std::move(result.output);
    for (const std::string_view expected_error : expected_errors) {
        if (result.output.find(expected_error) != std::string::npos) return std::nullopt;
    }
    std::ranges::replace(result.output, '\n', ' ');
    if (result.timed_out) result.output = fmt::format("timed out after {} s", timeout.count());
    throw Error(ErrorCode::temporarily_unavailable,
                fmt::format("{}/{} failed: {}", commands.directory, text::join(args, " "),
                            text::trim(result.output)));
}

/// Open Cluster Scheduler shows its configuration to other hosts too, but would reject the first change.
bool is_missing_from_admin_hosts(const ClientCommands& commands, const std::string& host_name) {
    const std::string output = query_qconf(commands, {"qconf", "-sh"});
    const auto admin_hosts = text::split(output);
    return !admin_hosts.empty() && std::ranges::count(admin_hosts, host_name) == 0;
}

/// A path in a new private directory. The destructor removes the file and the directory.
class QconfInputPath {
public:
    explicit QconfInputPath(const std::string& file_name) {
        if (!::mkdtemp(directory_.data())) os::throw_errno("cannot create a directory in /tmp");
        path_ = directory_ + "/" + file_name;
    }
    ~QconfInputPath() {
        ::unlink(path_.c_str());
        ::rmdir(directory_.c_str());
    }
    QconfInputPath(const QconfInputPath&) = delete;
    QconfInputPath& operator=(const QconfInputPath&) = delete;

    [[nodiscard]] const std::string& get() const { return path_; }

private:
    std::string directory_ = "/tmp/gpualloc.XXXXXX";
    std::string path_;
};

}  // namespace

std::optional<std::string> query_qconf(const ClientCommands& commands, const std::vector<std::string>& args,
                                       std::initializer_list<std::string_view> expected_errors) {
    return run_qconf_with_timeout(commands, args, qconf_query_timeout, expected_errors);
}

std::string query_qconf(const ClientCommands& commands, const std::vector<std::string>& args) {
    return query_qconf(commands, args, {}).value();
}

void modify_with_qconf(const ClientCommands& commands, const std::vector<std::string>& args) {
    run_qconf_with_timeout(commands, args, qconf_modification_timeout, {});
}

void load_file_with_qconf(const ClientCommands& commands, const std::string& option,
                          const std::string& file_name, std::string_view contents) {
    const QconfInputPath path(file_name);
    setup::replace_file(path.get(), contents, {::geteuid(), ::getegid(), 0600});
    modify_with_qconf(commands, {"qconf", option, path.get()});
}

std::optional<CellConfig> read_cell_config(const ClientCommands& commands) {
    if (commands.directory.empty())
        throw Error(ErrorCode::temporarily_unavailable,
                    "qconf is not in PATH; source the cell's settings.sh");
    const std::string own_host_name = os::get_host_name();
    const auto host_output =
        query_qconf(commands, {"qconf", "-se", own_host_name}, {"not an execution host", "admin host"});
    if (!host_output && !commands.is_execd_running) return std::nullopt;
    if (!host_output ||
        is_missing_from_admin_hosts(commands, get_setting(parse_object(*host_output), "hostname"))) {
        throw Error(ErrorCode::permission_denied,
                    fmt::format("gpualloc needs this host to be an administrative host and "
                                "an execution host; on the qmaster's host, run qconf -ah {}",
                                own_host_name));
    }

    const Settings host = parse_object(*host_output);
    CellConfig cell;
    cell.host_name = get_setting(host, "hostname");
    cell.capacities = parse_assignments(get_setting(host, "complex_values"));
    cell.load_values = parse_assignments(get_setting(host, "load_values"));
    cell.global = parse_object(query_qconf(commands, {"qconf", "-sconf", "global"}));
    cell.complexes = parse_complexes(query_qconf(commands, {"qconf", "-sc"}));
    cell.local = parse_object(
        query_qconf(commands, {"qconf", "-sconf", cell.host_name}, {"not defined"}).value_or(""));
    cell.queues = parse_objects(
        query_qconf(commands, {"qconf", "-sq", "*@" + cell.host_name}, {"No cluster queue"}).value_or(""));
    return cell;
}

}  // namespace gpualloc::grid_engine
