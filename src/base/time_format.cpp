// Time points and durations as text.
#include "gpualloc/base/time_format.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <utility>

namespace gpualloc::text {
namespace {

constexpr std::time_t seconds_per_minute = 60;
constexpr std::time_t seconds_per_hour = 60 * seconds_per_minute;
constexpr std::time_t seconds_per_day = 24 * seconds_per_hour;

/// The numbers in a date and time, in the order of the input. Absent ones are 0.
struct TimeFields {
    std::array<std::time_t, 6> values{};
    std::size_t count = 0;
};

constexpr bool is_time_separator(char byte) {
    return byte == '-' || byte == ':' || byte == 'T' || byte == 'Z' || byte == '.' || byte == ' ' ||
           byte == '\t' || byte == ',' || byte == '_';
}

std::optional<TimeFields> split_time_fields(std::string_view input) {
    TimeFields fields;
    bool is_in_number = false;
    for (const char byte : input) {
        const bool is_digit = byte >= '0' && byte <= '9';
        if (is_digit) {
            if (!is_in_number && ++fields.count > fields.values.size()) return std::nullopt;
            std::time_t& value = fields.values[fields.count - 1];
            value = (value * 10) + (byte - '0');
            if (value > max_time) return std::nullopt;
        } else if (!is_time_separator(byte)) {
            return std::nullopt;
        }
        is_in_number = is_digit;
    }
    return fields;
}

}  // namespace

void append_iso_time(std::string& output, std::time_t time) {
    // This runs twice per history entry. fmt's width specifiers take four times as long, and gmtime_r
    // loads time zone data.
    const std::chrono::sys_seconds time_point{
        std::chrono::seconds(std::clamp<std::time_t>(time, 0, max_time))};
    const auto midnight = std::chrono::floor<std::chrono::days>(time_point);
    const std::chrono::year_month_day date{midnight};
    const std::chrono::hh_mm_ss time_of_day{time_point - midnight};
    const int year = static_cast<int>(date.year());
    char buffer[] = "YYYY-MM-DDThh:mm:ssZ";
    const auto set_two_digits = [&buffer](std::size_t offset, std::int64_t value) {
        buffer[offset] = static_cast<char>('0' + (value / 10));
        buffer[offset + 1] = static_cast<char>('0' + (value % 10));
    };
    set_two_digits(0, year / 100);
    set_two_digits(2, year % 100);
    set_two_digits(5, static_cast<unsigned>(date.month()));
    set_two_digits(8, static_cast<unsigned>(date.day()));
    set_two_digits(11, time_of_day.hours().count());
    set_two_digits(14, time_of_day.minutes().count());
    set_two_digits(17, time_of_day.seconds().count());
    output.append(buffer, sizeof buffer - 1);
}

std::string format_iso_time(std::time_t time) {
    std::string output;
    append_iso_time(output, time);
    return output;
}

std::optional<std::time_t> parse_time(std::string_view input) {
    const auto fields = split_time_fields(input);
    if (!fields) return std::nullopt;
    if (fields->count == 1) return fields->values[0];

    auto [year, month, day, hours, minutes, seconds] = fields->values;
    if (day > 31) std::swap(year, day);  // day first
    if (year < 1970 || year > 9999 || month > 12 || day > 31) return std::nullopt;
    if (hours > 23 || minutes > 59 || seconds > 59) return std::nullopt;
    const auto date =
        std::chrono::year(static_cast<int>(year)) / static_cast<int>(month) / static_cast<int>(day);
    if (!date.ok()) return std::nullopt;
    const std::time_t days_since_epoch = std::chrono::sys_days(date).time_since_epoch().count();
    return (days_since_epoch * seconds_per_day) + (hours * seconds_per_hour) +
           (minutes * seconds_per_minute) + seconds;
}

std::string format_duration(std::time_t seconds) {
    const std::time_t days = seconds / seconds_per_day;
    const std::time_t hours = seconds % seconds_per_day / seconds_per_hour;
    const std::time_t minutes = seconds % seconds_per_hour / seconds_per_minute;
    if (days >= 100) return fmt::format("{}d", days);
    if (days > 0) return fmt::format("{}d{:02}h", days, hours);
    if (hours > 0) return fmt::format("{}h{:02}m", hours, minutes);
    if (minutes > 0) return fmt::format("{}m", minutes);
    return fmt::format("{}s", std::max<std::time_t>(seconds, 0));
}

}  // namespace gpualloc::text
