"""`memprof advise`: the edits that it finds from what ran, and that its patch gives what it promised."""

import json
import subprocess

import pytest
from support import as_dict, memprof, write

from line_memprof.dry_run import cards
from line_memprof.planning import trial
from line_memprof.planning.advice import remedies, rewriting
from line_memprof.planning.advice.edit import Edit, Evidence


def proposed(script):
    """By name: the lines that each edit adds, or the option that was not tried. The names in a script say nothing."""
    path = write("job.py", script)
    outcome = trial.run(trial.Job((path,), cards.H100, 2), is_limited=False, witness=trial.Witness.CLOSE)
    evidence, found = Evidence(outcome.require_complete(), cards.H100, path), {}
    for one in (one for remedy in remedies.ALL for one in remedy.propose(evidence)):
        if isinstance(one, Edit):
            ((source, content),) = rewriting.rewritten(one.changes).items()
            new = [
                line.strip()
                for line in content.decode().splitlines()
                if line.encode() not in source.content.splitlines()
            ]
        found.setdefault(one.kind.name, []).append(" | ".join(new) if isinstance(one, Edit) else one.option)
    return found


def test_a_plain_loop(folder):
    found = proposed("""
        import io, torch
        from torch import nn
        torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
        class A(nn.Module):
            def __init__(self):
                super().__init__()
                self.b = nn.ModuleList(nn.Sequential(nn.Linear(1024, 1024), nn.Tanh()) for _ in range(3))
            def forward(self, x):
                for c in self.b:
                    x = c(x)
                return x
        d, e = A().cuda(), A().cuda()
        torch.save(d.state_dict(), f := io.BytesIO())
        g = torch.load(io.BytesIO(f.getvalue()), "cuda")
        d.load_state_dict(g)
        h = nn.parallel.DistributedDataParallel(d)
        i = torch.optim.AdamW(d.parameters(), foreach=True)
        later = torch.ones(2**22, device="cuda")
        while True:
            j = e(torch.ones(4096, 1024, device="cuda")).detach()
            k = (h(j) - j).sum()
            i.zero_grad()
            k.backward()
            i.step()
        print(later)
    """)
    assert found["no_grad"][0].startswith("with torch.no_grad(): | j = e(")
    assert found["map_location"] == ['g = torch.load(io.BytesIO(f.getvalue()), "cpu")']
    assert "del g" in found["del"] and "del later" not in found["del"]
    assert found["fused_optimizer"] == ["i = torch.optim.AdamW(d.parameters(), fused=True)"]
    assert found["gradient_as_bucket_view"][0].endswith("(d, gradient_as_bucket_view=True)")
    assert found["checkpointing"][0].endswith("x = torch.utils.checkpoint.checkpoint(c, x, use_reentrant=False)")
    assert found["bf16_autocast"][0].startswith("with torch.autocast(") and "zero_grad" in found


def test_trainer(folder):
    pytest.importorskip("transformers")
    script = """
        import json, torch, transformers as hf
        sizes = dict(vocab_size=64, hidden_size=32, intermediate_size=32, num_hidden_layers=2, num_attention_heads=2)
        model = hf.LlamaForCausalLM(hf.LlamaConfig(**sizes, attn_implementation="eager"))
        options = hf.TrainingArguments("out", optim="adamw_torch", eval_strategy="steps", eval_steps=1)
        rows = [{"input_ids": ids, "labels": ids} for ids in torch.ones(32, 8, dtype=torch.long)]
        hf.Trainer(model, options, train_dataset=rows, eval_dataset=rows[:1]).train()
    """
    found = proposed(script)
    assert found["sdpa"][0].endswith('attn_implementation="sdpa"))')
    assert 'optim="adamw_torch_fused"' in found["fused_optimizer"][0]
    assert found["checkpointing"][0].endswith("gradient_checkpointing=True)")
    assert found["eval_accumulation_steps"][0].endswith("eval_accumulation_steps=1)")
    assert found["smaller_batch"][-1].endswith("per_device_train_batch_size=1, gradient_accumulation_steps=8)")


def test_the_plan_is_run_together_and_its_patch_gives_the_promised_peak(folder):
    script = """
        import torch
        def megabytes(count):
            return torch.empty(count * 2**20, dtype=torch.uint8, device="cuda")
        first = megabytes(600)
        second = megabytes(600)
        print(first.shape, second.shape)
        third = megabytes(1300)
    """
    write("job.py", script)
    before = (folder / "job.py").read_text()
    advice = json.loads(
        memprof("advise", "--gpu-memory", "2GiB", "--format", "json", "--patch", "plan", "job.py").stdout
    )
    assert sorted(path.name for path in folder.iterdir()) == ["job.py", "plan"]
    assert (folder / "job.py").read_text() == before and advice["baseline"]["fits"] is False
    assert [(one["name"], one["peak"] // 2**20) for one in advice["changes"]] == [("del", 1900), ("del_2", 1900)]
    assert (advice["plan"]["names"], advice["plan"]["fits"]) == (["del", "del_2"], True)
    subprocess.run(["git", "apply", "plan"], check=True)
    memprof("--dry-run", "--gpu-memory", "2GiB", "job.py")
    assert as_dict("job.py.memprof")["devices"]["cuda:0"]["peak"] == advice["plan"]["peak"] == 1300 * 2**20
