"""What to do about a peak. Each other module here is one remedy, which both the summary and `advise` use.

A remedy is a function, `ways(evidence)`. It yields a `Way` for each form that it can take in this job, and nothing if
it does not apply. The summary prints the words of the first way that cures a finding. `advise` has every way propose
its edits, and proves them.

A profiled program imports these modules, so they reach libcst only through the `Editor` that `advise` hands them.
"""

from __future__ import annotations

import importlib
import pkgutil

from line_memprof.remedies._way import Evidence, Way

__all__ = ["ALL", "Evidence", "Way", "ways_in"]

ALL = [
    importlib.import_module(f"{__name__}.{module.name}")
    for module in pkgutil.iter_modules(__path__)
    if not module.name.startswith("_")
]


def ways_in(evidence: Evidence) -> list[Way]:
    return [way for remedy in ALL for way in remedy.ways(evidence)]
