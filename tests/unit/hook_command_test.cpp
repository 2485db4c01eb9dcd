// Tests the recognition of gpualloc in a prolog or epilog setting.
#include "gpualloc/scheduler/grid_engine/hooks/hook_command.hpp"

#include "catch.hpp"

namespace gpualloc::grid_engine {

TEST_CASE("is_our_hook: a command matches only if both its program and its option do") {
    CHECK(is_our_hook("root@/usr/local/bin/gpualloc --prolog", "prolog"));
    CHECK(is_our_hook("/opt/gpualloc --dir /x --prolog", "prolog"));
    CHECK(is_our_hook("root@/usr/local/bin/gpufree --epilog", "epilog"));
    CHECK_FALSE(is_our_hook("root@/site/chain /usr/local/bin/gpualloc --prolog", "prolog"));
    CHECK_FALSE(is_our_hook("root@/site/not-gpualloc --prolog", "prolog"));
    CHECK_FALSE(is_our_hook("/usr/local/bin/gpualloc --status", "prolog"));
    CHECK_FALSE(is_our_hook("", "prolog"));
}

}  // namespace gpualloc::grid_engine
