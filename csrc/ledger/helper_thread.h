// A thread that runs one job whenever it is asked to. Nobody may rely on it: it can fail to start, and a fork loses it.
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>

#include <functional>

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

  void ask() { sem_post(&requests_); }

 private:
  static void* serve(void* argument) {
    auto& self = *static_cast<HelperThread*>(argument);
    while (true)
      if (sem_wait(&self.requests_) == 0) self.job_();
  }

  std::function<void()> job_;
  sem_t requests_;
};

}  // namespace lmp
