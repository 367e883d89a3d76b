"""Every card runs the common operators, and holds what a real one does: contexts, libraries and other processes."""

import json

import pytest
import torch
from support import ROOT, as_dict, memprof, python, write

from line_memprof.dry_run import cards, launch

BENCHMARKS = ROOT / "benchmarks/dry_run"
MIB = 2**20


@pytest.fixture(scope="module")
def sweeps():
    """Each card's peaks. torch is imported once, and a child that has not started CUDA can still choose its card."""
    script = """if True:
        import json, os, torch._dynamo, operators
        from line_memprof.dry_run import CARD_VARIABLE, cards
        for name, card in cards.CARDS.items():
            if os.fork() == 0:
                os.environ[CARD_VARIABLE] = card.to_environment(1)
                assert torch.cuda.get_device_name() == card.name
                print(json.dumps([name, operators.sweep()]), flush=True)
                os._exit(0)
            os.wait()
    """
    output = python("-c", script, env=launch.environment(), cwd=BENCHMARKS).stdout
    return dict(map(json.loads, output.splitlines()))


def test_every_card_runs_every_operator_and_the_h100_as_a_real_one_does(sweeps):
    assert list(sweeps) == list(cards.CARDS)
    errors = {(card, name): peak for card in sweeps for name, peak in sweeps[card].items() if type(peak) is str}
    # The newest cuDNN has dropped the V100, and torch says so as it would on a real one.
    assert {key: error for key, error in errors.items() if "devices with SM < 7.5" not in error} == {}
    real = json.loads((BENCHMARKS / "real_operators.json").read_text())["peaks"]
    known = {name: peak for name, peak in real.items() if not name.startswith(("cudnn", "cufft", "cusolver"))}
    if torch.__version__ < "2.11":  # the release that was measured. Earlier ones have other kernels for these
        del known["rms_norm"], known["attention"]
    if torch.__version__ >= "2.15":  # and later ones for these
        del known["multinomial with replacement"]
    if torch.__version__ >= "2.16":
        del known["binary_cross_entropy"]
    assert {name: sweeps["H100"][name] for name in known} == pytest.approx(known, rel=0.02)


def test_memory_outside_the_allocator_is_that_of_a_real_h100(folder):
    steps = json.loads(memprof("--dry-run", BENCHMARKS / "outside.py").stdout)
    assert steps == pytest.approx(json.loads((BENCHMARKS / "real_outside.json").read_text()), abs=12)


def test_a_job_whose_library_does_not_fit_beside_it_fails(folder):
    script = """
        import torch
        x = torch.ones(8, 8, device="cuda")
        rest = torch.empty(torch.cuda.mem_get_info()[0] - 50 * 2**20, dtype=torch.uint8, device="cuda")
        x @ x
    """
    assert "no room for a cuBLAS handle" in memprof("--dry-run", write("job.py", script), status=1).stderr


def test_processes_share_a_card_and_each_pays_for_a_context(folder):
    script = """
        import os, sys, torch
        def child(work, visible="0,1"):
            if os.fork() == 0:
                os.environ["CUDA_VISIBLE_DEVICES"] = visible
                work()
                os._exit(0)
        def take(gigabytes):
            return torch.empty(gigabytes << 30, dtype=torch.uint8, device="cuda")
        def say_free():
            print(torch.cuda.mem_get_info()[0] >> 20, flush=True)
        def hold():
            kept = take(10)
            os.write(ready[1], b"!")
            os.read(done[0], 1)
        def ask_too_much():
            try:
                take(5)
            except torch.OutOfMemoryError as error:
                print(str(error).count("memory in use"), flush=True)
        ready, done = os.pipe(), os.pipe()
        child(hold, "1")
        os.read(ready[0], 1)
        for work, visible in (say_free, "1,0"), (say_free, "0"), (ask_too_much, "1"):
            child(work, visible)
            os.wait()
        os.write(done[1], b"!")
        os.wait()
        child(say_free, "1")
        os.wait()
    """
    result = memprof("--dry-run", "--gpu", "T4", "--gpu-count", 2, write("job.py", script))
    alone = (cards.CARDS["T4"].capacity - cards.CARDS["T4"].context_bytes) // MIB
    assert list(map(int, result.stdout.split())) == [alone - 105 - 10240, alone, 2, alone]


def test_nvml_and_the_driver_answer(folder):
    pytest.importorskip("pynvml")
    script = """
        import ctypes, os, pynvml, torch
        kept = torch.empty(1 << 30, dtype=torch.uint8, device="cuda:1")
        torch.cuda.set_device(1)
        free, total = torch.cuda.mem_get_info()
        pynvml.nvmlInit()
        idle, busy = map(pynvml.nvmlDeviceGetHandleByIndex, range(2))
        for version in None, pynvml.nvmlMemory_v2:
            memory = pynvml.nvmlDeviceGetMemoryInfo(busy, version)
            assert (memory.free, memory.used, memory.total) == (free, total - free, total)
        assert pynvml.nvmlDeviceGetMemoryInfo(idle).used == 0 and pynvml.nvmlDeviceGetName(busy) == "NVIDIA L4"
        assert pynvml.nvmlDeviceGetUUID(busy) == f"GPU-{torch.cuda.get_device_properties(1).uuid}"
        (user,) = pynvml.nvmlDeviceGetComputeRunningProcesses(busy)
        assert (user.pid, user.usedGpuMemory) == (os.getpid(), total - free)
        assert torch.cuda.utilization() == 0 and torch.cuda.device_memory_used() == total - free
        assert min(torch.cuda.temperature(), torch.cuda.power_draw(), torch.cuda.clock_rate()) > 0
        answers = ctypes.c_size_t(), ctypes.c_size_t()
        assert ctypes.CDLL("libcuda.so.1").cuMemGetInfo_v2(*map(ctypes.byref, answers)) == 0
        assert [one.value for one in answers] == [free, total]
    """
    memprof("--dry-run", "--gpu", "L4", "--gpu-count", 2, write("job.py", script))


def test_a_lora_fine_tune_of_an_8b_llama_ends_in_its_report_on_an_l4(folder):
    pytest.importorskip("peft")
    result = memprof("--dry-run", "--gpu", "L4", BENCHMARKS / "llama_8b_lora.py", 4, status=1)
    (error,) = as_dict("llama_8b_lora.py.memprof")["ooms"]
    assert error["fatal"] and error["allocated"] > 22e9 and "Out of memory: asked for" in result.stderr
