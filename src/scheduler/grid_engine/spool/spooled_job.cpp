// A running job, as execd stored it in this host's spool directory.
#include "gpualloc/scheduler/grid_engine/spool/spooled_job.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/procfs.hpp"
#include "gpualloc/os/system_info.hpp"
#include "gpualloc/scheduler/grid_engine/spool/shepherd_input.hpp"
#include "gpualloc/scheduler/grid_engine/spool/spool_file.hpp"

namespace gpualloc::grid_engine {
namespace {

/// The ten digits of the job number are split 2/4/4.
std::string make_record_path(const SpooledJob& job) {
    return fmt::format("{}/jobs/{:02}/{:04}/{:04}.{}", job.spool_path, job.job_number / 100'000'000,
                       job.job_number / 10'000 % 10'000, job.job_number % 10'000, job.task_number);
}

std::optional<JobRecord> read_job_record(const SpooledJob& job) {
    auto record = parse_job_record(SpoolFile(job.directory, job.record_path, job.admin_uid).get_contents());
    if (record && (record->job_number != job.job_number || record->task_number != job.task_number))
        return std::nullopt;
    return record;
}

/// For a record in an unknown format: gets the name, owner and type of the job from its `config`. A key for
/// which the submitter injected another value counts as missing.
JobRecord make_record_from_config(std::string_view config, std::uint32_t task_number) {
    const std::string_view script = get_unique_value(config, "script_file").value_or("");
    const bool has_interactive_script = script == "QRSH" || script == "QRLOGIN" || script == "QLOGIN";
    // `qsub -b y QRSH` has the same script_file, but no control port.
    const bool is_interactive =
        has_interactive_script && !get_config_values(config, "qrsh_control_port").empty();
    return {.is_array = task_number != 1 || get_unique_value(config, "ja_task_id") == "1",
            .is_interactive = is_interactive,
            .name = std::string(get_unique_value(config, "job_name").value_or("")),
            .owner = std::string(get_unique_value(config, "job_owner").value_or("nobody"))};
}

}  // namespace

std::optional<SpooledJob> read_spooled_job(os::Directory directory, uid_t admin_uid) {
    constexpr std::string_view active_jobs = "/active_jobs/";
    const std::string path = directory.get_path();
    const std::size_t spool_length = path.rfind(active_jobs);
    if (spool_length == std::string::npos) return std::nullopt;

    std::string_view task_directory_name = std::string_view(path).substr(spool_length + active_jobs.size());
    const std::string_view job_directory_name = text::consume_until(task_directory_name, '/');
    std::string_view numbers = job_directory_name;
    const auto job_number = text::parse_integer<std::uint32_t>(text::consume_until(numbers, '.'));
    const auto task_number = text::parse_integer<std::uint32_t>(numbers);
    if (!job_number || !task_number || task_directory_name.find('/') != std::string_view::npos)
        return std::nullopt;

    SpooledJob job{.directory = std::move(directory),
                   .spool_path = path.substr(0, spool_length),
                   .admin_uid = admin_uid,
                   .is_parallel_task = !task_directory_name.empty(),
                   .job_number = *job_number,
                   .task_number = *task_number};
    job.job_path = fmt::format("{}{}{}", job.spool_path, active_jobs, job_directory_name);
    job.record_path = make_record_path(job);
    job.record = read_job_record(job);

    const SpoolFile config(job.directory, "config", admin_uid);
    JobRecord attributes =
        job.record ? *job.record : make_record_from_config(config.get_contents(), job.task_number);
    job.id = attributes.is_array ? std::string(job_directory_name) : std::to_string(job.job_number);
    job.name = std::move(attributes.name);
    job.owner = std::move(attributes.owner);
    job.is_interactive = attributes.is_interactive && !job.is_parallel_task;
    job.job_gid =
        text::parse_integer<gid_t>(get_header_value(config.get_contents(), "add_grp_id").value_or(""))
            .value_or(0);
    return job;
}

bool is_on_master_host(const SpooledJob& job) {
    // On a slave host, only the directories of the tasks have a `config`.
    return job.directory.stat_file(job.job_path + "/config").has_value();
}

bool gets_systemd_scope(const SpooledJob& job) {
    const SpoolFile config(job.directory, "config", job.admin_uid);
    const bool is_version_9_1 = get_header_value(config.get_contents(), "usage_collection").has_value();
    if (!is_version_9_1 ||
        std::ranges::count(get_config_values(config.get_contents(), "enable_systemd"), "1") == 0)
        return false;
    // A submitter can inject that line, so execd must confirm it: it omits the group only with systemd, and
    // moves the shepherd to a scope only if it is a systemd service.
    return job.job_gid == 0 ||
           os::get_procfs().read_cgroups(job.shepherd.pid).value_or("").find("shepherds.scope") !=
               std::string::npos;
}

BatchJob make_batch_job(const SpooledJob& job) {
    return {.id = job.id,
            .name = job.name,
            .controller = job.shepherd,
            .job_gid = job.job_gid,
            .liveness_file = job.is_parallel_task ? job.record_path : "",
            .is_parallel_task = job.is_parallel_task};
}

unsigned find_owner_uid(const SpooledJob& job) {
    return os::find_user_id(job.owner).value_or(unknown_uid);
}

}  // namespace gpualloc::grid_engine
