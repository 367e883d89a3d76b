"""Makes the tests' processes start and end sooner. conftest.py puts this folder on their path.

A short program spends about half its time in the cycle collector, which walks torch's modules again and again as they
are imported, and once more at exit. So what exists at those times is frozen, which hides it from the collector.
"""

import atexit
import gc
import sys


def _freeze_during_imports(phase, _):
    if phase != "start":
        return
    cuda_has_started = getattr(sys.modules.get("torch.cuda"), "__dict__", {}).get("_initialized")
    if cuda_has_started:  # from now on a cycle may hold a tensor, and has to be collected as in any other program
        gc.callbacks.remove(_freeze_during_imports)
    elif "torch" in sys.modules:
        gc.freeze()


gc.callbacks.append(_freeze_during_imports)
atexit.register(gc.freeze)
