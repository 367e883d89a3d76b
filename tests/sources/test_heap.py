"""Looking at the heap must not disturb the program's other threads."""

import abc
import gc
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from line_memprof.sources.live.heap import Heap, cycles_above
from line_memprof.sources.live.storages import live_instances


class Loop(abc.ABC):  # noqa: B024  (like a tensor, it has a metaclass)
    def __init__(self):
        self.itself = self


@pytest.mark.fresh_process  # an audit hook cannot be removed
@pytest.mark.parametrize("looks_for_cycles", [False, True])
def test_a_thread_that_is_building_a_tuple_can_finish_it(looks_for_cycles):
    """Python resizes such a tuple, and raises SystemError if anything else refers to it."""
    loop, done = Loop(), threading.Event()
    sys.addaudithook(lambda event, arguments: None)  # with one, `id()` runs bytecode, and other threads get turns

    def build():
        while not done.is_set():
            tuple(time.sleep(0) for _ in range(2))

    with ThreadPoolExecutor() as pool:
        building = pool.submit(build)
        try:
            if looks_for_cycles:
                gc.disable()  # as the search for a leak's holder does
                assert cycles_above([id(loop)], Heap(0))[id(loop)][1] == "Loop"
            else:
                assert all(loop in live_instances(Loop) for _ in range(3))
        finally:
            gc.enable()
            done.set()
        building.result()
