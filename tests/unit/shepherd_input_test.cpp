// Tests the parsers of a shepherd's `config` and `environment`, with lines that a submitter injected.
#include "gpualloc/scheduler/grid_engine/spool/shepherd_input.hpp"

#include <random>

#include "catch.hpp"

namespace gpualloc::grid_engine {

TEST_CASE("get_unique_value: a key with a second value, in any syntax of the shepherd, yields nullopt") {
    const std::string config = "prolog=ours\nprolog_timeout=5\njob_arg0=";
    CHECK(get_unique_value(config + "prolog=none\n", "prolog") == "ours");
    CHECK(get_unique_value(config + "\nprolog=ours\n", "prolog") == "ours");
    CHECK_FALSE(get_unique_value(config + "\nprolog=none\n", "prolog"));
    CHECK_FALSE(get_unique_value(config + "\n =prolog none\n", "prolog"));
    CHECK_FALSE(get_unique_value(config + std::string(99'990, 'x') + "prolog=none\n", "prolog"));
    CHECK_FALSE(get_unique_value(config, "epilog"));
}

TEST_CASE("environment: of a repeated variable, the last value is effective and the first is original") {
    const std::string environment = "AB=0\nA=1\nB=\nA=2=3\n";
    CHECK(get_effective_variable(environment, "A") == "2=3");
    CHECK(get_effective_variable(environment, "B") == std::string());
    CHECK_FALSE(get_effective_variable(environment, "C"));
    CHECK(get_original_variable(environment, "A") == "1");
}

TEST_CASE("environment: the tail of an overlong line is an effective variable but not an original one") {
    const std::string environment = "L=" + std::string(9'997, 'x') + "A=forged\n";
    CHECK(get_effective_variable(environment, "A") == "forged");
    CHECK_FALSE(get_original_variable(environment, "A"));
}

TEST_CASE("format_environment_line: any value appended after any text is read back unchanged") {
    std::mt19937 rng(1);
    const auto make_random_text = [&] {
        std::string random_text(rng() % 12, ' ');
        for (char& character : random_text) character = "An=\\\n "[rng() % 6];
        return random_text;
    };
    for (int iteration = 0; iteration < 2000; ++iteration) {
        const std::string value = make_random_text();
        const std::string preceding_lines = std::string(9'990, 'x') + make_random_text() + "\n";
        REQUIRE(get_effective_variable(preceding_lines + format_environment_line("A", value), "A") == value);
    }
}

TEST_CASE("format_environment_line: a value that exceeds the shepherd's buffer is rejected") {
    const std::string longest_value(9'996, 'x');
    CHECK(get_effective_variable(format_environment_line("A", longest_value), "A") == longest_value);
    const Error error = capture_error([&] { format_environment_line("A", longest_value + "x"); });
    CHECK(error.get_code() == ErrorCode::unsatisfiable);
}

TEST_CASE("limits_allow_hooks: a terminal, a low limit or a very large environment yields false") {
    CHECK(limits_allow_hooks("h_vmem=INFINITY\ns_stack=infinity\nh_fsize=1G\npty=2\n", 400'000));
    CHECK(limits_allow_hooks("h_vmem=64M\ns_data=1.5g\nh_stack=1048576\ns_fsize=1024K\n", 60'000));
    for (const char* config : {"h_vmem=63M", "s_vmem=12m", "h_data=1K", "s_stack=512K", "h_fsize=1",
                               "h_vmem=", "h_vmem=0x10", "h_vmem=INFINITY\nh_vmem=1", "pty=1"}) {
        INFO(config);
        CHECK_FALSE(limits_allow_hooks(config, 100));
    }
    CHECK_FALSE(limits_allow_hooks("", 600'000));
    CHECK_FALSE(limits_allow_hooks("h_stack=1M\n", 100'000));
}

TEST_CASE("get_header_value: finds add_grp_id in the header of each version, and nowhere else") {
    const std::string prefix =
        GENERATE("", "sge_root=/r\nsge_cell=c\n", "sge_root=/r\nsge_cell=c\nusage_collection=1\n");
    CHECK(get_header_value(prefix + "add_grp_id=7\nadd_grp_id=8\n", "add_grp_id") == "7");
    CHECK_FALSE(get_header_value(prefix + "fs_stdin_path=\nadd_grp_id=8\n", "add_grp_id"));
}

}  // namespace gpualloc::grid_engine
