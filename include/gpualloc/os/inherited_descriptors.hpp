// Releases the descriptors that this process inherited from its caller.
#pragma once

namespace gpualloc::os {

/// Closes every descriptor that lacks FD_CLOEXEC, and redirects the standard streams to /dev/null. A process
/// that outlives its caller's command must not hold that command's pipes or locks.
void close_inherited_descriptors();

}  // namespace gpualloc::os
