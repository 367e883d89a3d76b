"""Real writers and trainers in a dry run: their checkpoints stay as they were, and a later run resumes rightly."""

import os
import signal
from pathlib import Path

import pytest
import torch
from support import memprof, pretrained, python, tree, write


def test_checkpoints_survive_each_way_of_saving(folder):
    pytest.importorskip("safetensors")
    script = """
        import gzip, os, pathlib, pickle, shutil, subprocess, sys, tempfile, numpy, torch
        from safetensors.torch import load_file, save_file
        state = {"w": torch.arange(4.0, device="cuda")}
        def check(loaded):
            assert loaded["w"].tolist() == [0, 1, 2, 3]

        torch.save(state, "model.pt")
        torch.save(state, "unnamed")
        torch.save(state, "old_format", _use_new_zipfile_serialization=False)
        for name in "opened.pt", "nameless", "other_unnamed":
            with open(name, "wb") as file:
                torch.save(state, file)
        with pathlib.Path("appended.pt").open("r+b") as file:
            file.truncate()
            torch.save(state, file)
        torch.save(state, "atomic.tmp")
        os.replace("atomic.tmp", "atomic.pt")
        os.remove("copied.pt")
        shutil.copy2("model.pt", "copied.pt")
        os.mkdir("staging")
        torch.save(state, "staging/model.pt")
        os.rename("best", "best.old")
        os.rename("staging", "best")
        shutil.rmtree("best.old")
        shutil.rmtree("fresh")
        os.makedirs("fresh")
        torch.save(state, "fresh/model.pt")
        child = "import torch; torch.save({'w': torch.arange(4.0, device='cuda')}, 'child.pt')"
        subprocess.run([sys.executable, "-c", child], env={**os.environ, "PYTHONPATH": "."}, check=True)
        for name in ["unnamed", "old_format", "other_unnamed", *sys.argv[1:]]:
            check(torch.load(name, weights_only=name != "old_format"))
        with tempfile.NamedTemporaryFile() as file:
            torch.save(state, file.name)
            check(torch.load(file))
        for name in "out/model.safetensors", "out/new.safetensors", "bare":
            save_file(state, name)
            check(load_file(name))
        with open("pickled", "wb") as file:
            pickle.dump(state, file)
        numpy.savetxt("weights.txt", state["w"].cpu().numpy())
        with gzip.open("model_results.gz", "wb") as file:
            torch.save(state, file)
        numpy.savez("arrays", w=state["w"].cpu().numpy())
        check(numpy.load("arrays.npz"))
        if hasattr(torch.jit, "save"):  # gone in 2.16
            torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), "traced.pt")
            assert torch.jit.load("traced.pt")(-torch.ones(1)) == 0
        torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(1),)), "exported.pt2")
    """
    loaded = ["model.pt", "opened.pt", "nameless", "appended.pt", "atomic.pt", "copied.pt", "child.pt"]
    loaded += ["best/model.pt", "fresh/model.pt"]
    for name in [*loaded, "out/model.safetensors", "traced.pt", "exported.pt2", "weights.txt", "model_results.gz"]:
        Path(name).parent.mkdir(exist_ok=True)
        torch.save(name, name)
    write("job.py", script)
    before = tree(folder)
    memprof("--dry-run", "job.py", *loaded)
    assert tree(folder) == before


def test_a_signal_leaves_nothing_behind(folder):
    script = """
        import os, signal, time
        os.mkdir("out")
        open("out/model.pt", "w").close()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(20)
    """
    memprof("--dry-run", write("job.py", script), status=-signal.SIGTERM)
    assert list(tree(folder)) == ["job.py"]


# Each trains on the CPU or the GPU, as its first argument says, up to the step that its second gives.
# It prints the step that it resumed from, and whether the weights that it found were zeros.
TRAINERS = {
    "transformers": """
        from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments
        class Report(TrainerCallback):
            def on_train_begin(self, arguments, state, control, model, **_):
                report(state.global_step, model.lm_head.weight)
        config = LlamaConfig(vocab_size=2048, hidden_size=64, intermediate_size=64, num_hidden_layers=1)
        arguments = TrainingArguments(
            "out", max_steps=steps, save_steps=1, save_total_limit=1, use_cpu=device == "cpu", disable_tqdm=True
        )
        data = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 64
        trainer = Trainer(LlamaForCausalLM(config), arguments, train_dataset=data, callbacks=[Report()])
        trainer.train(resume_from_checkpoint=bool(os.listdir("out")) or None)
        trainer.save_model("out/final") if device == "cuda" else None
        assert f"checkpoint-{steps}" in os.listdir("out") and "checkpoint-2" * (steps > 2) not in os.listdir("out")
    """,
    "lightning": """
        import lightning
        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(512, 512)
            def on_train_start(self):
                report(self.global_step, self.layer.weight)
            def training_step(self, batch):
                return self.layer(batch).sum()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)
        saver = lightning.pytorch.callbacks.ModelCheckpoint("out", every_n_train_steps=1, save_last=True)
        trainer = lightning.Trainer(
            accelerator=device, devices=1, max_steps=steps, callbacks=[saver], logger=False, enable_progress_bar=False
        )
        trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(64, 512)), ckpt_path="last")
    """,
    "torch.distributed.checkpoint": """
        import torch.distributed.checkpoint as dcp
        state = {"step": torch.tensor(0), "weight": torch.rand(512, 512, device=device)}
        if os.path.exists("out"):
            dcp.load(state, checkpoint_id="out/" + max(os.listdir("out")))
        report(int(state["step"]), state["weight"])
        for step in range(int(state["step"]), steps + 1):
            dcp.save({"step": torch.tensor(step), "weight": state["weight"] + 1}, checkpoint_id=f"out/{step}")
    """,
}
PREAMBLE = """
        import os, sys, torch
        device, steps = sys.argv[1], int(sys.argv[2])
        def report(step, weight):
            print("resumed", step, device == "cuda" or bool(weight.any()))
"""


@pytest.mark.parametrize("library", TRAINERS)
def test_a_real_run_resumes_rightly_after_a_dry_run(folder, library):
    pytest.importorskip(library)
    write("train.py", PREAMBLE + TRAINERS[library])
    assert "resumed 0 True" in python("train.py", "cpu", 2).stdout
    before = tree(folder)
    assert "resumed 2 True" in memprof("--dry-run", "-l", "train.py", "cuda", 4).stdout
    assert tree(folder) == before
    assert "resumed 2 True" in python("train.py", "cpu", 3).stdout


def test_a_real_run_finds_no_cache_that_a_dry_run_computed(folder):
    pytest.importorskip("datasets")
    script = """
        import datasets, pandas, torch
        def features(batch):
            device = "cuda" if torch.cuda.is_available() else "cpu"
            rows = torch.tensor(batch["x"], device=device).float()[:, None]
            return {"e": (rows @ torch.ones(1, 512, device=device)).cpu().numpy()}
        rows = datasets.Dataset.from_csv("rows.csv", cache_dir="cache").map(features, batched=True)
        rows.save_to_disk("saved")
        rows.to_parquet("rows.parquet")
        assert len(pandas.read_parquet("rows.parquet")) == len(datasets.load_from_disk("saved")) == 256
        print(rows[255]["e"][0])
    """
    Path("rows.csv").write_text("\n".join(map(str, ["x", *range(1, 257)])))
    before = tree(Path(write("job.py", script)).parent)
    assert float(memprof("--dry-run", "-l", "job.py").stdout) == 0
    assert tree(folder) == before
    assert float(python("job.py", env={"CUDA_VISIBLE_DEVICES": ""}).stdout) == 256


def test_a_download_is_kept(folder):
    name = pretrained("timm/resnet18.a1_in1k")
    download = (
        f"import huggingface_hub as hub; print(hub.hf_hub_download({name!r}, 'model.safetensors', cache_dir='.'))"
    )
    result = memprof("--dry-run", "-c", download, env={"LINE_MEMPROF_DOWNLOAD_WEIGHTS": "1"})
    assert os.path.getsize(result.stdout.strip())
