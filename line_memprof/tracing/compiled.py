"""What torch.compile did to the profiled functions."""

from __future__ import annotations

import sys
from types import CodeType


class CompiledCode:
    def __init__(self) -> None:
        self._rewritten = getattr(sys.modules.get("torch._dynamo.utils"), "orig_code_map", None)
        resumption = getattr(sys.modules.get("torch._dynamo.resume_execution"), "ContinueExecutionCache", None)
        self._resumed = getattr(resumption, "generated_code_metadata", {})
        self._originals = {id(self.original(code)) for code in list(getattr(self._rewritten, "values", {}).values())}

    def __bool__(self) -> bool:
        return bool(self._originals)

    def __contains__(self, code: CodeType) -> bool:
        return id(code) in self._originals

    def original(self, code: CodeType) -> CodeType:
        """The code that the user wrote, given that code, a rewrite of it, or its continuation after a graph break."""
        if self._rewritten is not None and code in self._rewritten:
            return self.original(self._rewritten[code])
        return self.original(self._resumed[code].code) if code in self._resumed else code
