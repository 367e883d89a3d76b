import runpy
import sys
import textwrap

import pytest

from line_memprof.tracing.call_ends import end_of_running_call

# Each call of `note` is given a number, which stands just before the call's closing bracket.
PROGRAMS = [
    "note(1).method(2).method(3)",
    "note(note(1), note(2), number=3)",
    "note(1) if note(2) else note(3)",
    "table = {}; table[note(1)] = note(2)",
    "note(*[note(1)], **{'key': note(2)}, number=3)",
    "note('é→', note(1), 2)(3)",
    "[note(1) for _ in [note(2)] if note(3)]",
    "(lambda: note(note(1), 2))() and note(3)",
    """
    (note(1)
        .method(note(2),
                3)
        .method(number=4))
    """,
    """
    def work():
        turns = [1, 1]
        try:
            while note(1) and turns and note(2):
                turns.pop()
        finally:
            note(note(3), 4)
    work()
    """,
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_running_call_is_told_from_the_others_on_its_line(tmp_path, program):
    seen = []

    class Note:
        def __call__(self, *arguments, number=None, **_):
            seen.append((number or arguments[-1], end_of_running_call(sys._getframe(1))))
            return self

        method = __call__

    (path := tmp_path / "job.py").write_text(textwrap.dedent(program), encoding="utf-8")
    runpy.run_path(str(path), {"note": Note()})
    lines = path.read_bytes().splitlines()
    assert len(seen) > 1
    for number, (line, column) in seen:
        assert lines[line - 1][:column].endswith(f"{number})".encode())
