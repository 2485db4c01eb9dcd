// os::ProcessTable, when processes are created and exit between its searches.
#include "gpualloc/os/process_table.hpp"

#include "catch.hpp"
#include "fake_process_source.hpp"

namespace gpualloc::testing {

TEST_CASE("ProcessTable finds the new child of a process that exited after an earlier search") {
    FakeProcessSource processes;
    const ProcessId parent = processes.spawn_login_shell();
    constexpr ProcessMarker marker = 42;
    processes.write_marker(parent.pid, marker);
    os::ProcessTable table(processes);
    REQUIRE(table.find_matching([](os::ProcessTable::Entry&) { return true; }).contains(parent.pid));

    const ProcessId child = processes.spawn(parent, "daemon");
    processes.terminate(parent);
    const auto matches = table.find_matching([&](os::ProcessTable::Entry& entry) {
        return entry.get_marker() ? entry.get_marker() == marker : !entry.get_process();
    });
    CHECK(matches.contains(child.pid));
    CHECK(!matches.contains(parent.pid));
}

}  // namespace gpualloc::testing
