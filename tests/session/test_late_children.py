"""A child that an exit handler ends, as a serving engine's is, belongs to the job."""

import pytest
from support import memprof, write


@pytest.mark.parametrize("uses_cuda", [False, True])
def test_the_summary_covers_a_child_that_ends_after_the_last_line(folder, uses_cuda):
    write("engine.py", "from blocks import *\nkept = block(5)\nprint(flush=True)\ninput()\n")
    script = f"""
        import atexit, subprocess, sys
        from blocks import *
        engine = subprocess.Popen([sys.executable, "engine.py"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        engine.stdout.readline()
        atexit.register(engine.communicate, b"\\n")
        kept = {uses_cuda} and block()
    """
    summary = memprof(write("job.py", script), cold=True).stderr
    assert "peak 21.0 MB" in summary and "never used CUDA" not in summary
    assert len(list(folder.glob("*.memprof"))) == 1 + uses_cuda
