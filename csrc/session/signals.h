// The native side of line_memprof/session/_signals.pyx.
#pragma once

#include <Python.h>
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static volatile sig_atomic_t caught_signal;
static int relay_signal, patience_seconds;
static pid_t prepared_process;
static sem_t was_caught;
static timer_t deadline;

// Gives the signal its default action, whatever handler has been put on it since it was caught.
static void end_by(int number) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  signal(number, SIG_DFL);
  pthread_sigmask(SIG_UNBLOCK, &only, NULL);
  raise(number);
}

static void on_signal(int number) {
  const int saved_errno = errno;
  struct sigaction current;
  sigaction(number, NULL, &current);
  // A library's handler may call the one that it replaced, which it would not do with the default action.
  if (current.sa_handler != on_signal) return;

  // Launchers and limits repeat their signals, but a second Ctrl-C means that someone will not wait.
  const int is_impatient = caught_signal && (number == SIGINT || number == SIGQUIT);
  if (is_impatient || getpid() != prepared_process) {
    end_by(number);
  } else if (!caught_signal) {
    const struct itimerspec patience = {{0, 0}, {patience_seconds, 0}};
    caught_signal = number;
    timer_settime(deadline, 0, &patience, NULL);  // the process ends even if the GIL is never released
    PyErr_SetInterruptEx(relay_signal);
    sem_post(&was_caught);
  }
  errno = saved_errno;
}

static void on_deadline(int number) {
  static const char message[] =
      "line_memprof: Out of time. The profile, if there is one, is the last that was saved.\n";
  if (caught_signal && write(STDERR_FILENO, message, sizeof message - 1) < 0) errno = 0;
  end_by(caught_signal ? caught_signal : number);
}

// Python has a handler for `relay` by now. It is only ever run through PyErr_SetInterruptEx, which leaves the real
// signal free for the deadline.
static int prepare_process(int relay, int patience) {
  struct sigevent event = {0};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = relay_signal = relay;
  patience_seconds = patience;
  prepared_process = getpid();
  caught_signal = 0;
  sem_init(&was_caught, 0, 0);
  signal(relay, on_deadline);
  return timer_create(CLOCK_MONOTONIC, &event, &deadline);
}

static void swap_handler(int number, int intercept) {
  struct sigaction action;
  sigaction(number, NULL, &action);
  if (action.sa_handler != (intercept ? SIG_DFL : on_signal)) return;
  action.sa_handler = intercept ? on_signal : SIG_DFL;
  action.sa_flags = SA_ONSTACK;
  sigaction(number, &action, NULL);
}

static void wait_until_caught(void) {
  while (sem_wait(&was_caught) != 0) continue;
}

static void sleep_for(double seconds) {
  struct timespec left = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
  while (nanosleep(&left, &left) != 0 && errno == EINTR) continue;
}

// In nanoseconds, or 0 if there is no such file.
static long long touched_at(const char* path) {
  struct stat status;
  return stat(path, &status) == 0 ? status.st_mtim.tv_sec * 1000000000LL + status.st_mtim.tv_nsec : 0;
}

static int start_deaf_thread(void* (*run)(void*), void* argument) {
  sigset_t all, before;
  pthread_t thread;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const int status = pthread_create(&thread, NULL, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (status == 0) pthread_detach(thread);
  return status;
}
