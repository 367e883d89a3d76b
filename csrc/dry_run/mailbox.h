// Messages between the ranks of one machine. Sending never waits, so ranks may send in any order.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace dry_run {

class Mailbox {
 public:
  // Ranks that give the same name reach each other.
  Mailbox(std::string name, int rank, int size);
  static std::string new_name();

  // Waits for all ranks, and learns their process ids.
  bool meet();
  bool send(int peer, const std::string& message);
  // Empty, with the reason on stderr, if the peer has ended or stays silent.
  std::optional<std::string> receive(int peer);

  const std::string name;
  const int rank, size;

 private:
  struct Peer {
    pid_t process = 0;
    size_t sent = 0, received = 0;
  };

  std::string path(int from, int to, size_t number) const;

  std::vector<Peer> peers_;
};

}  // namespace dry_run
