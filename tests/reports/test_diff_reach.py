"""Every edit can be reached in a diff, and the one that changed memory comes first."""

import json
from pathlib import Path

import pytest
from support import memprof, write

from line_memprof.cli.main import main

JOB = """
import json, sys
from blocks import *
{harmless}
def note(): pass
{inserted}BATCH = {batch}
rows = BATCH * json.load(open(sys.argv[2]))["data"]["rows"]
model = torch.nn.Sequential(torch.nn.Linear(256, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 8)).cuda()
x = torch.empty(rows, 256, device="cuda")  # a | b ``` <img src=x> @someone
with torch.no_grad():
    x.zero_()
{indent}out = model(x)
"""
SETTINGS = "run:\n  name: first\n  password: swordfish\n  credentials:\n    inner: marlin\n  size: {}\n"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    def run(name, label="a", inserted=0, batch=2048, indent="", rows=1):
        folder = tmp_path_factory.mktemp(name)
        harmless = "\n".join(f"label{at} = '{label}'\nnote{at} = None" for at in range(9))
        extra = "".join(f"unused{at} = {at}\n" for at in range(inserted))
        write(folder / "train.py", JOB.format(harmless=harmless, inserted=extra, batch=batch, indent=indent))
        write(folder / "run.json", json.dumps({"lr": 0.1, "data": {"rows": rows}}))
        write(folder / "run.yaml", SETTINGS.format(rows))
        memprof("train.py", "--config=run.yaml", "run.json", cwd=folder)
        return str(folder / "train.py.memprof")

    return {
        "base": run("base"),
        "indented": run("indented", indent="    "),
        "buried": run("buried", label="b", inserted=9, batch=4096),
        "configured": run("configured", rows=2),
    }


def edits(runs, name, capsys):
    assert main(["diff", runs["base"], runs[name], "--format=json"]) == 0
    return [(Path(one["file"]).name, one["old"], one["new"]) for one in json.loads(capsys.readouterr().out)["edits"]]


def test_indenting_a_line_into_a_block(runs, capsys):
    assert edits(runs, "indented", capsys) == [("train.py", ["out = model(x)"], ["    out = model(x)"])]


def test_the_edit_that_matters_is_first_and_the_rest_can_be_opened(runs, capsys, visit):
    assert edits(runs, "buried", capsys)[0] == ("train.py", ["BATCH = 2048"], ["BATCH = 4096"])
    page = visit("diff", runs["base"], runs["buried"])
    assert page.locator("#edits code.added").first.inner_text() == "BATCH = 4096"
    while page.locator("#edits details:not([open]) > summary:visible").count():
        page.locator("#edits details:not([open]) > summary:visible").first.click()
    assert page.locator("#edits code.added:visible").count() == 1 + 9 + 9


def test_config_files_that_the_command_names_without_their_secrets(runs, capsys):
    assert edits(runs, "configured", capsys) == [
        ("run.json", ['"rows": 1'], ['"rows": 2']),
        ("run.yaml", ["size: 1"], ["size: 2"]),
    ]
    saved = Path(runs["base"]).read_text()
    assert "name: first" in saved and "swordfish" not in saved and "marlin" not in saved


def test_config_files_that_the_program_finds_by_itself(folder, capsys):
    script = """
        import json, pathlib, yaml
        from blocks import *
        settings = yaml.safe_load((pathlib.Path(__file__).parent / "conf/base.yaml").read_text())
        json.load(open(".cache/login.json")), json.load(open("samples/7.json"))
        json.dump({"loss": settings["data"]["rows"]}, open("results.json", "w"))
        json.load(open("results.json"))
        kept = block(settings["data"]["rows"])
    """
    runs = {}
    for name, rows, dtype in [("base", 1, "float32"), ("larger", 2, "float32"), ("halved", 1, "float16")]:
        write("conf/base.yaml", f"db: hunter2\ndata:\n  rows: {rows}  # tuna\n  dtype: {dtype}\npassword: 918273645\n")
        for other in (".cache/login.json", *(f"samples/{number}.json" for number in range(120))):
            write(other, json.dumps({"age": rows}))
        memprof("-o", runs.setdefault(name, f"{name}.memprof"), write("train.py", script))
    assert edits(runs, "larger", capsys) == [("base.yaml", ["rows: 1"], ["rows: 2"])]
    assert [(file, "checksum" in new[0]) for file, _, new in edits(runs, "halved", capsys)] == [("base.yaml", True)]
    assert not any(word in Path(runs["base"]).read_text() for word in ("hunter2", "tuna", "918273645"))


def test_markdown_is_short_and_keeps_source_as_text(runs, folder):
    assert main(["diff", runs["base"], runs["buried"], "-o", "comment.md"]) == 0
    text = (folder / "comment.md").read_text()
    assert text.startswith("### On ` cuda:0 `, the peak grew by") and len(text) < 4000
    assert text.index("+ BATCH = 4096") < text.index("<details>") < text.index("+ unused8 = 8")
    assert '```` x = torch.empty(rows, 256, device="cuda") # a \\| b ``` <img src=x> @someone ````' in text
