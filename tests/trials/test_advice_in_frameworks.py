"""`advise` on commands as their own docs give them. LLaMA-Factory is tried if its command is on the PATH."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, memprof, write

sys.path.append(str(ROOT / "benchmarks/planning"))
import lora_1_5b

ACCELERATE = "compute_environment: LOCAL_MACHINE\ndistributed_type: {}\nmixed_precision: 'no'\nnum_processes: {}\n"


@pytest.fixture(autouse=True)
def _jobs(folder):
    shutil.copytree(Path(__file__).with_name("jobs"), folder, dirs_exist_ok=True)


def plan_for(command):
    """Its patch is applied, as a user would."""
    plan = json.loads(memprof("advise", "--format=json", *command.split(), timeout=900).stdout)["plan"]
    assert plan["fits"], plan
    subprocess.run(["git", "apply", "--allow-empty"], input=plan["patch"].encode(), check=True)
    return plan


def test_trl(folder):
    lora_1_5b.write_job(folder)
    plan = plan_for("--gpu RTX4090 trl sft --config trl.yaml")
    assert plan["exact"] and "gradient_checkpointing: true  # quicker" in Path("trl.yaml").read_text()


@pytest.mark.skipif(not shutil.which("llamafactory-cli"), reason="it needs an environment of its own")
def test_llama_factory(folder):
    lora_1_5b.write_job(folder)
    plan = plan_for("--gpu RTX4090 llamafactory-cli train llama_factory.yaml")
    assert plan["exact"] and Path("llama_factory.yaml").read_text().endswith("enable_liger_kernel: true\n")


def test_hydra():
    assert plan_for("--gpu-memory 4GB with_hydra.py model.recompute=false")["command"][1] == "model.recompute=true"
    plan_for("--gpu-memory 4GB with_hydra.py")
    assert "recompute: true" in Path("conf/model/big.yaml").read_text()


def test_lightning_cli():
    write("run.yaml", "trainer:\n  max_epochs: 1\ndata:\n  batch_size: 64\n")
    plan_for("--gpu-memory 5GB with_lightning_cli.py fit --config run.yaml")
    wanted = "trainer:\n  max_epochs: 1\n  accumulate_grad_batches: 4\ndata:\n  batch_size: 16\n"
    assert Path("run.yaml").read_text() == wanted


def test_accelerate_with_the_scripts_own_flag():
    write("one.yaml", ACCELERATE.format("'NO'", 1))
    plan = plan_for("--gpu-memory 4GB accelerate launch --config_file one.yaml with_accelerate.py -b 16")
    assert plan["command"][-1] == "--gradient-checkpointing"


def test_accelerate_shards_a_job_of_two_ranks():
    write("two.yaml", ACCELERATE.format("MULTI_GPU", 2))
    command = "accelerate launch --config_file two.yaml with_accelerate.py -b 1 --hidden 2048"
    assert plan_for(f"--gpu-memory 8GB --gpu-count 2 {command}")["names"] == ["fsdp"]
    assert "distributed_type: FSDP" in Path("two.yaml").read_text()


IN_LIGHTNING = """
    import lightning, torch
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096, device="cuda") for _ in range(16)))
        def training_step(self, batch):
            return self.layers(batch).sum()
        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), fused=True)
    trainer = lightning.Trainer(devices=4, max_steps=3, enable_checkpointing=False)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(64, 4096)))
"""
IN_TRAINER = """
    import torch, transformers as hf
    sizes = dict(vocab_size=64, hidden_size=2048, intermediate_size=8192, num_hidden_layers=4)
    with torch.device("cuda"):
        model = hf.LlamaForCausalLM(hf.LlamaConfig(**sizes))
    arguments = hf.TrainingArguments("out", per_device_train_batch_size=1, max_steps=3, save_strategy="no")
    hf.Trainer(model, arguments, train_dataset=[{"input_ids": [1] * 8, "labels": [1] * 8}] * 64).train()
"""


@pytest.mark.parametrize("script", [IN_LIGHTNING, IN_TRAINER], ids=["lightning", "trainer"])
def test_a_frameworks_own_switch_for_fsdp(script):
    assert "fsdp" in plan_for(f"--gpu-memory 5.5GB --world-size 4 {write('job.py', script)}")["names"]


SMALL_ENOUGH_TO_COMPUTE = """
    import torch, transformers as hf
    from accelerate import Accelerator
    accelerator = Accelerator()
    torch.manual_seed(0)
    sizes = dict(vocab_size=32, hidden_size=32, intermediate_size=32, num_hidden_layers=2, num_attention_heads=2)
    model = hf.LlamaForCausalLM(hf.LlamaConfig(**sizes, attn_implementation="eager"))
    loader = torch.utils.data.DataLoader(torch.randint(32, (16, 8)), 2)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.5), loader)
    for ids in loader:
        accelerator.backward(loss := model(ids, labels=ids).loss)
        optimizer.step()
        optimizer.zero_grad()
        accelerator.print("loss", loss.item())
"""
ZERO = "deepspeed_config:\n  zero_stage: {}\n  gradient_accumulation_steps: 1\n  zero3_init_flag: false\n"
FSDP = "fsdp_config:\n  fsdp_version: 2\n  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP\n"


@pytest.mark.parametrize(
    "configs",
    [
        [ACCELERATE.format("MULTI_GPU", 2), ACCELERATE.format("FSDP", 2) + FSDP],
        [ACCELERATE.format("DEEPSPEED", 2) + ZERO.format(stage) for stage in (1, 2, 3)],
    ],
    ids=["fsdp", "zero"],
)
def test_sharding_keeps_the_losses(configs):
    """The pretend GPUs compute tensors this small, and their ranks really exchange them."""

    def losses(config):
        command = "accelerate", "launch", "--config_file", write("two.yaml", config), "job.py"
        lines = memprof("--dry-run", "--gpu-count=2", *command).stdout.splitlines()
        return [float(line.split()[1]) for line in lines if line.startswith("loss ")]

    write("job.py", SMALL_ENOUGH_TO_COMPUTE)
    before, *after = map(losses, configs)
    assert len(set(before)) == 4 and after == [pytest.approx(before, rel=1e-5)] * len(after)
