// Parses the values of options.
#include "gpualloc/cli/option_values.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>
#include <optional>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/strings.hpp"

namespace gpualloc::cli {
namespace {

struct UnitSuffix {
    std::string_view name;
    double factor;
};

/// Parses a decimal number followed by one of `units`, in upper or lower case.
std::optional<double> parse_quantity(std::string_view value, std::initializer_list<UnitSuffix> units) {
    const std::string_view digits = value.substr(0, value.find_first_not_of("0123456789."));
    const std::string suffix = text::to_lower(text::trim(value.substr(digits.size())));
    const auto number = text::parse_decimal(digits);
    const auto* unit = std::ranges::find(units, suffix, &UnitSuffix::name);
    if (!number || unit == units.end()) return std::nullopt;
    return *number * unit->factor;
}

/// Parses HOURS:MINUTES:SECONDS to seconds.
std::optional<double> parse_colon_duration(std::string_view value) {
    const auto hours = text::parse_integer<unsigned>(text::consume_until(value, ':'));
    const auto minutes = text::parse_integer<unsigned>(text::consume_until(value, ':'));
    const auto seconds = text::parse_integer<unsigned>(value);
    if (!hours || !minutes || !seconds) return std::nullopt;
    return (*hours * 3600.0) + (*minutes * 60.0) + *seconds;
}

[[noreturn]] void throw_invalid_value(std::string_view option_name, std::string_view expected,
                                      std::string_view value) {
    constexpr std::size_t max_quoted_bytes = 60;
    throw Error(ErrorCode::usage, fmt::format("{} takes {}, not \"{}\"", option_name, expected,
                                              value.substr(0, max_quoted_bytes)));
}

}  // namespace

Amount parse_amount(std::string_view value) {
    const auto gpus = text::parse_decimal(value);
    const bool has_at_least_one_share = gpus && *gpus * shares_per_gpu >= 1;
    const auto amount = has_at_least_one_share ? to_amount(*gpus) : std::nullopt;
    // A count above max_gpus is valid here. The allocator rejects it as unsatisfiable.
    const bool was_rounded_up = amount && *gpus > 1 && *gpus <= max_gpus && *gpus != amount->gpu_count;
    if (!amount || was_rounded_up) {
        throw_invalid_value("-n", "a whole number of GPUs, or a fraction below 1 like 0.5", value);
    }
    return *amount;
}

std::chrono::milliseconds parse_duration(std::string_view value) {
    const std::initializer_list<UnitSuffix> units{{"", 1},     {"ms", 0.001}, {"s", 1},    {"m", 60},
                                                  {"min", 60}, {"h", 3600},   {"d", 86400}};
    const bool has_two_colons = std::ranges::count(value, ':') == 2;
    const auto seconds = has_two_colons ? parse_colon_duration(value) : parse_quantity(value, units);
    if (!seconds) throw_invalid_value("--wait", "a time like 90s, 10m, 2h or 1:30:00", value);
    const double milliseconds = std::min(*seconds * 1000, static_cast<double>(max_duration.count()));
    return std::chrono::milliseconds(static_cast<std::int64_t>(milliseconds));
}

std::uint64_t parse_memory_mib(std::string_view value) {
    constexpr double mib = 1 << 20;
    constexpr double max_memory_mib = 1e15;  // keeps the conversion to an integer defined
    const auto memory_mib = parse_quantity(value, {{"m", 1e6 / mib},
                                                   {"mb", 1e6 / mib},
                                                   {"mib", 1},
                                                   {"g", 1e9 / mib},
                                                   {"gb", 1e9 / mib},
                                                   {"gib", 1024},
                                                   {"t", 1e12 / mib},
                                                   {"tb", 1e12 / mib},
                                                   {"tib", mib}});
    if (!memory_mib) throw_invalid_value("--min-memory", "a size with its unit, like 40G or 16000MiB", value);
    return static_cast<std::uint64_t>(std::min(*memory_mib, max_memory_mib));
}

GpuList parse_devices(std::string_view value) {
    // Partitioned cards have indexes too, but do not count towards max_gpus.
    const auto devices = text::parse_ranges(value, 2 * max_gpus);
    if (!devices || devices->empty()) throw_invalid_value("--devices", "GPU numbers like 0,2 or 4-7", value);
    return *devices;
}

int parse_pid(std::string_view value) {
    const int pid = text::parse_integer<int>(value).value_or(0);
    if (pid <= 0) throw_invalid_value("--pid", "a process id", value);
    return pid;
}

std::string parse_label(std::string_view value) {
    constexpr std::size_t max_label_bytes = 64;
    const char first_character = value.empty() ? '\0' : text::to_lower(value.substr(0, 1)).front();
    if (first_character < 'a' || first_character > 'z' || value.size() > max_label_bytes) {
        throw Error(ErrorCode::usage,
                    fmt::format("--job takes a name of up to {} characters that begins with "
                                "a letter; a Grid Engine job does not need --job",
                                max_label_bytes));
    }
    return std::string(value);
}

std::string parse_text(std::string_view option_name, std::string_view value) {
    constexpr std::size_t max_text_bytes = 1000;
    if (value.empty() || value.size() > max_text_bytes) {
        throw Error(ErrorCode::usage,
                    fmt::format("{} takes a text of 1 to {} characters", option_name, max_text_bytes));
    }
    return std::string(value);
}

}  // namespace gpualloc::cli
