// A message is a temporary file, which its reader removes.
#include "mailbox.h"

#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include "guard/run.h"

namespace dry_run {

using namespace std::chrono_literals;

constexpr auto kPatience = 10min;  // torch's own limit for NCCL

Mailbox::Mailbox(std::string name, int rank, int size) : name(std::move(name)), rank(rank), size(size), peers_(size) {}

std::string Mailbox::new_name() {
  std::random_device random;
  return std::to_string(random()) + std::to_string(random()) + std::to_string(random());
}

std::string Mailbox::path(int from, int to, size_t number) const {
  static const auto& folder =
      *new std::filesystem::path(run() ? std::filesystem::path(run()->folder) : std::filesystem::temp_directory_path());
  return folder / ("line_memprof-" + name + "-" + std::to_string(from) + "-" + std::to_string(to) + "-" +
                   std::to_string(number));
}

bool Mailbox::meet() {
  for (int peer = 0; peer < size; ++peer)
    if (!send(peer, std::to_string(getpid()))) return false;
  for (int peer = 0; peer < size; ++peer) {
    const auto message = receive(peer);
    if (!message) return false;
    peers_[peer].process = std::stoi(*message);
  }
  return true;
}

bool Mailbox::send(int peer, const std::string& message) {
  const std::string target = path(rank, peer, peers_[peer].sent++), partial = target + ".partial";
  std::ofstream file(partial, std::ios::binary);
  file << message;
  file.close();
  if (file && std::rename(partial.c_str(), target.c_str()) == 0) return true;
  std::fprintf(stderr, "line_memprof: the dry run's NCCL cannot write %s. Set TMPDIR to a folder with room.\n",
               target.c_str());
  return false;
}

std::optional<std::string> Mailbox::receive(int peer) {
  const std::string source = path(peer, rank, peers_[peer].received++);
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  for (auto pause = 50us;; pause = std::min(pause * 2, 5000us)) {
    const bool ended = peers_[peer].process && kill(peers_[peer].process, 0) != 0;
    if (std::ifstream file{source, std::ios::binary}) {
      unlink(source.c_str());
      return std::string(std::istreambuf_iterator<char>(file), {});
    }
    if (ended || std::chrono::steady_clock::now() > deadline) {
      std::fprintf(stderr, "line_memprof: rank %d waited in an NCCL call for rank %d, which %s.\n", rank, peer,
                   ended ? "has ended" : "did not make it in 10 minutes (a dry run's ranks must share one machine)");
      return std::nullopt;
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace dry_run
