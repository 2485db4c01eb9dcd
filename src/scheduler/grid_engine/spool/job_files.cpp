// Reads and modifies the files in a job's directory: the shepherd's `environment` and `config`, and the saved
// grant.
#include "gpualloc/scheduler/grid_engine/spool/job_files.hpp"

#include "gpualloc/base/strings.hpp"
#include "gpualloc/scheduler/grid_engine/spool/shepherd_input.hpp"
#include "gpualloc/scheduler/grid_engine/spool/spool_file.hpp"

namespace gpualloc::grid_engine {
namespace {

constexpr const char* saved_grant_file_name = "gpualloc.grant";
/// Its first line is `temporary_error_tag` or is empty, and the rest is the message.
constexpr const char* deferred_error_file_name = "gpualloc.error";
constexpr std::string_view temporary_error_tag = "temporary";

}  // namespace

void set_job_variables(const SpooledJob& job, const gpu::Variables& variables) {
    std::string lines;
    for (const auto& [name, value] : variables) lines += format_environment_line(name, value);
    append_to_spool_file(job.directory, "environment", lines, job.admin_uid);
}

std::optional<std::string> read_job_variable(const SpooledJob& job, std::string_view name) {
    const SpoolFile environment(job.directory, "environment", job.admin_uid);
    return get_effective_variable(environment.get_contents(), name);
}

std::vector<std::string> read_rsmap_ids(const SpooledJob& job, const std::string& resource_name) {
    // The first line is the scheduler's. A later one may be from a hook that has already run.
    const SpoolFile environment(job.directory, "environment", job.admin_uid);
    const auto value = get_original_variable(environment.get_contents(), "SGE_HGR_" + resource_name);
    const std::vector<std::string_view> ids = text::split(value.value_or(""));
    return {ids.begin(), ids.end()};
}

void write_saved_grant(const SpooledJob& job, std::string_view ledger_text) {
    const auto job_directory = os::Directory::open(job.job_path);
    if (!job_directory) os::throw_errno("cannot open " + job.job_path);
    replace_spool_file(*job_directory, saved_grant_file_name, ledger_text, job.admin_uid);
}

std::optional<std::string> read_saved_grant(const SpooledJob& job) {
    const std::string path = job.job_path + '/' + saved_grant_file_name;
    if (!job.directory.stat_file(path)) return std::nullopt;
    return std::string(SpoolFile(job.directory, path, job.admin_uid).get_contents());
}

std::optional<int> read_job_exit_status(const SpooledJob& job) {
    if (job.is_parallel_task || job.is_interactive) return std::nullopt;
    const SpoolFile usage(job.directory, "usage", job.admin_uid);
    return text::parse_integer<std::uint8_t>(
        get_effective_variable(usage.get_contents(), "exit_status").value_or(""));
}

void write_deferred_error(const SpooledJob& job, const Error& error) {
    const bool is_temporary = error.get_code() == ErrorCode::temporarily_unavailable;
    const std::string contents = std::string(is_temporary ? temporary_error_tag : "") + '\n' + error.what();
    replace_spool_file(job.directory, deferred_error_file_name, contents, job.admin_uid);
}

void rethrow_deferred_error(const SpooledJob& job) {
    const SpoolFile file(job.directory, deferred_error_file_name, job.admin_uid);
    std::string_view contents = file.get_contents();
    if (contents.empty()) return;
    const bool is_temporary = text::consume_until(contents, '\n') == temporary_error_tag;
    throw Error(is_temporary ? ErrorCode::temporarily_unavailable : ErrorCode::state, std::string(contents));
}

}  // namespace gpualloc::grid_engine
