// Wake-up notifications between unrelated processes.
#pragma once

#include <string>
#include <vector>

#include "gpualloc/os/file_descriptor.hpp"

namespace gpualloc::os {

/// An abstract Unix datagram socket: any user can send to it, and it disappears with its process.
/// Notifications have no payload, so a spurious one only causes one more check.
class WakeSocket {
public:
    WakeSocket();

    [[nodiscard]] const std::string& get_address() const { return address_; }
    [[nodiscard]] int get_fd() const { return socket_.get(); }
    void discard_notifications() const;

private:
    FileDescriptor socket_;
    std::string address_;
};

/// Sends a notification to each address. Never blocks, and ignores errors.
void send_wake_notifications(const std::vector<std::string>& addresses);

}  // namespace gpualloc::os
