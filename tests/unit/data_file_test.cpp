// Tests the syntax, keys and error messages of the data file.
#include "gpualloc/store/data_file.hpp"

#include "catch.hpp"

namespace gpualloc::store {
namespace {

Config parse_test_data_file(const std::string& contents) {
    return parse_data_file(contents, "/etc/gpualloc/n.data");
}

TEST_CASE("parse_data_file ignores differences in case, spacing, quoting, comments and line endings") {
    const Config expected{
        .gpu_count = 2, .slot_count = 4, .excluded_gpus = {"0", "1"}, .hooks_enabled = true};
    const std::string contents = GENERATE(
        as<std::string>(), "CPU=4 GPU=2 EXCLUDE=0,1 HOOKS=yes", "cpu=4\ngpu=2\nExclude=0-1\nhooks=YES\n",
        "\xEF\xBB\xBF"
        "CPU=4\r\nGPU=2\r\n\r\nEXCLUDE=0,1\r\nHOOKS=true\r\n",
        "  CPU = 4\tGPU =2 EXCLUDE= 0, 1 HOOKS=on", "CPU=\"4\" GPU='2' EXCLUDE=\"0 1\" HOOKS='yes'",
        "# node\nCPU=4 # slots\nGPU=2// cards\nEXCLUDE=0,1#\nHOOKS=1", "CPU=4, GPU=2; EXCLUDE=0,1,HOOKS=yes",
        "# node\rCPU=4\rGPU=2\rEXCLUDE=0,1\rHOOKS=yes\r", "CPU=4 GPU=2 GPU=2 EXCLUDE=0,1 HOOKS=yes");
    INFO(contents);
    CHECK(parse_test_data_file(contents) == expected);
}

TEST_CASE("parse_data_file stores the value of each key") {
    const Config config = parse_test_data_file(
        "TOPOLOGY=\"my node.topo\" VENDOR=AMD NVML=/opt//lib.so RESOURCE=gpu,mig:1g.10gb "
        "DEFAULT=0.5/slot PER=Host RSMAP=yes FENCE=no EXCLUDE=0000:3B:00.0,GPU-12ab");
    CHECK(config == Config{.excluded_gpus = {"0000:3B:00.0", "GPU-12ab"},
                           .topology_path = "/etc/gpualloc/my node.topo",
                           .vendor = Vendor::amd,
                           .nvml_library = "/opt//lib.so",
                           .resources = {{"gpu", ""}, {"mig", "1g.10gb"}},
                           .has_explicit_resources = true,
                           .default_request = 0.5,
                           .default_type = ConsumableType::per_slot,
                           .counts_per_host = true,
                           .uses_rsmap = true,
                           .device_isolation = false});
    CHECK(parse_test_data_file("NVML=None").nvml_library.empty());
    CHECK(parse_test_data_file("\n# nothing\n") == Config{});
}

TEST_CASE("parse_data_file reports the line and the cause of an error") {
    const auto [contents, expected_message] = GENERATE(table<std::string, std::string>(
        {{"GPU=2\nEXLCUDE=1", ":2: there is no key \"EXLCUDE\"; the nearest is EXCLUDE"},
         {"GPU=two", ":1: GPU takes a number"},
         {"GPU=257", "0 to 256"},
         {"GPU=-1", "GPU takes"},
         {"CPU=0", "CPU takes"},
         {"GPU= CPU=4", "GPU takes"},
         {"GPU 4", "\"GPU\" is not KEY=value"},
         {"EXCLUDE=0 1", "\"1\" is not KEY=value"},
         {"GPU=2\n\nGPU=4", ":3: GPU has another value on line 1"},
         {"GPU=\"2", "quote"},
         {"EXCLUDE=first", "EXCLUDE takes"},
         {"NVML=lib/x.so", "absolute"},
         {"RESOURCE=gpu,gpu", "each once"},
         {"HOOKS=maybe", "yes or no"},
         {std::string("G\0P\0U\0", 6), "UTF-16"}}));
    const Error error = capture_error([input = contents] { parse_test_data_file(input); });
    CHECK(error.get_code() == ErrorCode::config);
    CHECK(message_contains(error, expected_message));
}

}  // namespace
}  // namespace gpualloc::store
