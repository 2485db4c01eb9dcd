// Fuzzes the parsers of Grid Engine's files and output, all of which contain a submitter's text. The first
// byte of the input selects the parser.
#include "gpualloc/scheduler/grid_engine/complexes.hpp"
#include "gpualloc/scheduler/grid_engine/hooks/hook_command.hpp"
#include "gpualloc/scheduler/grid_engine/qstat_output.hpp"
#include "gpualloc/scheduler/grid_engine/setup/cell_config.hpp"
#include "gpualloc/scheduler/grid_engine/spool/job_record.hpp"
#include "gpualloc/scheduler/grid_engine/spool/shepherd_input.hpp"
#include "target.hpp"

namespace gpualloc::grid_engine {
namespace {

/// `job` is an optional JobRecord or QstatJob.
void check_job_bounds(const auto& job) {
    if (!job) return;
    for (const ResourceRequest& request : job->requests)
        require(request.amount >= 0 && request.amount <= 1e6, "an amount is between 0 and 1e6");
    for (const QueueSlots& queue : job->queue_slots)
        require(queue.slot_count >= 0, "a slot count is not negative");
    require(count_host_slots(job->queue_slots, "node1") >= 0, "the sum of slot counts is not negative");
}

void fuzz_qconf_output(std::string_view input) {
    CellConfig cell{.complexes = parse_complexes(input), .queues = parse_objects(input)};
    find_consumable_type(cell.complexes, "gpu");
    if (cell.queues.empty()) return;
    cell.global = cell.queues.front();
    cell.capacities = parse_assignments(cell.get_effective_setting("complex_values"));
    require(cell.get_capacity("gpu").value_or(0) >= 0, "a capacity is not negative");
    require(cell.count_slots() <= std::ssize(cell.queues) * INT32_MAX,
            "the host has at most its queues' slots");
    require(cell.get_load_report_interval().count() > 0, "the load report interval is positive");
}

void fuzz_shepherd_input(std::string_view input) {
    if (const auto owner = get_unique_value(input, "job_owner")) {
        for (const std::string_view value : get_config_values(input, "job_owner"))
            require(value == owner, "a unique value equals every value of its key");
    }
    for (const std::string_view command : get_config_values(input, "prolog")) is_our_hook(command, "prolog");
    get_header_value(input, "add_grp_id");
    limits_allow_hooks(input, input.size());
    get_original_variable(input, "SGE_GPU");
    get_effective_variable(input, "SGE_GPU");

    const auto line =
        try_parse(ErrorCode::unsatisfiable, [&] { return format_environment_line("SGE_GPU", input); });
    if (!line) return;
    require(get_effective_variable(std::string(input) + "\n" + *line, "SGE_GPU") == input,
            "an appended variable overrides earlier lines and is read back unchanged");
}

void fuzz_parser(char selector, std::string_view input) {
    switch (selector) {
        case 'q': check_job_bounds(parse_qstat_output(input, 7, 3)); break;
        case 'c': fuzz_qconf_output(input); break;
        case 's': fuzz_shepherd_input(input); break;
        default: check_job_bounds(parse_job_record(input));
    }
}

}  // namespace
}  // namespace gpualloc::grid_engine

void fuzz_input(std::string_view input) {
    if (!input.empty()) gpualloc::grid_engine::fuzz_parser(input.front(), input.substr(1));
}
