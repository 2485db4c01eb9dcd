// Parses the TOPOLOGY= file, which holds the output of `nvidia-smi topo -m`.
#include "gpualloc/gpu/topology_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <vector>

#include "gpualloc/base/error.hpp"
#include "gpualloc/base/strings.hpp"

namespace gpualloc::gpu {
namespace {

using TopologyCells = std::span<const std::string_view>;

constexpr int max_cpu_count = 8192;  // the kernel's largest NR_CPUS

/// Converts `line` to lower case, and replaces no-break spaces, NULs and ANSI escape sequences with spaces.
/// Pasted text often keeps the "[4m" of a sequence, but loses the escape byte or has "^[" or U+FFFD for it.
std::string normalize_topology_line(std::string_view line) {
    using namespace std::string_view_literals;
    constexpr auto npos = std::string::npos;
    std::string result = text::to_lower(line);
    const auto fill_with_spaces = [&](std::size_t offset, std::size_t length) {
        result.replace(offset, length, length, ' ');
    };
    for (const std::string_view artifact : {"\x1b"sv, "^["sv, "\xef\xbf\xbd"sv, "\xc2\xa0"sv, "\0"sv}) {
        for (auto offset = result.find(artifact); offset != npos; offset = result.find(artifact, offset)) {
            fill_with_spaces(offset, artifact.size());
        }
    }
    for (auto start = result.find('['); start != npos; start = result.find('[', start + 1)) {
        const auto end = result.find_first_not_of("0123456789;", start + 1);
        if (end != npos && (result[end] == 'm' || result[end] == 'k'))
            fill_with_spaces(start, end + 1 - start);
    }
    return result;
}

/// Returns 3 for "gpu3". "gpu03" is a host name.
std::optional<int> parse_gpu_label(std::string_view cell) {
    if (cell.starts_with("gpu0") && cell != "gpu0") return std::nullopt;
    return cell.starts_with("gpu") ? text::parse_integer<int>(cell.substr(3)) : std::nullopt;
}

/// Recognizes a prompt that begins with a host name like gpu1. No table has these characters.
bool is_shell_prompt(std::string_view line) {
    return line.find_first_of("$#%>~") != std::string_view::npos;
}

std::optional<Link> parse_link_cell(std::string_view cell) {
    if (cell == "sys" || cell == "soc") return Link{PciePath::sys};
    if (cell == "node") return Link{PciePath::node};
    if (cell == "phb") return Link{PciePath::phb};
    if (cell == "pxb") return Link{PciePath::pxb};
    if (cell == "pix") return Link{PciePath::pix};
    if (!cell.starts_with("nv")) return std::nullopt;
    const std::uint8_t lane_count = text::parse_integer<std::uint8_t>(cell.substr(2)).value_or(0);
    if (lane_count == 0) return std::nullopt;
    return Link{PciePath::unknown, lane_count};
}

/// Parses a header of column names, followed by one row per GPU. Text that is pasted from a terminal or a web
/// page has spaces instead of tabs, so a cell is identified by its order in the row and not by its offset.
class TopologyParser {
public:
    TopologyParser(const std::string& path, int card_count) : path_(path), links_(card_count) {}

    void parse_contents(std::string_view contents) {
        const char line_terminator = contents.find('\n') == std::string_view::npos ? '\r' : '\n';
        while (!contents.empty()) {
            ++line_number_;
            const std::string line = normalize_topology_line(text::consume_until(contents, line_terminator));
            const std::vector<std::string_view> cells = text::split(line);
            // A line that does not start with a GPU label is a shell prompt, a NIC's row or the legend.
            if (cells.empty() || !parse_gpu_label(cells[0]) || is_shell_prompt(line)) continue;
            const bool has_diagonal_cell = std::ranges::find(cells, "x") != cells.end();
            if (has_header_ || has_diagonal_cell) {
                parse_row(cells);
            } else {
                parse_header(cells);
            }
        }
        line_number_ = std::max(line_number_, 1);
        if (!has_header_) throw_error("the file ends with no header of the form 'GPU0 GPU1 ...'");
        if (std::ssize(localities_) < links_.get_card_count()) {
            throw_error(fmt::format("the file ends before the row of GPU{}", localities_.size()));
        }
    }

    void apply_to_node(Node& node) const {
        node.links = links_;
        for (int index = 0; index < std::ssize(node.gpus); ++index) {
            Gpu& gpu = node.gpus[index];
            const Locality& locality = localities_[gpu.is_slice() ? gpu.card_index : index];
            if (locality.numa_node >= 0) gpu.numa_node = locality.numa_node;
            // nvidia-smi truncates a long list of CPUs, so that from sysfs takes precedence.
            if (gpu.local_cpus.empty()) gpu.local_cpus = locality.local_cpus;
        }
    }

private:
    struct Locality {
        std::string local_cpus;
        int numa_node = -1;
    };

    [[noreturn]] void throw_error(const std::string& description) const {
        throw Error(ErrorCode::config,
                    fmt::format("{}:{}: {}; save the output of 'nvidia-smi topo -m' on this node there",
                                path_, line_number_, description));
    }

    [[noreturn]] void throw_unexpected_cell(std::string_view cell, const std::string& expected) const {
        constexpr std::size_t max_quoted_bytes = 40;
        throw_error(fmt::format("found '{}' in place of {}", cell.substr(0, max_quoted_bytes), expected));
    }

    void parse_header(TopologyCells cells) {
        has_header_ = true;
        int gpu_count = 0;
        for (const std::string_view cell : cells) {
            if (const auto gpu_index = parse_gpu_label(cell)) {
                if (*gpu_index != gpu_count) throw_unexpected_cell(cell, fmt::format("GPU{}", gpu_count));
                ++gpu_count;
            }
            // The optional last columns are "CPU Affinity", "NUMA Affinity" and "GPU NUMA ID", in that order.
            if (cell == "cpu") has_cpu_column_ = true;
            if (cell == "affinity" || cell == "id") ++locality_column_count_;
        }
        if (gpu_count != links_.get_card_count()) {
            throw_error(fmt::format("the header names {} GPUs, but the node has {}", gpu_count,
                                    links_.get_card_count()));
        }
    }

    void parse_row(TopologyCells cells) {
        const int row = static_cast<int>(localities_.size());
        const int card_count = links_.get_card_count();
        if (!has_header_) throw_error("this row has no header of the form 'GPU0 GPU1 ...' above it");
        if (row == card_count) throw_unexpected_cell(cells[0], "the end of the table");
        if (parse_gpu_label(cells[0]) != row)
            throw_unexpected_cell(cells[0], fmt::format("the row of GPU{}", row));
        cells = cells.subspan(1);

        for (int column = 0; column < card_count; ++column) {
            if (cells.empty()) throw_error(fmt::format("the row ends before the column of GPU{}", column));
            parse_matrix_cell(row, column, cells[0]);
            cells = cells.subspan(1);
        }
        // Any further links are those to NICs.
        while (!cells.empty() && parse_link_cell(cells[0])) cells = cells.subspan(1);
        localities_.push_back(parse_locality(cells));
    }

    void parse_matrix_cell(int row, int column, std::string_view cell) {
        if (row == column) {
            if (cell != "x") throw_unexpected_cell(cell, fmt::format("the X in the column of GPU{}", column));
            return;
        }
        const auto link = parse_link_cell(cell);
        if (!link) {
            throw_unexpected_cell(cell,
                                  fmt::format("the link to GPU{} (NV#, PIX, PXB, PHB, NODE or SYS)", column));
        }
        if (column < row && links_.get_link(row, column) != *link) {
            throw_error(
                fmt::format("the rows of GPU{} and GPU{} disagree on the link between them", column, row));
        }
        links_.set_link(row, column, *link);
    }

    [[nodiscard]] Locality parse_locality(TopologyCells cells) const {
        Locality locality;
        if (cells.empty() || locality_column_count_ == 0) return locality;
        // If a cell is missing and the first is a single integer, the CPU cell is empty and that is the NUMA
        // node.
        const bool is_cpu_cell_empty =
            std::ssize(cells) < locality_column_count_ && text::parse_integer<int>(cells[0]);
        if (has_cpu_column_ && !is_cpu_cell_empty) {
            // A truncated list can end anywhere: "0-5,12-1".
            std::string_view cpu_list = cells[0];
            if (const auto comma_offset = cpu_list.rfind(',');
                comma_offset != std::string_view::npos && !text::parse_ranges(cpu_list, max_cpu_count))
                cpu_list = cpu_list.substr(0, comma_offset);
            locality.local_cpus = text::format_ranges(parse_range_cell(cpu_list, "a list of CPUs"));
            cells = cells.subspan(1);
        }
        const bool has_numa_column = locality_column_count_ > (has_cpu_column_ ? 1 : 0);
        if (has_numa_column && !cells.empty()) {
            const std::vector<int> numa_nodes = parse_range_cell(cells[0], "a NUMA node");
            if (numa_nodes.size() == 1) locality.numa_node = numa_nodes[0];
        }
        return locality;
    }

    [[nodiscard]] std::vector<int> parse_range_cell(std::string_view cell,
                                                    const std::string& expected) const {
        if (cell == "n/a" || cell == "-1") return {};
        const auto numbers = text::parse_ranges(cell, max_cpu_count);
        if (!numbers) throw_unexpected_cell(cell, expected);
        return *numbers;
    }

    const std::string& path_;
    LinkMatrix links_;
    std::vector<Locality> localities_;  ///< one per parsed row
    int line_number_ = 0;
    bool has_header_ = false;
    bool has_cpu_column_ = false;
    int locality_column_count_ = 0;
};

}  // namespace

void apply_topology(std::string_view contents, const std::string& path, Node& node) {
    const auto card_count = std::ranges::count(node.gpus, false, &Gpu::is_slice);
    TopologyParser parser(path, static_cast<int>(card_count));
    parser.parse_contents(text::strip_bom(contents));
    parser.apply_to_node(node);
}

}  // namespace gpualloc::gpu
