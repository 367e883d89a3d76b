"""A remedy's words follow the options that are in force."""

import pytest
import torch
from proving import run
from support import python, write

from line_memprof import remedies

pytestmark = pytest.mark.usefixtures("folder")


def words_of(remedy, job):
    return " ".join(way.words for way in remedy.ways(remedies.Evidence(job.profile.document)))


@pytest.mark.parametrize("is_on", [False, True])
def test_cudnns_search_is_named_only_if_it_is_on(monkeypatch, is_on):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    job = run(f"        torch.backends.cudnn.benchmark = {is_on}")
    assert ("benchmark" in words_of(remedies.limit_cudnn, job)) == is_on
    (call,) = remedies.Evidence(job.profile.document).calls("backend_flag")
    assert (call.stack[0].lineno, call.options["cudnn.benchmark"]) == (9, is_on)


def test_peft_is_named_only_if_it_prepared_the_model():
    pytest.importorskip("peft")
    script = "        import peft\n        a = stack(1).half()\n"
    assert "peft" not in words_of(remedies.stay_narrow, run(script))
    assert "peft" in words_of(remedies.stay_narrow, run(script + "        peft.prepare_model_for_kbit_training(a)"))


def test_a_profiled_program_imports_none_of_our_dependencies():
    script = """
        import sys, line_memprof
        with line_memprof.LineProfiler() as profiler:
            pass
        profiler.print_stats(sys.stderr), profiler.dump_stats("saved.memprof")
        print(*set("filelock jinja2 libcst msgspec psutil pygments ruamel tomlkit".split()) & sys.modules.keys())
    """
    assert python(write("job.py", script)).stdout.split() == []
