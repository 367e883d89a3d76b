"""What engines ask of CUDA beside torch's own calls. With a real GPU, most of these check the real driver instead."""

import ctypes
from pathlib import Path

import pytest
import torch
from support import block, memprof, python, write

from line_memprof import dry_run

in_dry_run = pytest.mark.skipif(not dry_run.is_active(), reason="it is about the pretend GPU alone")


def loaded(name):
    paths = (line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    return ctypes.CDLL(next(path for path in paths if Path(path).name.startswith(name)))


def outside():
    free, capacity = torch.cuda.mem_get_info()
    return capacity - free - torch.cuda.memory_reserved()


def test_the_runtime_that_is_loaded_by_its_path_is_the_one_that_torch_uses():
    runtime, values, copy = loaded("libcudart"), torch.arange(4, device="cuda"), (ctypes.c_int64 * 4)()
    assert runtime.cudaMemcpy(copy, ctypes.c_void_p(values.data_ptr()), ctypes.c_size_t(32), 4) == 0
    assert list(copy) == [0, 1, 2, 3]
    assert not hasattr(runtime, "cudaNoSuchCall")


@in_dry_run
def test_nccl_that_is_loaded_by_its_path_takes_the_cards_memory():
    class UniqueId(ctypes.Structure):
        _fields_ = [("text", ctypes.c_byte * 128)]

    block()
    nccl, name, communicator, version = loaded("libnccl.so"), UniqueId(), ctypes.c_void_p(), ctypes.c_int()
    before = outside()
    assert nccl.ncclGetVersion(ctypes.byref(version)) == nccl.ncclGetUniqueId(ctypes.byref(name)) == 0
    assert nccl.ncclCommInitRank(ctypes.byref(communicator), 1, name, 0) == 0
    assert outside() - before > 2**28 and version.value > 20000
    assert nccl.ncclCommDestroy(communicator) == 0


@in_dry_run
def test_every_getter_of_nvml_answers_or_says_that_the_card_lacks_it():
    nvml = pytest.importorskip("pynvml")
    nvml.nvmlInit()
    first, second = map(nvml.nvmlDeviceGetHandleByIndex, range(2))
    assert nvml.nvmlDeviceGetArchitecture(first) == nvml.NVML_DEVICE_ARCH_HOPPER
    assert nvml.nvmlDeviceGetP2PStatus(first, second, nvml.NVML_P2P_CAPS_INDEX_NVLINK) == nvml.NVML_P2P_STATUS_OK
    getters = [getter for name, getter in vars(nvml).items() if name.startswith("nvmlDeviceGet")]
    for getter in getters:
        if getattr(getter, "__code__", None) and getter.__code__.co_varnames[: getter.__code__.co_argcount] == (
            "handle",
        ):
            try:
                getter(first)
            except nvml.NVMLError as error:
                assert error.value == nvml.NVML_ERROR_NOT_SUPPORTED, getter.__name__


@pytest.mark.two_devices
def test_pinned_memory_belongs_to_the_device_that_was_current():
    runtime, address, attributes = loaded("libcudart"), ctypes.c_void_p(), (ctypes.c_int * 32)()
    with torch.cuda.device(1):
        block()
        assert runtime.cudaHostAlloc(ctypes.byref(address), ctypes.c_size_t(64), 0) == 0
    assert runtime.cudaPointerGetAttributes(attributes, address) == runtime.cudaFreeHost(address) == 0
    assert attributes[1] == 1


def test_a_tensor_is_shared_with_another_process_and_counted_once(folder):
    script = """
        import torch, torch.multiprocessing as mp

        def change(inbox, outbox):
            shared = inbox.get()
            outbox.put((shared[:3].tolist(), torch.cuda.memory_reserved() < 2**28))
            shared[:3] += 10
            torch.cuda.synchronize()
            del shared
            outbox.put(None)

        if __name__ == "__main__":
            context = mp.get_context("spawn")
            inbox, outbox = context.Queue(), context.Queue()
            child = context.Process(target=change, args=(inbox, outbox))
            child.start()
            large = torch.zeros(2**28, device="cuda")
            large[:3] = torch.tensor([1.0, 2.0, 3.0])
            inbox.put(large)
            print(outbox.get(timeout=200), outbox.get(timeout=200), large[:3].tolist())
            child.join()
    """
    write("job.py", script)
    result = memprof("--dry-run", "--steps", "9", "job.py") if dry_run.is_active() else python("job.py")
    assert result.stdout == "([1.0, 2.0, 3.0], True) None [11.0, 12.0, 13.0]\n"


@in_dry_run
def test_captured_graphs_take_the_drivers_memory_which_later_ones_use_again():
    def capture():
        graphs = [torch.cuda.CUDAGraph() for _ in range(400)]
        for graph in graphs:
            graph.capture_begin()
            values.add_(1)
            graph.capture_end()

    values = torch.ones(4, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        before = outside()
        capture()
        taken = outside() - before
        capture()
    assert taken == outside() - before and 30e6 < taken < 50e6  # an H100 takes 44 MiB


@in_dry_run
def test_cuda_pythons_own_runtime_reaches_the_pretend_card(folder):
    pytest.importorskip("cuda.bindings")
    code = "from cuda.bindings import runtime as r; print(int(r.cudaSetDevice(0)[0]), r.cudaMemGetInfo()[2])"
    assert memprof("--dry-run", "--gpu-memory", "4GiB", "-c", code).stdout == f"0 {4 * 2**30}\n"
