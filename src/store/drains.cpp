// Serializes and parses the drains file, which has one line "DRAIN index identity time reason" per GPU.
#include "gpualloc/store/drains.hpp"

#include <fmt/format.h>

#include <optional>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/escaping.hpp"
#include "gpualloc/base/strings.hpp"
#include "gpualloc/base/time_format.hpp"
#include "gpualloc/store/optional_token.hpp"

namespace gpualloc::store {
namespace {

std::optional<Drain> parse_drain_line(std::string_view line) {
    const std::string_view type = text::consume_token(line);
    const auto gpu_index = text::parse_integer<int>(text::consume_token(line));
    const auto gpu_id = decode_optional_token(text::consume_token(line));
    const auto start_time = text::parse_time(text::consume_token(line));
    const auto reason = text::percent_decode(text::trim(line));
    if (type != "DRAIN" || !gpu_index || !gpu_id || !start_time || !reason) return std::nullopt;
    return Drain{*gpu_index, *gpu_id, *start_time, *reason};
}

}  // namespace

std::string format_drains(const std::vector<Drain>& drains) {
    std::string output;
    for (const Drain& drain : drains) {
        if (!text::is_representable_time(drain.start_time)) {
            throw Error(ErrorCode::state,
                        fmt::format("cannot write the drain of GPU {}: time={}, expected 0 to {}",
                                    drain.gpu_index, drain.start_time, text::max_time));
        }
        output += fmt::format("DRAIN {} {} {} {}\n", drain.gpu_index, encode_optional_token(drain.gpu_id),
                              text::format_iso_time(drain.start_time), text::percent_encode(drain.reason));
    }
    return output;
}

std::vector<Drain> parse_drains(std::string_view contents, const std::string& path) {
    std::vector<Drain> drains;
    contents = text::strip_bom(contents);
    for (std::size_t line_number = 1; !contents.empty(); ++line_number) {
        const std::string_view line = text::trim(text::consume_line(contents));
        if (line.empty()) continue;
        auto drain = parse_drain_line(line);
        if (!drain) {
            throw Error(
                ErrorCode::state,
                fmt::format("{} is damaged at line {}; an admin can remove that line and drain the GPU again",
                            path, line_number));
        }
        drains.push_back(std::move(*drain));
    }
    return drains;
}

}  // namespace gpualloc::store
