"""Secrets are hidden and settings are not. Every secret here is made up, and has SEKRET in it."""

import ast
import json
import os
import random
import string
import subprocess
from pathlib import Path

import pytest
from support import memprof, write

from line_memprof import load_stats
from line_memprof.data.secrets import HIDDEN, Hider
from line_memprof.editing.constant import Constant
from line_memprof.editing.patch import Patched

SECRET_SOURCE = [
    'API_KEY = "SEKRET"',
    "DB_PASSWORD: str = 'SEKRET one'",
    'client = Client(apiKey="SEKRET", retries=3)',
    'login("hf_SEKRETabcdefghijklmnopqrstuvwxyz")',
    'login(token="SEKRET")',
    'os.environ["WANDB_API_KEY"] = "SEKRET"',
    'os.environ.setdefault("SLACK_TOKEN", "SEKRET")',
    'password = os.getenv("DB") or "SEKRET"',
    'headers = {"Authorization": "Bearer SEKRET", "X-Api-Key": "SEKRET"}',
    'parser.add_argument("--hub-token", type=str, default="SEKRET", help="the token")',
    'run(["train", "--password", "SEKRET"])',
    'os.system("hf auth login --token SEKRET && export MY_SECRET=SEKRET")',
    'requests.get(url, auth=("me", "SEKRET"))',
    'DSN = "postgres://me:SEKRET@host/db"',
    'DSN = f"host={host} password=SEKRET"',
    'URL = "https://example.com/data?api_key=SEKRET&page=2"',
    'HOOK = "https://hooks.slack.com/services/T000/B000/SEKRET"',
    "x = 1  # password: SEKRET1",
    'unnamed = "SEKRET0123456789abcdef0123"',
    'wandb.login(key="SEKRET0123456789")',
    'SECRET_KEY = (\n    "SEKRET"\n    "SEKRET"\n)',
    'pem = """-----BEGIN RSA PRIVATE KEY-----\nSEKRET\nSEKRET\n-----END RSA PRIVATE KEY-----"""',
]
PLAIN_SOURCE = [
    "arguments = TrainingArguments(per_device_train_batch_size=2048, max_new_tokens=512)",
    'model = getattr(transformers, "T5ForConditionalGeneration") or "Wav2Vec2BertForXVector"',
    'tokenizer.pad_token = "[PAD]"; tokenizer.eos_token = "</s>"; mask_token = "MASK"',
    'load("meta-llama/Llama-3.1-8B-Instruct", token=token, revision="0e9e39f249a16976918f6564b8830bc894c89659")',
    'token = os.environ["HF_TOKEN"]; password = settings["password"]',
    'rows.sort(key="validation_loss_epoch_10"); state_key = "model.layers.0.self_attn.q_proj"',
    'parser.add_argument("--token", "-t", help="your token")',
    'if token == "the": columns = ["password", "username"]',
    'path = "/data/hub/snapshots/0e9e39f249a16976918f6564b8830bc894c89659/config.json"',
    'os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True,max_split_size_mb:128"',
    'GOOGLE_APPLICATION_CREDENTIALS = "keys/service.json"; url = f"postgres://me:{password}@host"',
]
SECRET_ARGUMENTS = "--hf_token SEKRET --api-key=SEKRET wandb.key=SEKRET ++db.password=SEKRET --db redis://:SEKRET@host"
PLAIN_ARGUMENTS = (
    "--per_device_train_batch_size=2048 --model T5ForConditionalGeneration --max_tokens 4096 --tokenizer gpt2 "
    "--use_auth_token True --token --bf16 --eos_token <|im_end|> --text_key content optim.lr=3e-4 "
    "--model_revision 0e9e39f249a16976918f6564b8830bc894c89659 --run_name exp20240101lr3e4bs32seed42"
)


@pytest.mark.parametrize("text", SECRET_SOURCE)
def test_a_secret_in_source_is_hidden_and_the_code_stays(text):
    lines = Hider().in_source(text.split("\n"))
    hidden = "\n".join(lines)
    assert "SEKRET" not in hidden and HIDDEN in hidden and len(lines) == text.count("\n") + 1
    assert [type(node) for node in ast.walk(ast.parse(hidden))] == [type(node) for node in ast.walk(ast.parse(text))]
    assert Hider().in_source(lines) == lines


@pytest.mark.parametrize("text", PLAIN_SOURCE)
def test_settings_stay_readable(text):
    assert Hider().in_source([text]) == [text]


def test_arguments():
    words = [*SECRET_ARGUMENTS.split(), "--options", '{"secret": "SEKRET"}', "-c", "connect(password='SEKRET')"]
    assert [word.replace("SEKRET", HIDDEN) for word in words] == Hider().in_command(words)
    assert Hider().in_command(PLAIN_ARGUMENTS.split()) == PLAIN_ARGUMENTS.split()


def test_a_value_that_is_named_once_is_hidden_everywhere(monkeypatch):
    monkeypatch.setenv("SERVICE_PASSWORD", "SEKRET-one")
    hider = Hider(["--password", "SEKRET-two"])
    assert hider.in_command(["SEKRET-one"]) == [HIDDEN] and hider.in_source(['f("SEKRET-two")']) == [f'f("{HIDDEN}")']


@pytest.mark.parametrize("letters", ["0123456789abcdef", string.ascii_letters + string.digits])
def test_nearly_all_generated_keys_are_hidden_with_no_name(letters):
    rng = random.Random(0)
    keys = ["".join(rng.choices(letters, k=rng.randint(32, 64))) for _ in range(2000)]
    assert sum(Hider().in_text(key) != HIDDEN for key in keys) <= 10


def test_nothing_that_a_run_saves_or_prints_has_one(folder):
    write("settings.py", "\n".join(SECRET_SOURCE[:2]))
    script = """
        import torch, settings
        def load(token): return torch.zeros(2**20, device="cuda")
        weights = load(token="SEKRET")
        torch.empty(2**35, device="cuda")
    """
    run = memprof("--dry-run", "--gpu", "T4", "-v", write("job.py", script), *SECRET_ARGUMENTS.split(), status=1)
    outputs = [run.stdout, run.stderr, Path("job.py.memprof").read_text()]
    outputs += [memprof("view", "job.py.memprof", "--format", form).stdout for form in ("html", "csv")]
    assert [output for output in outputs if "SEKRET" in output] == []
    assert "secret was hidden" in run.stderr.splitlines()[-1] and f"--hf_token '{HIDDEN}'" in run.stderr

    # An earlier release saved them.
    saved = load_stats("job.py.memprof").to_dict()
    Path("old.memprof").write_text(json.dumps(saved).replace(HIDDEN, "SEKRET"))
    assert load_stats("old.memprof").to_dict() == saved


def test_the_log_of_a_failed_trial_has_none(folder):
    script = 'print("hub_token=SEKRET")\nconnect(password="SEKRET")'
    errors = memprof("fit", write("job.py", script), status=2).stderr
    assert "connect(password=" in errors and "SEKRET" not in errors


def test_a_patch_leaves_out_a_secret_nearby_and_still_applies(folder):
    before = b'TOKEN = "SEKRET"\nfirst = 1\nbatch = 8\nlast = 2\n'
    Path("job.py").write_bytes(before)
    shown = Patched(Constant("job.py", "batch").set_to(4)).diff(hides_secrets=True)
    subprocess.run(["git", "apply"], input=shown, check=True)
    assert b"SEKRET" not in shown and b"batch = 4" in Path("job.py").read_bytes()


def test_the_fallback_file_is_private(folder, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("temporary")
    os.mkdir("out")
    memprof("-o", "out/job.memprof", "-c", "import os; os.rmdir('out')", env={"TMPDIR": str(temporary)})
    (saved,) = temporary.glob("*.memprof")
    assert saved.stat().st_mode & 0o777 == 0o600
