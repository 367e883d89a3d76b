"""One file for each process that used CUDA."""

import os

import pytest
from support import line, memprof, python, units, write

RANK = """
    import os
    from blocks import *
    torch.distributed.init_process_group("gloo")
    shard = block(int(os.environ["RANK"]) + 1)  # A
    torch.distributed.destroy_process_group()
"""
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]


def profiles():
    return sorted(name for name in os.listdir() if name.endswith(".memprof"))


@pytest.mark.parametrize("outside", [False, True])
def test_torchrun(outside, folder):
    write("train.py", RANK)
    if outside:
        assert "Worst of 2: rank1" in memprof("-o", "train.py.memprof", *TORCHRUN, "train.py").stderr
    else:
        python(*TORCHRUN, "-m", "line_memprof", "train.py")
    assert profiles() == ["train.py.rank0.memprof", "train.py.rank1.memprof"]
    assert [units(name, "A") for name in profiles()] == [1, 2]


CHILDREN = """
    import sys
    from blocks import *
    from line_memprof import profile
    @profile
    def rank_main(rank):
        shard = block(rank + 1)  # A
    if __name__ == "__main__":
        torch.multiprocessing.start_processes(rank_main, nprocs=2, start_method=sys.argv[1])
"""


@pytest.mark.parametrize(
    ("method", "options"), [("spawn", []), ("fork", ["-i", "0.1"]), ("forkserver", ["-l"]), ("spawn", None)]
)
def test_children_of_a_parent_with_no_cuda(method, options, folder):
    write("job.py", CHILDREN)
    result = (
        python("job.py", method, env={"LINE_MEMPROF": "1"}) if options is None else memprof(*options, "job.py", method)
    )
    assert all(".pid" in name for name in profiles())
    assert sorted(units(name, "A") for name in profiles()) == [1, 2]
    assert "Saved 2 profiles" in result.stderr


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_loader_workers_write_nothing(context, folder):
    script = f"""
        from blocks import *
        if __name__ == "__main__":
            kept = []
            for epoch in range(2):  # the second epoch's workers start after CUDA has
                for _ in torch.utils.data.DataLoader(range(2), num_workers=1, multiprocessing_context={context!r}):
                    kept.append(block())  # A
    """
    memprof(write("job.py", script))
    assert profiles() == ["job.py.memprof"]
    assert (line("job.py.memprof", "A")["hits"], units("job.py.memprof", "A")) == (4, 4)


def test_a_ranks_child_does_not_take_its_file(folder):
    script = """
        import subprocess, sys
        from blocks import *
        kept = block(len(sys.argv))  # A
        if len(sys.argv) == 1:
            subprocess.run([sys.executable, __file__, "child"], check=True)
    """
    memprof(write("job.py", script), env={"RANK": "3"})
    child, rank = profiles()
    assert (rank, units(rank, "A"), units(child, "A")) == ("job.py.rank3.memprof", 1, 2)


def test_a_childs_own_sitecustomize_still_runs(folder):
    write("site/sitecustomize.py", "MARK = 'theirs'")
    child = "import sitecustomize, sys; print(sitecustomize.MARK, [p for p in sys.path if 'boot' in p])"
    write("job.py", f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])")
    assert memprof("job.py", env={"PYTHONPATH": str(folder / "site")}).stdout == "theirs []\n"


@pytest.mark.parametrize("work", ["pass", "import torch; torch.ones(1, device='cuda')"])
def test_a_save_imports_nothing(work, folder):
    """A child that was forked during such an import would hang at its own."""
    script = f"""
        import sys
        from line_memprof import profile
        {work}
        before = set(sys.modules)
        profile.dump_stats("early.memprof")
        print(sorted(set(sys.modules) - before))
    """
    assert memprof("--explain", write("job.py", script)).stdout == "[]\n"


def test_a_child_forked_during_a_save_has_the_programs_settings(folder):
    script = """
        import gc, os, sys, threading
        gc.set_threshold(777)
        sys.setswitchinterval(0.0625)
        is_saving, has_forked = threading.Event(), threading.Event()
        def wait_in_save(event, arguments):
            if event == "os.rename" and os.getpid() == parent:
                is_saving.set()
                has_forked.wait()
        parent = os.getpid()
        sys.addaudithook(wait_in_save)
        is_saving.wait()
        if os.fork() == 0:
            print(gc.get_threshold()[0], round(sys.getswitchinterval(), 4), flush=True)
            os._exit(0)
        has_forked.set()
        os.wait()
    """
    assert memprof("-i", "0.5", write("job.py", script)).stdout == "777 0.0625\n"
