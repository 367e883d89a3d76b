# cython: language_level=3
"""Delays a fatal signal until the profile is saved, unseen by Python's `signal` module."""

cdef extern from *:
    """
    #include <signal.h>
    #include <time.h>
    #include <unistd.h>

    static volatile sig_atomic_t caught_signal;
    static int relay_signal, wake_descriptor;
    static timer_t deadline;

    static void on_signal(int number) {
        const int saved_errno = errno;
        const struct itimerspec patience = {{0, 0}, {10, 0}};
        caught_signal = number;
        timer_settime(deadline, 0, &patience, NULL);  /* the process ends even if the GIL is never released */
        PyErr_SetInterruptEx(relay_signal);
        if (write(wake_descriptor, "", 1)) {}
        errno = saved_errno;
    }

    static int prepare_process(int relay, int descriptor) {
        struct sigevent event = {0};
        event.sigev_notify = SIGEV_SIGNAL;
        event.sigev_signo = SIGTERM;
        relay_signal = relay;
        wake_descriptor = descriptor;
        caught_signal = 0;
        return timer_create(CLOCK_MONOTONIC, &event, &deadline);
    }

    static void swap_handler(int number, int intercept) {
        struct sigaction action;
        sigaction(number, NULL, &action);
        if (action.sa_handler != (intercept ? SIG_DFL : on_signal)) return;
        action.sa_handler = intercept ? on_signal : SIG_DFL;
        action.sa_flags = SA_RESETHAND;  /* a second signal is not delayed */
        sigaction(number, &action, NULL);
    }
    """
    int caught_signal
    int prepare_process(int relay, int descriptor)
    void swap_handler(int number, int intercept)


def prepare(int relay, int descriptor):
    """An intercepted signal will run Python's handler for `relay`, and write a byte to `descriptor`."""
    return prepare_process(relay, descriptor) == 0


def intercept(int number):
    """Does nothing unless the signal has its default action."""
    swap_handler(number, 1)


def release(int number):
    swap_handler(number, 0)


def caught():
    return caught_signal
