// Parses a ledger that a site's own scripts wrote: ALLOC, JOBID and STAMP records, comments and separators.
#include "gpualloc/store/legacy_ledger.hpp"

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/base/time_format.hpp"
#include "gpualloc/store/gpu_indexes.hpp"

namespace gpualloc::store {
namespace {

/// Records may appear in any order, and repeated ALLOC and JOBID records accumulate.
struct LegacyRecords {
    std::optional<GpuList> allocated_gpus;
    std::map<std::string_view, GpuList> gpus_by_job;
    std::map<std::string_view, std::time_t> start_time_by_job;
};

void merge_gpu_indexes(std::string_view input, GpuList& gpus) {
    GpuList merged;
    std::ranges::set_union(gpus, parse_gpu_indexes(input), std::back_inserter(merged));
    gpus = std::move(merged);
}

void parse_legacy_line(std::string_view line, LegacyRecords& records) {
    const std::size_t comment_start = std::min(line.find("//"), line.find('#'));
    line = text::trim(line.substr(0, comment_start));
    const bool is_blank_or_separator = line.find_first_not_of("-= \t") == std::string_view::npos;
    if (is_blank_or_separator) return;

    const std::string_view keyword = text::consume_token(line);
    const std::string type = text::to_lower(keyword);
    if (type == "alloc") {
        if (!records.allocated_gpus) records.allocated_gpus.emplace();
        merge_gpu_indexes(line, *records.allocated_gpus);
    } else if (type == "jobid") {
        const std::string_view job_id = text::consume_token(line);
        if (job_id.empty()) throw ParseError("JOBID record without a job id");
        merge_gpu_indexes(line, records.gpus_by_job[job_id]);
    } else if (type == "stamp") {
        const std::string_view job_id = text::consume_token(line);
        // A site-specific date format must not invalidate the grant, so the time becomes unknown.
        records.start_time_by_job[job_id] = text::parse_time(line).value_or(0);
    } else {
        throw ParseError("unknown record type " + text::quote_excerpt(keyword));
    }
}

}  // namespace

Ledger parse_legacy_ledger(std::string_view contents) {
    LegacyRecords records;
    for (std::size_t line_number = 1; !contents.empty(); ++line_number) {
        try {
            parse_legacy_line(text::consume_line(contents), records);
        } catch (ParseError& error) {
            error.line_number = line_number;
            throw;
        }
    }
    if (!records.allocated_gpus) throw ParseError("no ALLOC record");

    Ledger ledger;
    for (const auto& [job_id, gpus] : records.gpus_by_job) {
        ledger.grants.push_back(
            {.id = std::string(job_id), .gpus = gpus, .start_time = records.start_time_by_job[job_id]});
    }
    GpuList unattributed_gpus;
    std::ranges::set_difference(*records.allocated_gpus, ledger.get_granted_gpus(),
                                std::back_inserter(unattributed_gpus));
    if (!unattributed_gpus.empty()) ledger.add_grant({.id = "unnamed", .gpus = unattributed_gpus});
    return ledger;
}

}  // namespace gpualloc::store
