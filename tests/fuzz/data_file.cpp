// Fuzzes the parsers of typed input: an option value if the input starts with '-', otherwise a data file.
#include "gpualloc/store/data_file.hpp"

#include "gpualloc/base/escaping.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/cli/option_values.hpp"
#include "target.hpp"

namespace gpualloc {
namespace {

std::optional<Config> try_parse_data_file(std::string_view contents) {
    return try_parse(ErrorCode::config, [&] { return store::parse_data_file(contents, "/etc/a.data"); });
}

/// Adds a BOM and a blank line, and converts LF to CRLF.
std::string convert_to_windows_text(std::string_view contents) {
    std::string output = "\xEF\xBB\xBF\r\n";
    for (const char byte : text::strip_bom(contents)) {
        if (byte == '\n') output += '\r';
        output += byte;
    }
    return output;
}

void fuzz_data_file(std::string_view input) {
    const auto config = try_parse_data_file(input);
    require(try_parse_data_file(convert_to_windows_text(input)) == config,
            "a BOM, a blank line and CRLF have no effect");
    if (!config) return;
    require(config->slot_count.value_or(1) > 0, "CPU is positive");
    require(!config->resources.empty(), "there is at least one resource");
    require(config->default_request >= 0 && config->default_request <= max_gpus, "DEFAULT is in range");
    require(config->topology_path.empty() || config->topology_path.starts_with('/'), "TOPOLOGY is absolute");
    Node node;
    apply_config(*config, node);
    require(std::ssize(node.gpus) == config->gpu_count.value_or(0),
            "without a driver, GPU sets the GPU count");
}

void fuzz_option_values(std::string_view input) {
    if (const auto amount = try_parse(ErrorCode::usage, [&] { return cli::parse_amount(input); })) {
        require(amount->gpu_count > 0 && amount->share > 0 && amount->share <= shares_per_gpu,
                "an amount is positive");
        require(amount->gpu_count == 1 || amount->share == shares_per_gpu, "a fraction is of one GPU");
    }
    if (const auto duration = try_parse(ErrorCode::usage, [&] { return cli::parse_duration(input); })) {
        require(duration->count() >= 0, "a duration is not negative");
    }
    if (const auto devices = try_parse(ErrorCode::usage, [&] { return cli::parse_devices(input); })) {
        require(is_index_set(*devices, 2 * max_gpus), "device indexes are ascending and in range");
        require(cli::parse_devices(text::format_ranges(*devices)) == devices, "ranges round-trip");
    }
    try_parse(ErrorCode::usage, [&] { return cli::parse_memory_mib(input); });
}

void fuzz_escaping(std::string_view input) {
    constexpr std::size_t max_width = 9;
    require(text::percent_decode(text::percent_encode(input)) == input, "percent encoding round-trips");
    const std::string escaped = text::escape_unprintable(input);
    require(text::escape_unprintable(escaped) == escaped, "escaping is idempotent");
    require(escaped.find_first_of("\n\r\033") == std::string::npos, "escaped text has no line break or ESC");
    require(text::get_display_width(text::truncate_to_width(escaped, max_width)) <= max_width,
            "truncated text fits in max_width");
}

}  // namespace
}  // namespace gpualloc

void fuzz_input(std::string_view input) {
    if (input.starts_with('-')) {
        gpualloc::fuzz_option_values(input.substr(1));
        gpualloc::fuzz_escaping(input.substr(1));
    } else {
        gpualloc::fuzz_data_file(input);
    }
}
