// Prints what scheduler/grid_engine reads about a real job, as one line of NAME=value tokens.
//
//   sched_probe               prints the caller's job, or "none"
//   sched_probe --jobs SPOOL  prints every job in that spool
//   sched_probe --prolog      passes the line to the job as PROLOG_SAW
//   sched_probe --epilog      prints the line after "epilog:"
//   as shepherd_cmd           passes the line to the job as WRAPPER_SAW, and stores it as the saved grant
#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/escaping.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/os/exec.hpp"
#include "gpualloc/os/privileges.hpp"
#include "gpualloc/os/procfs.hpp"
#include "gpualloc/scheduler/grid_engine/hooks/hook_command.hpp"
#include "gpualloc/scheduler/grid_engine/hooks/shepherd_wrapper.hpp"
#include "gpualloc/scheduler/grid_engine/job_query.hpp"
#include "gpualloc/scheduler/grid_engine/spool/job_files.hpp"
#include "gpualloc/scheduler/grid_engine/spool/job_lookup.hpp"

namespace gpualloc::grid_engine {
namespace {

/// Returns the result of `get_resources` as one token, or its error message.
std::string format_resources(decltype(read_job_resources) get_resources, const SpooledJob& job) {
    try {
        const JobResources resources = get_resources(job, {"gpu", "perslot", "share", "plain"});
        std::string token =
            fmt::format("{},{}", resources.is_master_host ? "master" : "slave", resources.slot_count);
        for (const ResourceRequest& request : resources.requests) {
            token += fmt::format(",{}:{}/{}", request.name, request.amount,
                                 request.consumable_type == ConsumableType::per_slot ? "slot" : "job");
        }
        return token;
    } catch (const Error& error) {
        return text::percent_encode(error.what());
    }
}

std::string format_job(const SpooledJob& job) {
    return fmt::format(
        "id={} name={} owner={} shepherd={} admin={} tag={} task={:d} interactive={:d} parsed={:d} shape={} "
        "qstat={} path={} record={} ours={:d} instances={} copy={:d} mark={}",
        job.id, text::percent_encode(job.name), job.owner, job.shepherd.pid, job.admin_uid, job.job_gid,
        job.is_parallel_task, job.is_interactive, job.record.has_value(),
        format_resources(read_job_resources, job), format_resources(query_job_resources, job), job.job_path,
        job.record_path, runs_our_prolog(job), text::join(read_rsmap_ids(job, "gpu"), ","),
        read_saved_grant(job).has_value(),
        text::percent_encode(read_job_variable(job, "MARK").value_or("unset")));
}

[[noreturn]] void run_as_wrapper() {
    if (::seteuid(0) != 0) os::throw_errno("seteuid");
    const SpooledJob job = read_wrapper_job();
    const std::string line = format_job(job);
    set_job_variables(job, {{"WRAPPER_SAW", line}});
    write_saved_grant(job, line);
    if (job.is_interactive) disable_our_hooks(job);
    const std::vector<std::string> args = find_shepherd_command(job.admin_uid);
    ::execv(args.front().c_str(), os::make_exec_array(args).data());
    os::throw_errno(args.front());
}

void run_probe(const std::vector<std::string>& args) {
    if (args.at(0).starts_with("sge_shepherd")) run_as_wrapper();
    ::clearenv();
    const std::string mode = args.size() > 1 ? args[1] : "";
    if (mode == "--jobs") {
        for (const SpooledJob& job : list_jobs_in_spool(args.at(2))) std::puts(format_job(job).c_str());
        return;
    }
    const auto job = find_enclosing_job(os::get_procfs().read_ancestry(::getpid()));
    const std::string line = job ? format_job(*job) : "none";
    if (mode == "--prolog") {
        set_job_variables(job.value(), {{"PROLOG_SAW", line}});
    } else {
        std::puts(((mode == "--epilog" ? "epilog: " : "") + line).c_str());
    }
}

}  // namespace
}  // namespace gpualloc::grid_engine

int main(int argc, char** argv) try {
    gpualloc::os::drop_setgid_temporarily();
    gpualloc::grid_engine::run_probe({argv, argv + argc});
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "sched_probe: %s\n", error.what());
    return 100;
}
