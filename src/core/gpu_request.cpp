// An amount of GPUs, and a filter on which GPUs qualify.
#include "gpualloc/core/gpu_request.hpp"

#include <algorithm>
#include <span>

#include <fmt/format.h>

#include "gpualloc/base/strings.hpp"

namespace gpualloc {

namespace {

/// Removes `words` up to the end of the first run that spells `letters`. Returns false if there is none.
bool consume_matching_words(std::span<const std::string_view>& words, std::string_view letters) {
    for (; !words.empty(); words = words.subspan(1)) {
        std::string_view unmatched = letters;
        for (std::size_t index = 0; index < words.size() && unmatched.starts_with(words[index]); ++index) {
            unmatched.remove_prefix(words[index].size());
            if (!unmatched.empty()) continue;
            words = words.subspan(index + 1);
            return true;
        }
    }
    return false;
}

/// Returns true if `pattern` spells whole words of `model` in their order, ignoring case and separators:
/// "rtx4090" matches "GeForce RTX 4090" and "a100_80gb" matches "A100-SXM4-80GB", but "A10" does not.
bool matches_model_name(std::string_view model, std::string_view pattern) {
    constexpr std::string_view separators = " -_/";
    const std::string lower_model = text::to_lower(model);
    const std::vector<std::string_view> words = text::split(lower_model, separators);
    std::string letters = text::to_lower(pattern);

    std::span<const std::string_view> remaining_words = words;
    const auto parts = text::split(letters, separators);
    const auto consume_part = [&](std::string_view part) {
        return consume_matching_words(remaining_words, part);
    };
    if (!parts.empty() && std::ranges::all_of(parts, consume_part)) return true;

    // The pattern may also have a separator inside a word of the model: "80_gb".
    std::erase_if(letters, [&](char letter) { return separators.find(letter) != std::string_view::npos; });
    remaining_words = words;
    return consume_part(letters);
}

/// Rounds to the nearest multiple of 10^9 bytes.
std::uint64_t round_to_gigabytes(std::uint64_t size_mib) {
    // One MiB is 2^20 / 10^9 = 2048 / 1953125 gigabytes.
    return ((size_mib * 2048) + (1953125 / 2)) / 1953125;
}

/// True if `size_mib` is what a whole number of gigabytes is parsed to.
bool is_whole_gigabytes(std::uint64_t size_mib) {
    return size_mib == round_to_gigabytes(size_mib) * 1953125 / 2048;
}

/// A size in whole gigabytes is nominal: a K80 is sold as 12G, and reports 11.997G.
bool has_enough_memory(const Gpu& gpu, std::uint64_t min_memory_mib) {
    if (gpu.memory_mib >= min_memory_mib || gpu.has_unified_memory) return true;
    return is_whole_gigabytes(min_memory_mib) && gpu.memory_mib + (gpu.memory_mib / 200) >= min_memory_mib;
}

}  // namespace

std::optional<Amount> to_amount(double gpus) {
    if (!(gpus > 0)) return std::nullopt;  // also rejects NaN
    constexpr double overflow_limit = 1e6;
    // Round to the nearest share before rounding up, so that 10 slots of 0.1 are one GPU. llround would
    // make every call load libm.
    const auto half_shares = static_cast<std::int64_t>(std::min(gpus, overflow_limit) * shares_per_gpu * 2);
    const std::int64_t shares = (half_shares + 1) / 2;
    if (shares < shares_per_gpu) return Amount{1, std::max(static_cast<int>(shares), 1)};
    return Amount{static_cast<int>((shares + shares_per_gpu - 1) / shares_per_gpu), shares_per_gpu};
}

std::string format_shares(std::int64_t shares) {
    if (shares % shares_per_gpu == 0) return std::to_string(shares / shares_per_gpu);
    std::string decimal = fmt::format("{}.{:06}", shares / shares_per_gpu, shares % shares_per_gpu);
    decimal.erase(decimal.find_last_not_of('0') + 1);
    return decimal;
}

std::string format_memory_size(std::uint64_t size_mib) {
    if (size_mib % 1024 == 0) return fmt::format("{}GiB", size_mib / 1024);
    if (is_whole_gigabytes(size_mib)) return fmt::format("{}G", round_to_gigabytes(size_mib));
    return fmt::format("{}MiB", size_mib);
}

GpuList filter_gpus(const Node& node, const GpuList& candidates, const GpuFilter& filter) {
    const bool all_are_slices =
        std::ranges::all_of(candidates, [&](int index) { return node.gpus[index].is_slice(); });
    const std::string profile = text::to_lower(filter.model);
    GpuList matches;
    for (const int index : candidates) {
        const Gpu& gpu = node.gpus[index];
        const bool matches_index = std::ranges::binary_search(filter.devices, index);
        const bool matches_profile = !profile.empty() && gpu.mig_profile == profile;
        if (!filter.devices.empty() && !matches_index) continue;
        if (gpu.is_slice() && !matches_index && !matches_profile && !all_are_slices) continue;
        if (!filter.model.empty() && !matches_profile && !matches_model_name(gpu.model, filter.model))
            continue;
        if (has_enough_memory(gpu, filter.min_memory_mib)) matches.push_back(index);
    }
    return matches;
}

}  // namespace gpualloc
