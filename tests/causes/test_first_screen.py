"""When the peak was and what it was made of, with no flags."""

import io

import pytest
import torch
from reported import MIB, limit_to, llama, mlp, nn, profiled, rows, sgd, tokens, train
from support import as_dict, memprof, write

from line_memprof import LineProfiler
from line_memprof.api.results import Profile
from line_memprof.reports import summary
from line_memprof.terminal import Terminal


def screen(profile):
    summary.write(Profile(profile), Terminal(text := io.StringIO()))
    return text.getvalue()


def named(profile):
    shares = profile["devices"]["cuda:0"]["at_peak_shares"]
    return {one["name"]: one["bytes"] / MIB for one in shares if one["name"]}


def test_each_phases_peak_is_torchs_own():
    peaks = {}

    def phase(name, work):
        torch.cuda.reset_peak_memory_stats()
        result = work()
        peaks[name] = max(peaks.get(name, 0), torch.cuda.max_memory_allocated())
        return result

    def job():
        model, batch = phase("setup", lambda: (mlp(), rows(8)))
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(2):
            phase("backward", phase("forward", lambda: model(batch).mean()).backward)
            phase("optimizer", optimizer.step)
        with torch.no_grad():
            phase("inference", lambda: model(batch).repeat(64, 1))

    device = profiled(job)["devices"]["cuda:0"]
    assert device["phases"] == peaks and (device["peak_phase"], device["peak_step"]) == ("inference", 2)
    names = [place["function"].rpartition(".")[2] for place in device["peak_stack"]]
    assert names[-3:] == ["job", "phase", "<lambda>"]


def test_the_stack_is_whole_where_a_librarys_decorator_is_on_it_twice():
    def job():
        llama().generate(tokens(8, 512), max_new_tokens=2, pad_token_id=0)

    names = [place["function"] for place in profiled(job)["devices"]["cuda:0"]["peak_stack"]]
    wanted = ["generate", "LlamaForCausalLM.forward", "LlamaModel.forward", "LlamaDecoderLayer.forward"]
    assert [one for name in names for one in wanted if name.endswith(one)] == wanted


def test_kinds_need_no_explaining():
    def job():
        model = llama()
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(2):
            model(tokens(4, 512), labels=tokens(4, 512), use_cache=False).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return sum(one.nbytes for one in model.parameters())

    weights = job()
    torch.cuda.empty_cache()
    plain = profiled(job)["devices"]["cuda:0"]["at_peak_kinds"]
    torch.cuda.empty_cache()
    assert plain == pytest.approx(profiled(job, explain=True)["devices"]["cuda:0"]["at_peak_kinds"], rel=0.02, abs=MIB)
    assert (plain["parameter"], plain["optimizer"]) == pytest.approx((weights, 2 * weights), rel=0.05)


def test_weights_that_are_older_than_the_profiler():
    model = mlp(8)
    with LineProfiler() as profiler, torch.no_grad():
        model(rows(1))
    assert named(as_dict(profiler))["weights"] == 32


@pytest.mark.parametrize("explain", [False, True])
@pytest.mark.parametrize("batch_mib", [1, 4])  # the second makes activations of the same size as the copies
def test_autocasts_copies_are_no_activations(explain, batch_mib):
    def job():
        with torch.autocast("cuda", torch.bfloat16):
            return mlp(8)(rows(batch_mib))

    assert named(profiled(job, explain=explain))["autocast_weights"] == 16


def test_a_workspace_is_told_from_a_tensor_of_its_size():
    def job():
        point = rows(32)
        return point @ rows(4)

    profile = profiled(job)
    kept = torch.cuda.memory_allocated()
    torch._C._cuda_clearCublasWorkspaces()
    assert named(profile)["cublas_workspaces"] * MIB == kept - torch.cuda.memory_allocated()


@pytest.mark.fresh_process(TORCH_CUBLAS_WORKSPACE_CACHE="0")
def test_a_workspace_is_named_however_briefly_torch_keeps_it():
    profile = profiled(lambda: rows(32) @ rows(4))
    assert named(profile)["cublas_workspaces"] * MIB == torch.cuda.max_memory_allocated() - 68 * MIB


def test_cudnns_workspace():
    def job():
        layer = nn.Conv2d(64, 64, 3, padding=1, device="cuda")
        with torch.no_grad():
            layer(rows(64).view(16, 64, 128, 128))

    profile = profiled(job, explain=True)
    # The input and the output are 64 MiB each.
    assert named(profile).get("cudnn_workspace", 0) == pytest.approx(
        (profile["devices"]["cuda:0"]["peak"] - profile["devices"]["cuda:0"]["start"]) / MIB - 128, abs=1
    )


def test_master_weights_are_named_and_are_no_upcast():
    def job():
        model = mlp(8).bfloat16()
        masters = [one.detach().float().requires_grad_() for one in model.parameters()]
        optimizer = torch.optim.SGD(masters)
        for _ in range(2):
            model(rows(1).bfloat16()).mean().backward()
            optimizer.step()

    profile = profiled(job, explain=True)
    assert named(profile)["master_weights"] == 32 and "upcast" not in [one["kind"] for one in profile["findings"]]


def test_the_summary_and_the_notebook_say_the_same():
    def job():
        model = llama(6)
        model(tokens(4, 512), use_cache=False).logits.mean().backward()

    profile = profiled(job, explain=True)
    page = Profile(profile)._repr_html_()
    assert screen(profile).count("from ") - screen(profile).count("from aten") <= 2
    for words in "in a backward pass", "stack: ", "headroom", "LlamaMLP.forward", "model.layers.* (6 x Llama":
        assert words in screen(profile) and words in page
    assert "6 x float32[4,512,1024] from aten::" in page and ", saved by MulBackward0" in screen(profile)


def test_a_failure_is_described_as_it_was_and_not_as_the_peak():
    def job():
        rows(400).sum()
        model = mlp()
        train(model, sgd(model))
        limit_to(64)
        with torch.no_grad():
            nn.Upsample(scale_factor=4096)(rows(1).view(1, 1, -1))

    profile = profiled(job)
    (error,) = profile["ooms"]
    assert (error["phase"], error["step"], error["kinds"]["parameter"]) == ("inference", 3, 16 * MIB)
    assert sum(error["kinds"].values()) == error["allocated"]
    assert "when: in inference or evaluation, after 3 optimizer steps" in screen(profile)
    assert "weights (4 blocks)" in screen(profile) and profile["devices"]["cuda:0"]["peak_phase"] == "setup"


RANKS = """
    import io, os, torch, torch.distributed as dist
    from torch import nn
    from torch.distributed import fsdp
    from line_memprof import LineProfiler

    def model():
        return nn.Sequential(*(nn.Linear(2048, 2048, bias=False, device="cuda") for _ in range(4)))

    def train(wrapped):
        optimizer = torch.optim.SGD(wrapped.parameters())
        for _ in range(3):
            wrapped(torch.ones(8, 2048, device="cuda")).mean().backward()
            optimizer.step()
            optimizer.zero_grad()

    def ddp(views):
        train(nn.parallel.DistributedDataParallel(model(), gradient_as_bucket_view=views))

    def sharded(wrap):
        wrapped = wrap(model())
        with LineProfiler(train) as profiler:
            train(wrapped)
        profiler.dump_stats(f"{wrap.__name__}{dist.get_rank()}.json")

    def work(rank):
        torch.cuda.set_device(rank)
        dist.init_process_group("nccl", store=dist.FileStore("store", 2), rank=rank, world_size=2)
        jobs = {"fsdp1": (sharded, fsdp.FullyShardedDataParallel), "fsdp2": (sharded, fsdp.fully_shard),
                "ddp": (ddp, False), "views": (ddp, True)}
        for name, job in jobs.items():
            profiler = LineProfiler(model, train, ddp, sharded)
            profiler.runcall(*job)
            profiler.dump_stats(f"{name}{rank}.json")
            import gc; gc.collect()
        if rank:
            stray = torch.load("weights.pt")
        dist.destroy_process_group()

    if __name__ == "__main__":
        torch.save(torch.ones(2**20, device="cuda"), "weights.pt")
        torch.multiprocessing.spawn(work, nprocs=2)
"""


@pytest.mark.two_devices
def test_ranks(folder):
    said = memprof(write("job.py", RANKS)).stderr
    assert "works on cuda:1, but allocates on cuda:0" in said and 'stray = torch.load("weights.pt")' in said

    (finding,) = [one for one in as_dict("ddp0.json")["findings"] if one["is_mistake"]]
    assert (finding["kind"], finding["bytes"]) == ("ddp_buckets", 64 * MIB)
    assert "DistributedDataParallel(" in finding["edit_source"]
    assert not any(one["is_mistake"] for one in as_dict("views0.json")["findings"])
    for name in "FullyShardedDataParallel0.json", "fully_shard0.json":
        assert named(as_dict(name))["fsdp_gathered_parameters"] >= 64
    assert "upcast" not in [one["kind"] for one in as_dict("fsdp10.json")["findings"]]
    assert named(as_dict("FullyShardedDataParallel0.json"))["fsdp_unsharded_gradients"] >= 64
