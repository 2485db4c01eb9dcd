// Tests quoting for sh and csh.
#include "gpualloc/base/shell_quote.hpp"

#include <chrono>

#include "catch.hpp"
#include "gpualloc/os/subprocess.hpp"

namespace gpualloc::shell {
namespace {

TEST_CASE("quote escapes single quotes, and for csh also exclamation marks") {
    CHECK(quote("0,1") == "'0,1'");
    CHECK(quote("it's!") == "'it'\\''s!'");
    CHECK(quote("it's!", Dialect::csh) == "'it'\\''s\\!'");
}

TEST_CASE("quote_if_needed quotes only an empty value or one with special characters") {
    CHECK(quote_if_needed("root@/usr/bin/gpualloc") == "root@/usr/bin/gpualloc");
    CHECK(quote_if_needed("") == "''");
    CHECK(quote_if_needed("a b") == "'a b'");
}

TEST_CASE("unquote and sh both restore a quoted value with special characters") {
    const std::string value =
        GENERATE(as<std::string>(), "", "plain", "'", "''", "'\\''", "a b\n$(c) `d` \"e\" * ~ \\", "\xff;#!");
    CHECK(unquote(quote(value)) == value);
    CHECK(unquote(quote_if_needed(value)) == value);
    const std::string command = format_command({"printf", "[%s]", value});
    CHECK(os::run_program({"/bin/sh", "-c", command}, {}, std::chrono::seconds(60)).output ==
          "[" + value + "]");
}

}  // namespace
}  // namespace gpualloc::shell
