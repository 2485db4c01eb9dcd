// Tests which files under --dir must pass the trust check. Each test passes as root and as an ordinary user.
#include "gpualloc/store/config_loader.hpp"

#include "catch.hpp"
#include "temporary_tree.hpp"

namespace gpualloc::store {
namespace {

TEST_CASE("load_config accepts a world-writable data file in a shared directory if it names no library") {
    TemporaryTree tree;
    const StateLocation location{tree.add_directory("gpus", 0777), "node1"};
    tree.add_file("gpus/default.data", 0666,
                  GENERATE("GPU=2", "GPU=2 NVML=none") + std::string(" TOPOLOGY=topo"));
    tree.add_file("gpus/topo", 0666, "matrix");
    const Config config = load_config(location);
    CHECK(config.gpu_count == 2);
    CHECK(load_topology_file(location, config) == "matrix");
}

TEST_CASE("load_config rejects a writable data file that names a library") {
    TemporaryTree tree;
    tree.add_file("default.data", GENERATE(0664, 0646), "NVML=libother.so");
    const Error error = capture_error([&] { load_config({tree.get_root(), "node1"}); });
    CHECK(error.get_code() == ErrorCode::config);
    CHECK(message_contains(error, "names a library"));
}

TEST_CASE("load_config accepts a library from a shared directory for an ordinary user but not for root") {
    TemporaryTree tree;
    const StateLocation location{tree.add_directory("gpus", 0777), "node1"};
    const std::string library = tree.add_file("lib.so", 0644);
    tree.add_file("gpus/default.data", 0644, "NVML=" + library);
    if (::getuid() == 0) {
        CHECK(message_contains(capture_error([&] { load_config(location); }),
                               location.directory + " is writable"));
    } else {
        CHECK(load_config(location).nvml_library == library);
    }
}

TEST_CASE("load_config rejects a writable library") {
    TemporaryTree tree;
    const std::string library = tree.add_file("lib.so", 0666);
    tree.add_file("default.data", 0644, "NVML=" + library);
    const StateLocation location{tree.get_root(), "node1", GENERATE(false, true)};
    CHECK(message_contains(capture_error([&] { load_config(location); }), library + " is writable"));
}

TEST_CASE("load_topology_file rejects a writable file if the data file must be trusted") {
    TemporaryTree tree;
    const bool is_hook = GENERATE(false, true);
    const std::string topology = tree.add_file("topo", 0666);
    tree.add_file("default.data", 0644, is_hook ? "TOPOLOGY=topo" : "TOPOLOGY=topo NVML=libother.so");
    const StateLocation location{tree.get_root(), "node1", is_hook};
    const Config config = load_config(location);
    CHECK(message_contains(capture_error([&] { load_topology_file(location, config); }),
                           topology + " is writable"));
}

TEST_CASE("load_config for a hook rejects a group-writable data file, also through a symbolic link") {
    TemporaryTree tree;
    const std::string data_file = tree.add_file("default.data", 0664, "GPU=2");
    if (GENERATE(false, true)) tree.add_symlink("node1.data", "default.data");
    const Error error = capture_error([&] { load_config({tree.get_root(), "node1", true}); });
    CHECK(error.get_code() == ErrorCode::permission_denied);
    CHECK(message_contains(error, data_file + " is writable by group"));
}

TEST_CASE("load_config and StateDirectory::open reject a hook's shared directory that has no data file") {
    TemporaryTree tree;
    const StateLocation location{tree.add_directory("gpus", GENERATE(0775, 01777)), "node1", true};
    CHECK(capture_error([&] { load_config(location); }).get_code() == ErrorCode::permission_denied);
    CHECK(capture_error([&] { StateDirectory::open(location); }).get_code() == ErrorCode::permission_denied);
}

}  // namespace
}  // namespace gpualloc::store
