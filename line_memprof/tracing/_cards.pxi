# The devices' totals, from the allocator and from the driver

def totals_by_device():
    """Allocated and reserved bytes that are awake. Not from torch's functions, which a test may have replaced."""
    return [(totals.allocated, totals.reserved) for totals in recorder.totals_by_device()]


def note_earlier_processes():
    Driver.of_this_process().note_earlier_processes()


def devices_with_context():
    return Driver.of_this_process().devices_with_context()


def card_use(int device, int64_t reserved):
    """CardUse in csrc/ledger/driver.h, with None for what is unknown."""
    cdef Driver* driver = &Driver.of_this_process()
    cdef CardUse use
    with nogil:
        use = driver.use_of(device, reserved)
    return {name: value if value >= 0 else None for name, value in dict(use).items()}


def outside_doubts():
    """OutsideDoubt in csrc/ledger/outside.h"""
    return recorder.outside_doubts()


def watch_outside(bint is_wanted):
    """Only for benchmarks/outside_lines.py, which times a job both ways."""
    global watches_outside
    watches_outside = is_wanted
