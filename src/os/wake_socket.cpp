// Wake-up notifications between unrelated processes.
#include "gpualloc/os/wake_socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>

namespace gpualloc::os {
namespace {

/// An abstract address follows a NUL at the start of sun_path.
constexpr socklen_t abstract_address_offset = offsetof(sockaddr_un, sun_path) + 1;

FileDescriptor create_datagram_socket() {
    return FileDescriptor(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

}  // namespace

WakeSocket::WakeSocket() : socket_(create_datagram_socket()) {
    // Binding without a name makes the kernel choose an unused one, so no other user can claim it first.
    sockaddr_un address{.sun_family = AF_UNIX};
    socklen_t address_size = sizeof address;
    auto* generic_address = reinterpret_cast<sockaddr*>(&address);
    if (::bind(get_fd(), generic_address, sizeof address.sun_family) != 0 ||
        ::getsockname(get_fd(), generic_address, &address_size) != 0) {
        throw_errno("cannot create the wake-up socket");
    }
    address_.assign(&address.sun_path[1], address_size - abstract_address_offset);
}

void WakeSocket::discard_notifications() const {
    constexpr int max_notifications = 1024;  // a continuous sender must not keep this loop running
    for (int count = 0; count < max_notifications; ++count) {
        if (::recv(get_fd(), nullptr, 0, 0) < 0) return;
    }
}

void send_wake_notifications(const std::vector<std::string>& addresses) {
    for (const std::string& name : addresses) {
        sockaddr_un address{.sun_family = AF_UNIX};
        const auto name_size =
            static_cast<socklen_t>(name.copy(&address.sun_path[1], sizeof address.sun_path - 1));
        // One socket per recipient, because unread datagrams count against the sender's buffer.
        ::sendto(create_datagram_socket().get(), nullptr, 0, 0, reinterpret_cast<sockaddr*>(&address),
                 abstract_address_offset + name_size);
    }
}

}  // namespace gpualloc::os
