"""Weights without a download: what is fetched, what it costs the host, and what a later real run finds."""

import importlib.util
import inspect
import json
import os
import runpy
import signal
from pathlib import Path

import pytest
from support import ROOT, memprof, pretrained, wait_for_janitors

from line_memprof.dry_run import DOWNLOAD_VARIABLE, hollow

huggingface_hub = pytest.importorskip("huggingface_hub")
stand_in = runpy.run_path(ROOT / "benchmarks/dry_run/stand_in_hub.py")
Hub, Weights, llama, VALUE = (stand_in[name] for name in ("Hub", "Weights", "llama", "VALUE"))

WEIGHTS = Weights(
    {"a.bias": ("F32", [64]), "b.large": ("F32", [1024, 1024]), "c.packed": ("U8", [1 << 22]), "d": ("F32", [256, 256])}
)
WHOLE = WEIGHTS[0 : len(WEIGHTS)]
REPOSITORY = {"config.json": b"{}", "LICENSE.txt": b"free", "model.safetensors": WEIGHTS}
CHECK = f"""
import os
from huggingface_hub import hf_hub_download, snapshot_download
def check(path):
    data = open(path, "rb").read()
    assert len(data) == {len(WHOLE)} and not any(data[1000:-(1 << 18)])
    assert data.startswith({WHOLE[: len(WEIGHTS.head) + 256]!r}) and data.endswith({WHOLE[-4:]!r} * (1 << 16))
"""


@pytest.fixture(scope="module")
def served():
    repositories = dict.fromkeys(["test/plain", "test/gated", "test/xet", "test/rangeless"], REPOSITORY)
    repositories["test/huge"] = {"model.safetensors": Weights({"large": ("U8", [1 << 36])})}
    repositories["test/70b"] = llama(**stand_in["LLAMA_70B"])
    repositories["test/tiny"] = llama(**stand_in["LLAMA_TINY"])
    with Hub(repositories, {"test/gated": "secret"}, ["test/rangeless", "test/huge"], ["test/xet"]) as hub:
        yield hub


@pytest.fixture
def hub(served):
    served.sent.clear()
    return served


def sent(hub, repository):
    return sum(size for name, size in hub.sent if name == repository)


@pytest.fixture
def dry_run(folder, tmp_path_factory, hub):
    """Runs a script with a cache of its own, waits for the run's end, and checks that no weights outlived it."""
    scratch = tmp_path_factory.mktemp("scratch")

    def run(script, status=0, prelude="", **variables):
        Path("job.py").write_text(prelude + inspect.cleandoc(script))
        own = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(folder / "cache"), "HF_HOME": str(scratch / "home")}
        own |= {"TMPDIR": str(scratch), "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        own |= dict.fromkeys([DOWNLOAD_VARIABLE, "HF_TOKEN", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_XET"])
        result = memprof("--dry-run", "--gpu", "H200", "-lqo", os.devnull, "job.py", env=own | variables, status=status)
        wait_for_janitors(scratch)
        assert not any(map(hollow.is_hollow, scratch.rglob("*")))
        return result

    return run


@pytest.mark.parametrize("ending", ["exit", "killed"])
def test_ranks_share_hollow_files_and_a_real_run_finds_none(dry_run, hub, folder, ending):
    script = f"""
        child = os.fork()
        for _ in range(2):
            check(hf_hub_download("test/plain", "model.safetensors"))
            check(snapshot_download("test/plain") + "/model.safetensors")
            check(snapshot_download("test/plain", local_dir="whole") + "/model.safetensors")
            check(hf_hub_download("test/plain", "model.safetensors", local_dir="single"))
        check(hf_hub_download("test/plain", "model.safetensors", local_files_only=True))
        os.symlink(os.path.realpath(snapshot_download("test/plain") + "/model.safetensors"), f"link{{child}}")
        if child:
            assert os.waitpid(child, 0)[1] == 0
            if {ending == "killed"}:
                os.kill(os.getpid(), 9)
    """
    result = dry_run(script, -signal.SIGKILL * (ending == "killed"), CHECK)
    assert result.stderr.count("the weights of test/plain were not downloaded") == 1
    assert len(hub.sent) == 3 * 2 and sent(hub, "test/plain") < len(WHOLE) / 8  # three places, two requests each
    left = list(folder.rglob("*"))
    assert [path for path in left if path.suffix == ".safetensors" or not path.exists()] == []
    assert not os.path.exists("whole") and not os.path.exists("single")
    cached = {"local_files_only": True, "cache_dir": "cache"}
    assert Path(huggingface_hub.hf_hub_download("test/plain", "LICENSE.txt", **cached)).read_bytes() == b"free"
    for local_dir in "whole", "single", None:
        real = huggingface_hub.snapshot_download("test/plain", endpoint=hub.url, cache_dir="cache", local_dir=local_dir)
        assert Path(real, "model.safetensors").read_bytes() == WHOLE


def test_a_dropped_connection_is_tried_again(dry_run, hub):
    hub.drops = 2
    dry_run('check(hf_hub_download("test/plain", "model.safetensors"))', prelude=CHECK)
    assert hub.drops == 0


def test_a_cache_gets_downloads_and_nothing_else(dry_run, hub, folder):
    hub.repositories["test/updated"] = {"config.json": b"{}"}
    reference = folder / "cache/models--test--updated/refs/main"
    reference.parent.mkdir(parents=True)
    reference.write_text("1" * 40)
    script = f"""
        import os, torch.hub
        config = hf_hub_download("test/plain", "config.json")
        print("computed", file=open(config, "w"))
        print("computed", file=open(os.path.dirname(config) + "/LICENSE.txt", "w"))
        snapshot_download("test/plain", allow_patterns=["*.json", "*.txt"], max_workers=1)
        hf_hub_download("test/updated", "config.json")

        torch.hub.set_dir("torch")
        os.makedirs("torch/checkpoints")
        for name in "torch/checkpoints/kept", "elsewhere":
            torch.hub.download_url_to_file("{hub.url}/test/plain/resolve/main/LICENSE.txt", name)
            print("computed", file=open(name, "a"))
    """
    dry_run(script, prelude=CHECK)
    (snapshot,) = folder.glob("cache/models--test--plain/snapshots/*")
    assert {path.name: path.read_bytes() for path in snapshot.iterdir()} == {"config.json": b"{}"}
    assert reference.read_text() == "1" * 40
    assert Path("torch/checkpoints/kept").read_bytes() == b"free" and not os.path.exists("elsewhere")


def test_tokens_xet_real_files_and_servers_without_ranges(dry_run, hub):
    real = huggingface_hub.hf_hub_download("test/plain", "model.safetensors", endpoint=hub.url, cache_dir="cache")
    hub.sent.clear()
    script = """
        def failure(name):
            try:
                hf_hub_download(name, "model.safetensors")
            except Exception as error:
                return f"{type(error).__name__}: {error}"
        assert failure("test/gated").startswith("GatedRepoError")
        check(hf_hub_download("test/gated", "model.safetensors", token="secret"))
        check(hf_hub_download("test/xet", "model.safetensors"))
        print(failure("test/huge"))
        for options in {}, {"force_download": True}, {"local_dir": "copy"}:
            assert open(hf_hub_download("test/plain", "model.safetensors", **options), "rb").read().count(7) >= 1 << 22
        print(hf_hub_download("test/rangeless", "model.safetensors"))
    """
    result = dry_run(script, prelude=CHECK)
    refusal, downloaded = result.stdout.splitlines()
    assert "68.7 GB" in refusal and DOWNLOAD_VARIABLE in refusal and sent(hub, "test/huge") < 50e6
    assert "test/rangeless does not send parts of files" in result.stderr
    assert Path(downloaded).read_bytes() == Path(real).read_bytes() == WHOLE
    assert sent(hub, "test/plain") == 0 and "test/plain" not in result.stderr


@pytest.mark.parametrize("reason", ["asked", "moved"])
def test_weights_are_downloaded_when_asked_or_when_a_private_part_has_moved(dry_run, reason):
    script = f"""
        from line_memprof import patches
        from line_memprof.dry_run import downloads
        if {reason == "moved"}:
            downloads.NEEDED_ARGUMENTS[patches.HUB_TRANSFER].add("renamed")
        from huggingface_hub import hf_hub_download
        print(hf_hub_download("test/plain", "model.safetensors"))
    """
    result = dry_run(script, **{DOWNLOAD_VARIABLE: "1"} if reason == "asked" else {})
    assert Path(result.stdout.strip()).read_bytes() == WHOLE
    assert ("has changed _download_to_tmp_and_move" in result.stderr) == (reason == "moved")


@pytest.mark.parametrize(
    "content",
    [
        b"not safetensors" * 10,
        (2).to_bytes(8, "little") + b"[]",
        Weights({"small": ("F32", [4])})[0:1000],
        WHOLE[:-1],
    ],
    ids=["other format", "other header", "nothing large", "cut short"],
)
def test_a_file_that_cannot_be_hollowed_is_declined(tmp_path, content):
    assert not hollow.write(tmp_path / "file", len(content), lambda begin, end: content[begin:end])
    assert list(tmp_path.iterdir()) == []


def test_a_long_header_and_neighbouring_tensors_take_few_requests(tmp_path):
    remote, reads = Weights({"large": ("U8", [1 << 20])} | {f"small.{i}": ("F32", [8]) for i in range(3000)}), []
    assert hollow.write(tmp_path / "file", len(remote), lambda *span: reads.append(span) or remote[slice(*span)])
    assert (tmp_path / "file").read_bytes() == remote[0 : len(remote)].replace(b"\7" * (1 << 20), bytes(1 << 20))
    assert len(reads) == 3


def test_a_real_hubs_small_tensors_are_real(dry_run):
    safetensors = pytest.importorskip("safetensors.numpy")
    name = pretrained("timm/resnet18.a1_in1k")
    script = f"""
        import json, huggingface_hub, safetensors.numpy
        loaded = safetensors.numpy.load_file(huggingface_hub.hf_hub_download({name!r}, "model.safetensors"))
        print(json.dumps({{name: float(abs(one).sum()) for name, one in loaded.items()}}))
    """
    usual = {variable: os.environ.get(variable) for variable in ("HF_ENDPOINT", "HF_HUB_DISABLE_XET")}
    real = safetensors.load_file(huggingface_hub.hf_hub_download(name, "model.safetensors"))
    expected = {key: float(abs(one).sum()) * (one.size <= 65_536) for key, one in real.items()}
    assert json.loads(dry_run(script, **usual).stdout) == expected


def test_transformers_loads_a_70b_model_at_little_cost(dry_run, hub):
    for library in "transformers", "accelerate", "bitsandbytes":
        if not importlib.util.find_spec(library):
            pytest.skip(f"needs {library}")
    script = f"""
        import ctypes, os, re, torch
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        is_known = ctypes.CDLL(None).line_memprof_is_known
        is_known.restype, is_known.argtypes = ctypes.c_bool, (ctypes.c_void_p, ctypes.c_size_t)
        def known(tensor):
            tensor = tensor.cuda()
            return is_known(tensor.data_ptr(), tensor.nbytes)

        # Copies of these sizes and types are otherwise real.
        state = load_file(hf_hub_download("test/plain", "model.safetensors"))
        large, small = state["b.large"], state["d"]
        derived = [state["c.packed"], large[0], large[:100].half(), torch.stack([large, large]).to(torch.int8)]
        derived.append(large.pin_memory()[:100])
        assert not any(map(known, derived)) and not any(one.any() for one in derived)
        assert known(small) and torch.cat([small, small]).half().eq({VALUE}).all()
        assert derived[2].copy_(torch.ones(100, 1024)).float().eq(1).all() and known(derived[2])
        assert not torch.ones(1 << 17).zero_().any()
        del derived

        from transformers import AutoModelForCausalLM, BitsAndBytesConfig
        model = AutoModelForCausalLM.from_pretrained("test/70b", dtype=torch.float16)
        if not (child := os.fork()):  # as for a DataLoader's worker
            os._exit(0)
        os.waitpid(child, 0)
        assert model.cuda().model.norm.weight.eq({VALUE}).all()
        assert 141.1e9 < torch.cuda.memory_allocated() < 141.2e9

        model = AutoModelForCausalLM.from_pretrained("test/tiny", device_map="auto", dtype=torch.float32)
        assert known(model.model.norm.weight) and not known(model.model.layers[0].self_attn.q_proj.weight)
        config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
        model = AutoModelForCausalLM.from_pretrained("test/tiny", device_map="cuda", quantization_config=config)
        assert model.model.layers[0].mlp.up_proj.weight.nbytes == 512 * 1024 // 2
        assert model.generate(torch.ones(1, 4, dtype=torch.long, device="cuda"), max_new_tokens=2).shape == (1, 6)
        print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    """
    assert int(dry_run(script).stdout) * 1024 < 2e9
    assert sent(hub, "test/70b") < 10e6


def test_diffusers_loads_a_pipeline(dry_run, hub):
    if not importlib.util.find_spec("diffusers"):
        pytest.skip("needs diffusers")
    from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel

    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [128]}
    unet = UNet2DModel(sample_size=8, layers_per_block=1, **blocks)
    DDPMPipeline(unet, DDPMScheduler()).save_pretrained("saved")
    files = {str(path.relative_to("saved")): path.read_bytes() for path in Path("saved").rglob("*.json")}
    weights = Weights({name: ("F32", list(one.shape)) for name, one in unet.state_dict().items()})
    hub.repositories["test/ddpm"] = files | {"unet/diffusion_pytorch_model.safetensors": weights}
    script = f"""
        import torch
        from diffusers import DiffusionPipeline, UNet2DModel
        pipeline = DiffusionPipeline.from_pretrained("test/ddpm", torch_dtype=torch.float16).to("cuda")
        for unet in pipeline.unet, UNet2DModel.from_pretrained("test/ddpm", subfolder="unet", device_map="cuda"):
            assert unet.conv_in.weight.eq({VALUE}).all() and not unet.mid_block.resnets[0].conv1.weight.any()
            assert unet(torch.ones(1, 3, 8, 8, device="cuda", dtype=unet.dtype), 1).sample.shape == (1, 3, 8, 8)
    """
    assert "test/ddpm were not downloaded" in dry_run(script).stderr
    assert sent(hub, "test/ddpm") < len(weights) / 2
