// Tests the parsers of sizes, durations and amounts on the command line.
#include "gpualloc/cli/option_values.hpp"

#include "catch.hpp"

namespace gpualloc::cli {

TEST_CASE("parse_memory_mib: G is decimal and GiB is binary") {
    CHECK(parse_memory_mib("24G") <= 23034);  // the MiB that a 24 GB card reports
    CHECK(parse_memory_mib("24 GiB") == 24576);
}

TEST_CASE("parse_duration: H:M:S and a decimal with a unit are converted") {
    CHECK(parse_duration("1:30:00") == std::chrono::minutes(90));
    CHECK(parse_duration("1.5m") == std::chrono::seconds(90));
}

TEST_CASE("parse_amount: a decimal yields whole GPUs or a fraction") {
    CHECK(parse_amount("2.0") == Amount{2});
    CHECK(parse_amount(".25") == Amount{1, shares_per_gpu / 4});
}

}  // namespace gpualloc::cli
