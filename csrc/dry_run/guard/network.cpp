// libc's functions for sockets. A run's processes reach each other and their launcher, and download. They reach no one
// else.
#undef _FORTIFY_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <utility>

#include "../export.h"
#include "changes.h"
#include "confinement.h"
#include "download_tools.h"
#include "interpose.h"
#include "run.h"

namespace dry_run {
namespace {

constexpr int kDnsPort = 53;

// line_memprof/dry_run/network.py opens this thread's gate while it connects for a download.
enum class Gate { kClosed, kOpen, kUsed };
thread_local Gate gate = Gate::kClosed;
thread_local char last_name_looked_up[256];

struct Address {
  std::string host;  // in numbers, or "*" for all of this machine's. For a Unix socket, its path or "@name"
  int port = -1;     // none for a Unix socket

  bool is_file() const { return port < 0 && !host.starts_with('@'); }
  std::string text() const { return port < 0 ? host : host + ":" + std::to_string(port); }
};

// Its host is empty if it names no other program, as with the kernel's own sockets.
Address address_of(const sockaddr* given, socklen_t size) {
  if (!given || size <= sizeof given->sa_family) return {};
  char host[INET6_ADDRSTRLEN];
  if (given->sa_family == AF_UNIX) {
    std::string path(reinterpret_cast<const sockaddr_un*>(given)->sun_path, size - sizeof given->sa_family);
    if (path[0] == '\0') path[0] = '@';
    return {path.c_str()};
  }
  if (given->sa_family != AF_INET && given->sa_family != AF_INET6) return {};
  const auto* four = reinterpret_cast<const sockaddr_in*>(given);
  const in6_addr* six = &reinterpret_cast<const sockaddr_in6*>(given)->sin6_addr;
  if (given->sa_family == AF_INET) inet_ntop(AF_INET, &four->sin_addr, host, sizeof host);
  else if (IN6_IS_ADDR_V4MAPPED(six)) inet_ntop(AF_INET, six->s6_addr + 12, host, sizeof host);
  else inet_ntop(AF_INET6, six, host, sizeof host);
  const bool is_any = !std::strcmp(host, "0.0.0.0") || !std::strcmp(host, "::");
  return {is_any ? "*" : host, ntohs(four->sin_port)};
}

int type_of(int socket) {
  int type = 0;
  socklen_t size = sizeof type;
  getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &size);
  return type;
}

// The run keeps an empty file for each address at which one of its own sockets is bound.
std::string record_of(int socket, const Address& address) {
  const size_t key = std::hash<std::string>()(address.text());
  return run()->folder + "/sockets/" + std::to_string(type_of(socket)) + "-" + std::to_string(key);
}

bool make_record(const std::string& file) {
  const int descriptor = open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  return descriptor >= 0 && close(descriptor) == 0;
}

void note_bound(int socket) {
  Unguarded unguarded;
  sockaddr_storage own;
  socklen_t size = sizeof own;
  if (getsockname(socket, reinterpret_cast<sockaddr*>(&own), &size) != 0) return;
  const Address address = address_of(reinterpret_cast<sockaddr*>(&own), size);
  if (!address.host.empty()) make_record(record_of(socket, address));
}

// Whether a socket of ours could be bound there. With port 0 that asks whether the address is this machine's, and with
// its own port whether it is so and nobody listens there.
bool can_bind(int type, const sockaddr* given, socklen_t size, bool with_port) {
  sockaddr_storage address = {};
  std::memcpy(&address, given, size = std::min<socklen_t>(size, sizeof address));
  if (!with_port) reinterpret_cast<sockaddr_in*>(&address)->sin_port = 0;
  const int probe = socket(given->sa_family, type | SOCK_CLOEXEC, 0), yes = type == SOCK_STREAM;
  setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  const bool is_bound = bind(probe, reinterpret_cast<sockaddr*>(&address), size) == 0;
  close(probe);
  return is_bound;
}

bool is_runs_own(int socket, const Address& address) {
  return access(record_of(socket, address).c_str(), F_OK) == 0 || std::ranges::count(run()->launchers, address.text());
}

// Users and groups may be looked up through a server, by one of libc's own plug-ins.
bool is_name_service(const void* caller) {
  Dl_info library;
  return dladdr(caller, &library) && library.dli_fname && name_of(library.dli_fname).starts_with("libnss_");
}

bool may_reach(int socket, const Address& address, const sockaddr* given, socklen_t size, const void* caller) {
  if (run()->allows_network || address.host.empty() || address.port == kDnsPort) return true;
  if (is_runs_own(socket, address) || is_name_service(caller)) return true;
  if (address.port < 0) return is_within(address.host, run()->folder);
  if (address.host == "*" && is_runs_own(socket, {"127.0.0.1", address.port})) return true;
  if (is_runs_own(socket, {"*", address.port}) && can_bind(SOCK_DGRAM, given, size, false)) return true;
  if (gate != Gate::kClosed) return gate = Gate::kUsed, true;
  return is_download_tool();
}

void note_refusal(const std::string& address) {
  const std::string record = run()->folder + "/refused/" + std::to_string(std::hash<std::string>()(address));
  if (symlink(address.c_str(), record.c_str()) == 0)
    say("nothing was sent to " + address + ". Add --allow-network to let the program reach it.");
}

int refuse(int socket, const Address& address, const sockaddr* given, socklen_t size) {
  // A rank often tries a peer's port before the peer listens there. A real run would be refused too, so that is no
  // news.
  if (address.is_file() || !can_bind(type_of(socket), given, size, true)) {
    const bool has_name = address.port >= 0 && *last_name_looked_up && address.host != last_name_looked_up;
    note_refusal(address.text() + (has_name ? std::string(" (") + last_name_looked_up + ")" : ""));
  }
  return errno = ECONNREFUSED, -1;
}

// Calls `use` with the address of the socket that is stored there. That path may be too long for an address.
template <class Use>
auto at_socket_file(const std::string& stored, const Use& use) {
  const int file = open(parent_of(stored).c_str(), O_PATH | O_CLOEXEC);
  sockaddr_un address{AF_UNIX};
  (link_of(file) + "/" + name_of(stored)).copy(address.sun_path, sizeof address.sun_path - 1);
  const auto result = use(reinterpret_cast<const sockaddr*>(&address), socklen_t(sizeof address));
  const int error = errno;
  close(file);
  errno = error;
  return result;
}

// Calls `send` with the address to use, unless the program may not reach it.
template <class Send>
ssize_t if_allowed(int socket, const sockaddr* given, socklen_t size, const void* caller, const Send& send) {
  Address address = is_guarding() ? address_of(given, size) : Address{};
  if (address.host.empty()) return send(given, size);
  Unguarded unguarded;
  if (address.is_file()) {
    const Entry file = resolve(AT_FDCWD, address.host.c_str(), LastLink::kFollow);
    if (!file.exists()) return errno = file.error ? file.error : ENOENT, -1;
    address.host = file.stored;
  }
  if (!may_reach(socket, address, given, size, caller)) return refuse(socket, address, given, size);
  const ssize_t result = address.is_file() ? at_socket_file(address.host, send) : send(given, size);
  if (result >= 0 && type_of(socket) == SOCK_DGRAM) note_bound(socket);  // so that it can be answered
  return result;
}

// What a socket in a file is called, as the program sees it. The kernel knows only the name that we gave it.
std::string name_record_of(int socket) {
  struct stat status = {};
  fstat(socket, &status);
  return run()->folder + "/sockets/name-" + std::to_string(status.st_ino);
}

int bind_to_file(int socket, const std::string& path) {
  const int result = make_entry(AT_FDCWD, path.c_str(), [&](const char* name) {
    return at_socket_file(name, [&](const sockaddr* address, socklen_t size) { return bind(socket, address, size); });
  });
  if (result != 0) return errno = errno == EEXIST ? EADDRINUSE : errno, -1;
  Unguarded unguarded;
  make_record(record_of(socket, {resolve(AT_FDCWD, path.c_str(), LastLink::kKeep).stored}));
  return symlink(path.c_str(), name_record_of(socket).c_str());
}

}  // namespace

REPLACE(int, bind, (int socket, const sockaddr* given, socklen_t size)) {
  const Address address = is_guarding() ? address_of(given, size) : Address{};
  if (!address.host.empty() && address.is_file()) return bind_to_file(socket, address.host);
  const int result = LIBC(bind)(socket, given, size);
  if (result == 0 && is_guarding()) note_bound(socket);
  if (result != 0 && errno == EADDRINUSE && is_guarding()) note_in_trial("address-in-use");
  return result;
}

REPLACE(int, listen, (int socket, int backlog)) {
  const int result = LIBC(listen)(socket, backlog);
  if (result == 0 && is_guarding()) note_bound(socket);  // it gets a port here if it had none
  return result;
}

REPLACE(int, getsockname, (int socket, sockaddr* address, socklen_t* size)) {
  const socklen_t room = *size;
  if (LIBC(getsockname)(socket, address, size) != 0) return -1;
  if (!is_guarding() || room < sizeof(sockaddr_un) || address->sa_family != AF_UNIX) return 0;
  Unguarded unguarded;
  if (const std::string name = link_target(name_record_of(socket)); !name.empty()) {
    auto* file = reinterpret_cast<sockaddr_un*>(address);
    *file = {AF_UNIX};
    *size = sizeof file->sun_family + name.copy(file->sun_path, sizeof file->sun_path - 1) + 1;
  }
  return 0;
}

REPLACE(int, connect, (int socket, const sockaddr* given, socklen_t size)) {
  if (!is_guarding()) return LIBC(connect)(socket, given, size);
  const auto connect_to = [&](const sockaddr* address, socklen_t size) {
    return syscall(SYS_connect, socket, address, size, 0L, 0L, kAllowedByGuard);
  };
  const void* caller = __builtin_return_address(0);
  const Address address = address_of(given, size);
  if (address.port < 0 || type_of(socket) != SOCK_DGRAM ||
      (Unguarded{}, may_reach(socket, address, given, size, caller)))
    return if_allowed(socket, given, size, caller, connect_to);
  // This sends nothing, and is how programs learn their own address. So it succeeds, and sending will fail.
  return connect_to(given, size) == 0 ? shutdown(socket, SHUT_WR) : -1;
}

REPLACE(ssize_t, send, (int socket, const void* data, size_t bytes, int flags)) {
  const ssize_t result = LIBC(send)(socket, data, bytes, flags);
  if (result >= 0 || errno != EPIPE || !is_guarding() || type_of(socket) != SOCK_DGRAM) return result;
  Unguarded unguarded;  // `connect` has shut it
  sockaddr_storage storage = {};
  auto* peer = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  getpeername(socket, peer, &size);
  return refuse(socket, address_of(peer, size), peer, size);
}

REPLACE(ssize_t, sendto,
        (int socket, const void* data, size_t bytes, int flags, const sockaddr* given, socklen_t size)) {
  return if_allowed(socket, given, size, __builtin_return_address(0), [&](const sockaddr* address, socklen_t size) {
    return LIBC(sendto)(socket, data, bytes, flags, address, size);
  });
}

REPLACE(ssize_t, sendmsg, (int socket, const msghdr* given, int flags)) {
  msghdr message = *given;
  const auto send_to = [&](const sockaddr* address, socklen_t size) {
    message.msg_name = const_cast<sockaddr*>(address), message.msg_namelen = size;
    return LIBC(sendmsg)(socket, &message, flags);
  };
  return if_allowed(socket, static_cast<sockaddr*>(given->msg_name), given->msg_namelen, __builtin_return_address(0),
                    send_to);
}

REPLACE(int, sendmmsg, (int socket, mmsghdr* messages, unsigned count, int flags)) {
  if (!is_guarding() || count == 0) return LIBC(sendmmsg)(socket, messages, count, flags);
  const ssize_t sent = replace_sendmsg(socket, &messages->msg_hdr, flags);  // callers try again for the rest
  return sent < 0 ? -1 : (messages->msg_len = sent, 1);
}

// So that a refusal can give the server's name, and not only its number.
REPLACE(int, getaddrinfo, (const char* name, const char* service, const addrinfo* hints, addrinfo** found)) {
  std::snprintf(last_name_looked_up, sizeof last_name_looked_up, "%s", name ? name : "");
  return LIBC(getaddrinfo)(name, service, hints, found);
}

EXPORT void line_memprof_open_gate() { gate = Gate::kOpen; }

// Gives whether a connection went through it to a server outside the run.
EXPORT bool line_memprof_close_gate() { return std::exchange(gate, Gate::kClosed) == Gate::kUsed; }

EXPORT void line_memprof_note_refusal(const char* address) {
  Unguarded unguarded;
  note_refusal(address);
}

}  // namespace dry_run
