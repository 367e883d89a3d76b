"""Each remedy's patch, where a framework has the option."""

import sys
from pathlib import Path

import pytest
from proving import apply, prove, run
from support import write

from line_memprof import dry_run
from line_memprof.editing.edits import Untried

pytestmark = pytest.mark.usefixtures("folder")


def with_trainer(options="", *, length=512, **sizes):
    pytest.importorskip("transformers")
    sizes = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 6} | sizes
    return f"""
        import transformers as hf
        a = hf.LlamaForCausalLM(hf.LlamaConfig(**{sizes}, num_attention_heads=2))
        b = hf.TrainingArguments("out", max_steps=2, save_strategy="no", disable_tqdm=True, {options})
        b._n_gpu = 1
        c = [{{"input_ids": ids, "labels": ids}} for ids in torch.ones(64, {length}, dtype=torch.long)]
        hf.Trainer(a, b, train_dataset=c, eval_dataset=c, compute_metrics=lambda _: {{}}).train()
    """


def checkpointing_option():
    is_new = hasattr(pytest.importorskip("transformers").TrainingArguments, "activation_checkpointing")
    return "activation_checkpointing" if is_new else "gradient_checkpointing"


def test_sdpa_is_not_offered_to_a_job_that_uses_attention_maps():
    pytest.importorskip("transformers")
    script = """
        import transformers as hf
        sizes = dict(vocab_size=64, hidden_size=64, intermediate_size=64, num_hidden_layers=2, num_attention_heads=8)
        a = hf.AutoModel.from_config(hf.LlamaConfig(**sizes), attn_implementation="eager").cuda()
        b = a(torch.ones(2, 512, dtype=torch.long, device="cuda"), output_attentions=True)
        sum(c.square().mean() for c in b.attentions).backward()
    """
    (proposal,) = run(script).proposals("sdpa")
    assert isinstance(proposal, Untried)


def test_trainers_checkpointing():
    kind, before, after = prove(with_trainer(), "checkpointing", saves=0.4)
    assert not kind.effect and after.proposals("checkpointing") == []
    assert before.remedies("activations") == [f"Set {checkpointing_option()}=True, for about a third more compute."]


def test_a_models_own_switch():
    pytest.importorskip("transformers")
    script = """
        import transformers as hf
        sizes = dict(vocab_size=64, hidden_size=64, intermediate_size=256, num_hidden_layers=6, num_attention_heads=2)
        a = hf.LlamaForCausalLM(hf.LlamaConfig(**sizes)).cuda()
        b = torch.ones(8, 512, dtype=torch.long, device="cuda")
        a(b, labels=b).loss.backward()
    """
    prove(script, "checkpointing", saves=0.4)


def test_sdpa():
    _, before, after = prove(with_trainer(length=1024, attn_implementation="eager"), "sdpa", saves=0.5)
    assert after.proposals("sdpa") == []


def test_trainers_fused_optimizer():
    script = with_trainer('optim="adamw_torch"', length=2, hidden_size=512, num_hidden_layers=3)
    prove(script, "fused_optimizer", saves=0.1)


def test_trainers_eight_bit_optimizer():
    pytest.importorskip("bitsandbytes")
    prove(with_trainer(length=2, hidden_size=512, num_hidden_layers=3), "8bit_optimizer", saves=0.2)


def test_trainers_autocast():
    prove(with_trainer(intermediate_size=1024), "bf16_autocast", saves=0.2)


def test_trainers_smaller_batch():
    kind, *_ = prove(with_trainer(), "smaller_batch", saves=0.4)
    assert kind.effect


def test_evaluation():
    script = with_trainer('eval_strategy="steps", eval_steps=2', length=64, vocab_size=2048, num_hidden_layers=1)
    _, _, after = prove(script, "eval_accumulation_steps", saves=0.5)
    assert after.proposals("eval_accumulation_steps") == []


def test_trainers_options_from_a_config_file():
    write("run.yaml", "training:\n  output_dir: out  # here\n  max_steps: 1\n  save_strategy: 'no'\n")
    options = '**__import__("yaml").safe_load(__import__("pathlib").Path("run.yaml").read_text())["training"]'
    script = with_trainer(options).replace('"out", max_steps=2, save_strategy="no", ', "")
    prove(script, "checkpointing", saves=0.4)
    assert Path("run.yaml").read_text().endswith(f"'no'\n  {checkpointing_option()}: true\n")


def test_trainer_checkpoints_only_some_layers():
    before = run(with_trainer())
    (edit,) = before.proposals("checkpointing")
    if len(edit.forms) == 1:
        pytest.skip("this transformers has no every_n_layers")
    apply(next(form for form in edit.forms if form.strength == 0.5))
    assert 0.5 * before.peak < run().peak < 0.7 * before.peak


def test_a_missing_package_is_named_with_its_command(monkeypatch):
    job = run(with_trainer(length=8, num_hidden_layers=1))
    monkeypatch.setitem(sys.modules, "liger_kernel", None)
    (proposal,) = job.proposals("chunked_loss")
    assert (proposal.option, proposal.reason) == ("use_liger_kernel=True", "it needs `pip install liger-kernel`")


METRICS = """
        def d(given):
            e, f = given
            return {"accuracy": (e.argmax(-1) == f).mean(), %s}
        result = hf.Trainer(a, b, eval_dataset=c, compute_metrics=d).evaluate()["eval_accuracy"]
"""


def test_logits_are_shrunk_only_for_metrics_that_take_their_argmax():
    start = with_trainer(length=8, vocab_size=1000, num_hidden_layers=1).rstrip().rpartition("\n")[0]
    prove(start + METRICS % "", "shrink_logits", saves=0.4)
    assert run(start + METRICS % '"confidence": e.max()').proposals("shrink_logits") == []


SAVED_MODEL = """
        import transformers as hf
        sizes = dict(vocab_size=64, hidden_size=256, intermediate_size=256, num_hidden_layers=4, num_attention_heads=2)
        hf.LlamaForCausalLM(hf.LlamaConfig(**sizes)).save_pretrained("saved")
        a = hf.AutoModelForCausalLM.from_pretrained("saved", device_map="cuda")
        with torch.no_grad():
            result = a(torch.arange(8, device="cuda")[None]).logits.float().std().item()
"""


@pytest.mark.parametrize(("name", "saves"), [("load_in_half", 0.45), ("quantize", 0.7)])
def test_loading_in_fewer_bits(name, saves):
    pytest.importorskip("transformers"), pytest.importorskip("bitsandbytes")
    kind, before, after = prove(SAVED_MODEL, name, saves=saves)
    assert kind.effect and after.proposals(name) == []
    assert dry_run.is_active() or after.result == pytest.approx(before.result, rel=0.1)


def with_lightning(model, rows):
    pytest.importorskip("lightning")
    return f"""
        import lightning
        class A(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.a = {model}
            def training_step(self, batch):
                return self.a(batch.expand(-1, {rows}, -1)).sum() + self.b()
            def b(self):
                return 0
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1, foreach=False)
        b = torch.utils.data.DataLoader(torch.ones(64, 1, 256), 8)
        off = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
        lightning.Trainer(devices=1, max_steps=3, **off).fit(A(), b)
    """


def test_lightnings_smaller_batch():
    prove(with_lightning("stack(4)", 2048), "smaller_batch", saves=0.4)


def test_lightnings_autocast():
    prove(with_lightning("stack(8)", 2048), "bf16_autocast", saves=0.25)


def test_lightnings_zero_grad():
    prove(with_lightning("stack(64)", 1).replace("return 0", "return rows(65536).sum()"), "zero_grad", saves=0.2)
