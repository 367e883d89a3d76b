"""Run by every Python that a profiled program starts, whatever its version and whatever it has installed."""

import os
import sys

here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if entry != here]

ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")  # the one that this file hides
except ImportError:
    sys.modules["sitecustomize"] = ours

try:
    from line_memprof.boot import start
except ImportError:
    pass  # another environment's Python
else:
    start()
