// Formats the stdout of an allocation, --current or --rank, on success and on failure.
#include "gpualloc/cli/output/assignment_output.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <numeric>

#include "gpualloc/base/shell_quote.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/cli/output/json.hpp"
#include "gpualloc/scheduler/grid_engine/grid_engine_scheduler.hpp"

namespace gpualloc::cli {
namespace {

/// Each statement ends with ';', because an unquoted `eval $(...)` joins the lines.
std::string format_shell_statements(const gpu::Variables& variables, OutputFormat format) {
    std::string output;
    for (const auto& [name, value] : variables) {
        output += format == OutputFormat::sh
                      ? fmt::format("export {}={};\n", name, shell::quote(value, shell::Dialect::sh))
                      : fmt::format("setenv {} {};\n", name, shell::quote(value, shell::Dialect::csh));
    }
    return output;
}

/// Returns "0,1,...": the indexes that a process uses once only its own GPUs are visible.
std::string format_ordinal_list(const alloc::Assignment& assignment) {
    if (assignment.get_gpu_count() == 0) return assignment.format_list();
    std::vector<int> ordinals(assignment.get_gpu_count());
    std::iota(ordinals.begin(), ordinals.end(), 0);
    return text::join(ordinals, ",");
}

/// Also overrides Grid Engine's variables if they are set, for job scripts that read them.
gpu::Variables make_failure_variables() {
    gpu::Variables variables = gpu::make_no_device_variables();
    if (std::getenv("SGE_GPU") != nullptr) {
        const gpu::Variables job_variables = grid_engine::make_sge_variables("-1");
        variables.insert(variables.end(), job_variables.begin(), job_variables.end());
    }
    return variables;
}

}  // namespace

std::string format_assignment(const alloc::Assignment& assignment, OutputFormat format) {
    switch (format) {
        case OutputFormat::sh:
        case OutputFormat::csh: return format_shell_statements(assignment.make_variables(), format);
        case OutputFormat::json: return format_assignment_json(assignment);
        case OutputFormat::uuid: return assignment.format_uuids() + "\n";
        case OutputFormat::ordinal: return format_ordinal_list(assignment) + "\n";
        default: return assignment.format_list() + "\n";
    }
}

std::string format_failed_assignment(OutputFormat format, std::string_view error_message) {
    switch (format) {
        case OutputFormat::sh:
        case OutputFormat::csh: return format_shell_statements(make_failure_variables(), format);
        case OutputFormat::json: return format_failure_json(error_message);
        default: return "-1\n";
    }
}

}  // namespace gpualloc::cli
