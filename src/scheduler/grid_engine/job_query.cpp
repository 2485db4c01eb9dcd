// Reads a running job's slots and requests on this host: from execd's record, or else from the qmaster.
#include "gpualloc/scheduler/grid_engine/job_query.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <iterator>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/system_info.hpp"
#include "gpualloc/scheduler/grid_engine/client_commands.hpp"
#include "gpualloc/scheduler/grid_engine/complexes.hpp"
#include "gpualloc/scheduler/grid_engine/qstat_output.hpp"
#include "gpualloc/scheduler/grid_engine/spool/spool_file.hpp"

namespace gpualloc::grid_engine {
namespace {

constexpr std::chrono::seconds job_query_timeout{5};

[[noreturn]] void throw_job_query_error(const SpooledJob& job, std::string_view reason) {
    constexpr std::size_t max_reason_bytes = 300;
    throw Error(ErrorCode::temporarily_unavailable,
                fmt::format("cannot determine the requests of job {}: {} has an unknown format, and {}; "
                            "check that qstat and qconf -sc work on this host",
                            job.id, job.record_path, reason.substr(0, max_reason_bytes)));
}

/// Returns Grid Engine's short name for this host, which may differ from the kernel's. The job's `config` has
/// it too, but the submitter can override it there.
std::string find_job_host_name(const SpooledJob& job) {
    std::string name;
    if (job.record && job.record->queue_slots.size() == 1) {
        name = job.record->queue_slots.front().host;
    } else if (job.is_parallel_task) {
        const std::string& task_path = job.directory.get_path();  // ends in /N.host
        name = task_path.substr(task_path.find('.', job.job_path.size()) + 1);
    } else {
        // The master host is listed first.
        name = SpoolFile(job.directory, "pe_hostfile", job.admin_uid).get_first_token();
    }
    if (name.empty()) name = os::get_host_name();
    return name.substr(0, name.find('.'));
}

JobResources make_job_resources(const SpooledJob& job, int slot_count,
                                const std::vector<ResourceRequest>& requests,
                                const std::vector<std::string>& resource_names) {
    JobResources resources{.slot_count = slot_count, .is_master_host = is_on_master_host(job)};
    std::ranges::copy_if(
        requests, std::back_inserter(resources.requests),
        [&](const ResourceRequest& request) { return std::ranges::count(resource_names, request.name) > 0; });
    return resources;
}

/// Returns the command's output.
std::string run_job_query(const SpooledJob& job, const ClientCommands& commands,
                          const std::vector<std::string>& args) {
    os::SubprocessResult result;
    try {
        result = run_client_command(commands, args, job_query_timeout);
    } catch (const Error& error) {
        throw_job_query_error(job, error.what());
    }
    const std::string program = commands.directory + '/' + args.front();
    if (result.timed_out)
        throw_job_query_error(job,
                              fmt::format("{} timed out after {} s", program, job_query_timeout.count()));
    if (result.exit_code != 0)
        throw_job_query_error(job, fmt::format("{} failed: {}", program, text::trim(result.output)));
    return std::move(result.output);
}

}  // namespace

JobResources read_job_resources(const SpooledJob& job, const std::vector<std::string>& resource_names) {
    const std::string host = find_job_host_name(job);
    const int slot_count = job.record ? count_host_slots(job.record->queue_slots, host) : 0;
    if (slot_count == 0) return query_job_resources(job, resource_names);
    JobResources resources = make_job_resources(job, slot_count, job.record->requests, resource_names);
    std::ranges::copy_if(job.record->granted_resources, std::back_inserter(resources.granted_resources),
                         [&](const GrantedResource& granted) { return is_same_host(granted.host, host); });
    return resources;
}

bool is_known_to_lack_requests(const SpooledJob& job, const std::vector<std::string>& resource_names) {
    if (job.record) return false;
    const SpoolFile record(job.directory, job.record_path, job.admin_uid);
    return lacks_resource_names(record.get_contents(), job.owner, resource_names);
}

JobResources query_job_resources(const SpooledJob& job, const std::vector<std::string>& resource_names) {
    const std::optional<ClientCommands> commands = find_job_commands(job);
    if (!commands) throw_job_query_error(job, "the cell's qstat cannot be found");

    const std::string host = find_job_host_name(job);
    const std::string queue_pattern = fmt::format("*@{0},*@{0}.*", host);
    const std::string xml = run_job_query(
        job, *commands, {"qstat", "-f", "-r", "-xml", "-s", "rs", "-u", "*", "-q", queue_pattern});
    const auto qstat_job = parse_qstat_output(xml, job.job_number, job.task_number);
    const int slot_count = qstat_job ? count_host_slots(qstat_job->queue_slots, host) : 0;
    if (slot_count == 0) throw_job_query_error(job, "qstat does not list the job on " + host);

    JobResources resources = make_job_resources(job, slot_count, qstat_job->requests, resource_names);
    if (resources.requests.empty()) return resources;
    const std::vector<Complex> complexes = parse_complexes(run_job_query(job, *commands, {"qconf", "-sc"}));
    for (ResourceRequest& request : resources.requests) {
        const auto consumable_type = find_consumable_type(complexes, request.name);
        if (!consumable_type) throw_job_query_error(job, "qconf -sc does not list " + request.name);
        request.consumable_type = *consumable_type;
    }
    return resources;
}

}  // namespace gpualloc::grid_engine
