// Parses the output of `qstat -f -r -xml`.
#include "gpualloc/scheduler/grid_engine/qstat_output.hpp"

#include <cstdlib>
#include <string>
#include <utility>

#include "gpualloc/base/strings.hpp"

namespace gpualloc::grid_engine {
namespace {

/// qstat prints a request as the user typed it, so this parses it as the qmaster does: 010 is octal, k is
/// 1000, K is 1024, and 0:1:0 is 60.
double parse_qstat_amount(std::string_view input) {
    const std::string value(text::trim(input));
    if (text::to_lower(value) == "true") return 1;

    const bool is_octal_or_hex = value.starts_with('0') && value.find_first_of(".:") == std::string::npos;
    char* suffix = nullptr;
    double amount = is_octal_or_hex ? static_cast<double>(std::strtol(value.c_str(), &suffix, 0))
                                    : std::strtod(value.c_str(), &suffix);
    while (*suffix == ':') amount = (amount * 60) + std::strtod(suffix + 1, &suffix);

    const std::size_t unit_index = std::string_view("kKmMgGtT").find(*suffix);
    if (unit_index != std::string_view::npos) {
        const double base = unit_index % 2 == 0 ? 1000 : 1024;
        // std::pow would link libm, and loading that slows every call.
        for (std::size_t power = 0; power <= unit_index / 2; ++power) amount *= base;
    }
    return clamp_request_amount(amount);
}

/// Returns nullopt unless `tag` is that of a hard request.
std::optional<RequestScope> find_request_scope(std::string_view tag) {
    if (tag == "hard_request") return RequestScope::global;
    if (tag == "master_hard_request") return RequestScope::master;
    if (tag == "slave_hard_request") return RequestScope::slave;
    return std::nullopt;
}

/// A <job_list> element: one job in one queue instance.
struct QstatJobEntry {
    std::optional<std::uint32_t> job_number;
    std::optional<std::uint32_t> task_number = 1;
    int slot_count = 0;
    std::vector<ResourceRequest> requests;
};

/// Stores the element in `entry` if it is one of the children of <job_list> that are needed.
void parse_job_entry_child(std::string_view tag, std::string_view attributes, std::string_view content,
                           QstatJobEntry& entry) {
    if (tag == "JB_job_number") {
        entry.job_number = text::parse_integer<std::uint32_t>(content);
    } else if (tag == "tasks") {
        entry.task_number = text::parse_integer<std::uint32_t>(content);
    } else if (tag == "slots") {
        entry.slot_count = text::parse_integer<std::uint16_t>(content).value_or(0);
    } else if (const auto scope = find_request_scope(tag);
               scope && text::trim(text::consume_until(attributes, '"')) == "name=") {
        entry.requests.push_back({.name = std::string(text::consume_until(attributes, '"')),
                                  .amount = parse_qstat_amount(content),
                                  .scope = *scope});
    }
}

}  // namespace

std::optional<QstatJob> parse_qstat_output(std::string_view xml, std::uint32_t job_number,
                                           std::uint32_t task_number) {
    QstatJob job;
    QstatJobEntry entry;
    std::string_view queue_host;  // empty outside a <Queue-List>
    std::string_view previous_tag;
    text::consume_until(xml, '<');
    while (!xml.empty()) {
        std::string_view content = text::consume_until(xml, '<');
        std::string_view attributes = text::consume_until(content, '>');
        const std::string_view tag = text::consume_token(attributes);
        if (tag == "name" && previous_tag == "Queue-List") {
            text::consume_until(content, '@');
            queue_host = content;
        } else if (tag == "/Queue-List") {
            queue_host = {};
        } else if (tag == "job_list") {
            entry = {};
        } else if (tag != "/job_list") {
            parse_job_entry_child(tag, attributes, content, entry);
        } else if (entry.job_number == job_number && entry.task_number == task_number &&
                   !queue_host.empty()) {
            job.queue_slots.push_back({std::string(queue_host), entry.slot_count});
            job.requests = std::exchange(entry, {}).requests;
        }
        previous_tag = tag;
    }
    return previous_tag == "/job_info" ? std::optional(job) : std::nullopt;
}

}  // namespace gpualloc::grid_engine
