"""`explain` stops observing the small operators of a pass that repeats. What it reports has to stay the same."""

import contextlib
import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import U, as_dict, block, line

from line_memprof import LineProfiler

WIDTH, PASSES = 2048, 60


class Decoder(torch.nn.Module):
    """Its weights take 200 MB, so a token's tensors are too small to be listed. Its cache is not."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(WIDTH, WIDTH, False, "meta") for _ in range(12))
        self.to_empty(device="cuda")
        self.cache = None

    def forward(self, x, late=None):
        x = x * 2  # FIRST
        for layer in self.layers:
            x = layer(x).relu() + x  # LAYER
        self.cache = torch.cat([self.cache, x])  # CACHE
        return late(x) if late else x


def generate(model, prompt=32, passes=PASSES, late=None, late_pass=25):
    model.cache = torch.empty(0, WIDTH, device="cuda")
    with torch.no_grad():
        model(torch.zeros(prompt, WIDTH, device="cuda"))
        for number in range(passes):
            model(torch.zeros(1, WIDTH, device="cuda"), late if number == late_pass else None)


def profile_of(job, watched=contextlib.nullcontext):
    torch.ones(8, 8, device="cuda") @ torch.ones(8, 8, device="cuda")  # cuBLAS's workspace
    profiler = LineProfiler(Decoder, generate, job, small, large, explain=True)
    with watched(), profiler:
        job()
    return as_dict(profiler)


def small(x):
    return x * 3  # SMALL


def large(x):
    x.expand(512, WIDTH) * 3
    return x.expand(1024, WIDTH) * 3  # LARGE


def beside_another_observer():
    """Then nothing is hidden."""
    return torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])


@pytest.mark.parametrize("late_pass, is_observed", [(10, True), (25, False), (46, True)])
def test_a_small_tensor_is_described_only_while_learning_and_in_checks(late_pass, is_observed):
    def job():
        generate(Decoder(), late=small, late_pass=late_pass)

    found = line(profile_of(job), "SMALL")
    assert bool(found["tensors"]) == is_observed and found["memory"]["cuda:0"]["allocated"] == 4 * WIDTH


@pytest.mark.parametrize("second_prompt", [1, 2000])  # the peak is in a hidden pass, or just after such passes
def test_the_peak_the_tensors_and_the_findings_are_those_of_a_run_observed_whole(second_prompt):
    def job():
        model, unused = Decoder(), block(30)
        generate(model, prompt=100, passes=20)
        generate(model, prompt=second_prompt, passes=330 if second_prompt == 1 else 5)

    def results(profile):
        tensors = [line(profile, tag)["tensors"] for tag in ("FIRST", "LAYER", "CACHE")]
        shares = [(one["line"], one["tensors"]) for one in profile["devices"]["cuda:0"]["at_peak_shares"]]
        return tensors, shares, [(one["kind"], one["lineno"], one["bytes"]) for one in profile["findings"]]

    whole = results(profile_of(job, beside_another_observer))
    torch.cuda.empty_cache()
    assert results(profile_of(job)) == whole
    assert [size for kind, _, size in whole[2] if kind == "idle"] == [30 * U]


def test_weights_that_only_hidden_passes_read_are_not_idle():
    def job():
        generate(Decoder(), late=lambda x: block(20), late_pass=35)

    assert not [one for one in profile_of(job)["findings"] if one["kind"] == "idle"]


def test_a_large_block_ends_the_hiding():
    def job():
        generate(Decoder(), late=large)

    assert [one["shape"] for one in line(profile_of(job), "LARGE")["tensors"]] == [[1024, WIDTH]]


def test_another_threads_work_ends_the_hiding():
    def job():
        with ThreadPoolExecutor(1) as pool:
            generate(Decoder(), late=lambda x: pool.submit(lambda: small(x + 1)).result())

    assert [one["op"] for one in line(profile_of(job), "SMALL")["tensors"]] == ["aten::mul"]


def test_torchs_profiler_sees_every_operator_of_a_hidden_pass_and_after_an_error_in_one():
    seen = []

    def watch(x):
        with beside_another_observer() as theirs:
            small(x)
        seen.extend(event.name for event in theirs.events())

    def job():
        model = Decoder()
        with pytest.raises(ZeroDivisionError):
            generate(model, late=lambda x: 1 / 0)
        small(model.cache[:1])
        generate(model, late=watch, late_pass=3)

    assert line(profile_of(job), "SMALL")["tensors"] and "aten::mul" in seen


def test_the_drivers_memory_in_a_hidden_pass_is_on_the_models_call_and_then_on_its_own_line():
    driver, pointers = ctypes.CDLL("libcuda.so.1"), [ctypes.c_void_p(), ctypes.c_void_p()]

    def job():
        def take(pointer, size):
            driver.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(size * 2**20)), time.sleep(0.5)  # TAKES

        model = Decoder()
        generate(model, passes=32)
        with torch.no_grad():
            for late in (lambda x: take(pointers[0], 64), lambda x: take(pointers[1], 32)):
                model(torch.zeros(1, WIDTH, device="cuda"), late)  # CALLS

    profile = profile_of(job)
    for pointer in pointers:
        driver.cuMemFree_v2(pointer)
    outside = [line(profile, tag)["memory"]["cuda:0"]["outside"] / 2**20 for tag in ("TAKES", "CALLS")]
    assert outside == pytest.approx([32, 96], abs=4)
