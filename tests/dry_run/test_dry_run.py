"""The dry run's cards, libraries and ranks, and its peaks beside a real GPU's."""

import ctypes
import json

import pytest
from support import ROOT, as_dict, memprof, python, refusal, units, write

from line_memprof import dry_run
from line_memprof.dry_run import cards, launch

in_dry_run = pytest.mark.skipif(not dry_run.is_active(), reason="tests the pretend GPU of this process")


@pytest.mark.parametrize("name", cards.CARDS)
def test_cards_are_named_in_any_case(name):
    assert cards.named(name.lower()) is cards.named(name.upper()) is cards.CARDS[name]


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (["--dry-run", "--gpu", "A100"], "A100-40GB, A100-80GB"),
        (["--gpu", "T4"], "need --dry-run"),
        (["--dry-run", "--gpu-memory", "24"], "such as 24GiB"),
        (["--dry-run", "--gpu-count", "65"], "at most 64"),
    ],
)
def test_impossible_cards_are_refused(folder, options, remedy):
    assert remedy in refusal(*options, "-c", "pass")


def test_a_small_card_runs_out_at_the_right_line(folder):
    script = """
        from blocks import *
        print(torch.cuda.get_device_name(), torch.cuda.get_device_capability(), torch.cuda.device_count())
        print(torch.cuda.mem_get_info()[1], "/dev/nvidia" in open("/proc/self/maps").read())
        fits = block(10)  # A
        too_much = block(40)  # B
    """
    options = "--dry-run", "--gpu", "t4", "--gpu-memory", "200MB", "--gpu-count", 3
    result = memprof(*options, write("job.py", script), status=1)
    assert result.stdout.splitlines() == ["Tesla T4 (7, 5) 3", "200000000 False"]
    assert "OutOfMemoryError" in result.stderr and 'job.py", line 5' in result.stderr and "DRY RUN" in result.stderr
    assert (units("job.py.memprof", "A"), units("job.py.memprof", "B")) == (10, 0)


def test_ranks_exchange_small_values_and_train(folder):
    script = """
        import sys, torch, torch.distributed as dist
        from torch.distributed.fsdp import fully_shard
        dist.init_process_group("nccl")
        rank = dist.get_rank()
        torch.cuda.set_device(rank)
        chosen, everyone = [{"from": rank}], [None, None]
        dist.broadcast_object_list(chosen, src=1)
        dist.all_gather_object(everyone, "x" * (rank + 1))
        assert (chosen, everyone) == ([{"from": 1}], ["x", "xx"])
        total, share = torch.tensor([rank + 1.0, 10.0], device="cuda"), torch.empty(1, device="cuda")
        dist.reduce_scatter_tensor(share, total)
        dist.all_reduce(total, dist.ReduceOp.AVG, group=dist.new_group([0, 1]))
        assert (total.tolist(), share.item()) == ([1.5, 10], [3, 20][rank])
        for wrap in torch.nn.parallel.DistributedDataParallel, fully_shard:
            model = wrap(torch.nn.Linear(2048, 1024, bias=False, device="cuda"))
            optimizer = torch.optim.Adam(model.parameters())
            for _ in range(2):
                model(torch.ones(8, 2048, device="cuda")).sum().backward()
                optimizer.step()
        shard = torch.empty_like(model.weight.to_local())  # A
        dist.barrier()
        dist.destroy_process_group()
    """
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node", 2, "--rdzv-backend", "c10d"
    local = "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"
    memprof("--dry-run", "--gpu-count", 2, "-o", "job.memprof", *torchrun, *local, write("job.py", script))
    for rank in range(2):
        assert units(f"job.rank{rank}.memprof", "A", device=f"cuda:{rank}") == 1
        assert as_dict(f"job.rank{rank}.memprof")["warnings"] == []


def test_a_rank_does_not_wait_for_one_that_has_ended(folder):
    script = """
        import ctypes, os
        nccl, comm = ctypes.CDLL(None), ctypes.c_void_p()
        class Id(ctypes.Structure):
            _fields_ = [("text", ctypes.c_char * 128)]
        name, data = Id(), ctypes.c_int()
        nccl.ncclGetUniqueId(ctypes.byref(name))
        child = os.fork()
        assert nccl.ncclCommInitRank(ctypes.byref(comm), 2, name, int(child == 0)) == 0
        if child:
            os.wait()
            assert nccl.ncclRecv(ctypes.byref(data), ctypes.c_size_t(1), 2, 1, comm) != 0
    """
    result = python(write("job.py", script), env=launch.environment(count=2), timeout=60)
    assert "rank 1, which has ended" in result.stderr


@in_dry_run
def test_data_parallel_sums_its_replicas_gradients():
    import torch

    layer = torch.nn.Linear(4, 1, device="cuda")
    torch.nn.DataParallel(layer)(torch.ones(6, 4, device="cuda")).sum().backward()
    assert layer.weight.grad.tolist() == [[6] * 4]


@in_dry_run
@pytest.mark.parametrize("backend", ["MATH", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_each_attention_back_end_runs_and_only_math_holds_the_scores(backend):
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    query = torch.randn(1, 8, 4096, 64, device="cuda", dtype=torch.half, requires_grad=True)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with sdpa_kernel(getattr(SDPBackend, backend)):
        torch.nn.functional.scaled_dot_product_attention(query, query, query).sum().backward()
    assert (torch.cuda.max_memory_allocated() - before > 8 * 4096 * 4096 * 2) == (backend == "MATH")


@in_dry_run
def test_operators_of_other_libraries_give_small_results():
    import torch

    matrix = torch.eye(4) + torch.rand(4, 4) / 8
    for operator in torch.linalg.inv, torch.linalg.svdvals, torch.fft.rfft, torch.special.i0:  # the last through NVRTC
        torch.testing.assert_close(operator(matrix.cuda()).cpu(), operator(matrix))
    assert torch.linalg.qr(torch.randn(900, 600, device="cuda")).R.shape == (600, 600)


@in_dry_run
@pytest.mark.parametrize("options", [{}, {"bidirectional": True, "proj_size": 5}, {"bias": False}])
def test_recurrent_weights_survive_flattening(options):
    import torch

    network = torch.nn.LSTM(6, 8, num_layers=2, **options)
    weights = [weight.detach().clone() for weight in network.parameters()]
    network.cuda()(torch.ones(3, 2, 6, device="cuda"))[0].sum().backward()
    assert all(torch.equal(old, new.cpu()) for old, new in zip(weights, network.parameters(), strict=True))


@in_dry_run
@pytest.mark.parametrize("bits", [4, 8])
def test_bitsandbytes_layers_shrink_and_run(bits):
    import torch

    nn = pytest.importorskip("bitsandbytes").nn
    before = torch.cuda.memory_allocated()
    if bits == 4:
        layer = nn.Linear4bit(4096, 4096, compute_dtype=torch.half, quant_type="nf4").cuda()
    else:
        layer = nn.Linear8bitLt(4096, 4096, has_fp16_weights=False, threshold=6.0).cuda()
    assert torch.cuda.memory_allocated() - before == pytest.approx(4096 * 4096 * bits / 8, rel=0.15)
    inputs = torch.randn(128, 4096, device="cuda", dtype=torch.half, requires_grad=True)
    layer(inputs).sum().backward()
    assert inputs.grad.shape == inputs.shape


@in_dry_run
def test_an_unsupported_call_is_named(capfd):
    import torch

    torch.cuda.init()
    assert ctypes.CDLL("libcuda.so.1").cuOccupancyMaxActiveClusters() != 0
    assert "cuOccupancyMaxActiveClusters is not supported" in capfd.readouterr().err


def test_triton_kernels_and_compiled_code_run(folder):
    script = """
        import os
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
        from blocks import *
        import triton, triton.language as tl
        @triton.jit
        def fill(target):
            tl.store(target + tl.program_id(0), 1.0)
        x = block()
        fill[(8,)](x)
        compiled = torch.compile(lambda x: (x.sin() + 1).cos())
        compiled(x)  # tuning takes memory of its own
        y = compiled(x)  # A
        assert torch.cuda.memory_snapshot()[0]["is_expandable"]
    """
    assert "supported" not in memprof("--dry-run", "-p", "job.py", write("job.py", script)).stderr
    assert units("job.py.memprof", "A", "peak") == 1  # fused, so there is no temporary


def test_a_70b_model_takes_little_host_memory(folder):
    pytest.importorskip("transformers")
    result = memprof("--dry-run", "--gpu", "H200", "-l", ROOT / "benchmarks/dry_run/llama_70b.py")
    assert json.loads(result.stdout)["host_bytes"] < 2e9
    assert as_dict("llama_70b.py.memprof")["devices"]["cuda:0"]["peak"] > 141e9


def test_peaks_match_those_of_a_real_h100():
    pytest.importorskip("transformers")
    table = python(ROOT / "benchmarks/dry_run/compare.py", "llama_training", "bart_beams", "vit_training").stdout
    assert "Outside the targets: none" in table
    assert "uncomputed" not in table and "workspace" not in table  # a warning would excuse any figure
