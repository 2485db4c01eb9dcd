// CPU binding of this process.
#include "gpualloc/os/cpu_affinity.hpp"

#include <sched.h>

#include <array>
#include <climits>

#include "gpualloc/base/strings.hpp"

namespace gpualloc::os {

void narrow_cpu_affinity(const std::string& cpu_list) {
    using CpuMask = std::array<cpu_set_t, 8>;  // 8,192 CPUs, the kernel's maximum NR_CPUS
    constexpr std::size_t mask_bytes = sizeof(CpuMask);
    CpuMask allowed{};
    CpuMask intersection{};
    if (::sched_getaffinity(0, mask_bytes, allowed.data()) != 0) return;
    for (const int cpu : text::parse_ranges(cpu_list, CHAR_BIT * mask_bytes).value_or(std::vector<int>{})) {
        if (CPU_ISSET_S(cpu, mask_bytes, allowed.data())) CPU_SET_S(cpu, mask_bytes, intersection.data());
    }
    // The kernel rejects an empty mask. The error is ignored, because remote CPUs only cost performance.
    ::sched_setaffinity(0, mask_bytes, intersection.data());
}

}  // namespace gpualloc::os
