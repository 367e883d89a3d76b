// A thread that runs one job whenever it is asked to. Nobody may rely on it: it can fail to start, and a fork loses it.
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <utility>

namespace lmp {

class HelperThread {
 public:
  explicit HelperThread(std::function<void()> job) : job_(std::move(job)) { sem_init(&requests_, 0, 0); }

  // It runs until the process ends, so this object has to last as long.
  void start() {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);  // signals are for the program's threads
    pthread_t thread;
    if (pthread_create(&thread, nullptr, serve, this) == 0) {
      pthread_setname_np(thread, "line_memprof");
      pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  // Waking a thread costs the caller about 20 microseconds. So for a while after each job the thread wakes by itself
  // now and then, and is woken only if requests come faster than that. One thread asks at a time.
  void ask() {
    const Clock::time_point now = Clock::now();
    const bool is_urgent = now - std::exchange(last_request_, now) < 2 * kNap;
    is_wanted_ = true;
    if (is_urgent || !is_napping_) sem_post(&requests_);
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kNap{1};
  static constexpr int kMostNaps = 50;

  static void* serve(void* argument) {
    auto& self = *static_cast<HelperThread*>(argument);
    for (int naps = kMostNaps;; ++naps) {
      self.is_napping_ = naps < kMostNaps;
      if (self.is_wanted_.exchange(false)) self.job_(), naps = 0;
      else if (self.is_napping_) self.nap();
      else sem_wait(&self.requests_), naps = kMostNaps;
    }
  }

  void nap() {
    timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    end.tv_nsec += std::chrono::nanoseconds(kNap).count();
    if (end.tv_nsec >= 1'000'000'000) ++end.tv_sec, end.tv_nsec -= 1'000'000'000;
    sem_timedwait(&requests_, &end);
  }

  std::function<void()> job_;
  sem_t requests_;
  std::atomic<bool> is_wanted_{false}, is_napping_{false};
  Clock::time_point last_request_{};
};

}  // namespace lmp
