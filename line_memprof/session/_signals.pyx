# cython: language_level=3, autotestdict=False
"""Delays a fatal signal until the profile is saved, unseen by Python's `signal` module.

It uses no file descriptor, since a program may close them all. Its threads and its sleep are the system's own, since
gevent replaces Python's.
"""
import os

cimport cython
from cpython.ref cimport Py_DECREF, Py_INCREF


cdef extern from "session/signals.h":
    int caught_signal
    int prepare_process(int relay, int patience)
    void swap_handler(int number, int intercept)
    void end_by(int number)
    void wait_until_caught() nogil
    void sleep_for(double seconds) nogil
    long long touched_at(const char* path) nogil
    int start_deaf_thread(void* (*run)(void*) noexcept nogil, void* argument)


def prepare(int relay, int patience):
    """An intercepted signal will run Python's handler for `relay`, and end the process `patience` seconds later."""
    return prepare_process(relay, patience) == 0


def intercept(int number):
    """Does nothing unless the signal has its default action."""
    swap_handler(number, 1)


def release(int number):
    swap_handler(number, 0)


def caught():
    return caught_signal


def end_if_caught():
    if caught_signal:
        end_by(caught_signal)


def wait():
    with nogil:
        wait_until_caught()


def sleep(double seconds):
    with nogil:
        sleep_for(seconds)


@cython.final
@cython.auto_pickle(False)
cdef class Touches:
    """Those of one file, from now on. It need not exist yet."""

    cdef bytes path
    cdef long long latest

    def __cinit__(self, path):
        self.path = os.fsencode(path)
        self.latest = touched_at(self.path)

    def wait(self, double seconds_between_looks):
        cdef const char* path = self.path
        cdef long long found = 0
        with nogil:
            while found == 0 or found == self.latest:
                sleep_for(seconds_between_looks)
                found = touched_at(path)
        self.latest = found


cdef void call_and_release(void* job) noexcept with gil:
    function = <object>job
    Py_DECREF(function)
    function()


cdef void* run_job(void* job) noexcept nogil:
    call_and_release(job)
    return NULL


def start_thread(function):
    """It takes none of the program's signals, and the process does not wait for it."""
    Py_INCREF(function)
    if start_deaf_thread(run_job, <void*>function) != 0:
        Py_DECREF(function)
