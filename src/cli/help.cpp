// Generates the text of --help from the option table.
#include "gpualloc/cli/help.hpp"

#include <fmt/format.h>

#include <array>
#include <string_view>
#include <utility>

#include "gpualloc/base/strings.hpp"
#include "gpualloc/cli/option_table.hpp"

namespace gpualloc::cli {
namespace {

constexpr std::string_view gpualloc_help_introduction = R"(Usage: gpualloc [OPTION...]
       gpualloc [OPTION...] -- CMD...

Allocate GPUs on this host. Without arguments, gpualloc allocates one GPU to the
calling shell and prints its value for CUDA_VISIBLE_DEVICES. To release it, run
gpufree or exit the shell. With -- CMD, gpualloc runs CMD on the GPUs, which are
released when CMD exits. To view the GPUs without allocating, use --status.

Examples:
  export CUDA_VISIBLE_DEVICES=$(gpualloc -n 2)
  gpualloc -n 2 --wait -- python train.py
  ls *.in | xargs -P 8 -n 1 gpualloc -n 1 --wait -- ./solve
  gpualloc -n 2 -- mpirun -np 4 gpualloc --rank -- ./solve
  gpualloc --status
)";

constexpr std::string_view gpualloc_help_exit_codes = R"(
If an allocation fails, gpualloc prints -1, which hides all GPUs, or does not
run CMD. Exit codes:
  64  invalid command line          75  GPUs not free; retry or use --wait
  69  impossible on this node       77  permission denied
  74  corrupt or unwritable state   78  invalid data file

A grant is a set of GPUs allocated to one holder: a job, a shell or a command.
See man gpualloc for details.
)";

constexpr std::string_view gpufree_help_introduction = R"(Usage: gpufree [--job NAME | --pid PID] [OPTION...]

Release the GPUs that the calling shell or job script allocated with gpualloc.
GPUs are also released automatically when the process that holds them exits.

Examples:
  export CUDA_VISIBLE_DEVICES=$(gpualloc); ./train; gpufree
  gpufree --job sweep

Options:
)";

constexpr auto help_section_titles = std::to_array<std::pair<HelpSection, std::string_view>>({
    {HelpSection::allocation, "Allocation"},
    {HelpSection::administration, "Monitoring and administration"},
    {HelpSection::hooks, "Grid Engine hooks (installed by --setup)"},
    {HelpSection::general, "General"},
});

/// Examples: "-v, --verbose", "--job NAME", "--wait[=TIME]".
std::string format_option_synopsis(const OptionDefinition& option) {
    std::string synopsis = option.alias.empty() ? "" : fmt::format("{}, ", option.alias);
    synopsis += option.name;
    if (option.requires_value()) synopsis += fmt::format(" {}", option.value_name);
    if (option.is_value_optional) synopsis += fmt::format("[={}]", option.value_name);
    return synopsis;
}

/// Formats the synopsis in a left column, and word-wraps `description` in a right column.
std::string format_option_help(const OptionDefinition& option, std::string_view description) {
    constexpr std::size_t max_help_width = 80;
    constexpr std::size_t synopsis_width = 20;
    std::string output;
    std::string line = "  " + format_option_synopsis(option);
    if (line.size() < synopsis_width) line.resize(synopsis_width, ' ');
    for (const std::string_view word : text::split(description)) {
        if (line.size() + 1 + word.size() > max_help_width) {
            output += line + '\n';
            line.assign(synopsis_width, ' ');
        }
        line.append(" ").append(word);
    }
    return output + line + '\n';
}

}  // namespace

std::string format_gpualloc_help() {
    std::string output(gpualloc_help_introduction);
    for (const auto& [section, title] : help_section_titles) {
        output += fmt::format("\n{}:\n", title);
        for (const OptionDefinition& option : get_option_definitions()) {
            if (option.help_section != section || option.help.empty()) continue;
            output += format_option_help(option, option.help);
        }
    }
    return output.append(gpualloc_help_exit_codes);
}

std::string format_gpufree_help() {
    std::string output(gpufree_help_introduction);
    for (const OptionDefinition& option : get_option_definitions()) {
        if (!option.gpufree_help.empty()) output += format_option_help(option, option.gpufree_help);
    }
    return output;
}

}  // namespace gpualloc::cli
