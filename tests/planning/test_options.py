"""An option is changed where it was set, and the rest of that file or command stays as it was."""

import json
from pathlib import Path

import pytest

from line_memprof.data.calls import Call, Site
from line_memprof.editing import source
from line_memprof.editing.changes import SetKey
from line_memprof.editing.configs import Config, load
from line_memprof.editing.constant import ConfigKey
from line_memprof.editing.editor import Editor
from line_memprof.editing.patch import Patched
from line_memprof.errors import MemprofError


@pytest.fixture(autouse=True)
def _in_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source.load.cache_clear()


def saved(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode())
    return str(Path(name).resolve())


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize(
    ("suffix", "before", "key", "after"),
    [
        ("yaml", "# \xe9|a:    2   # why||b:|-   x|", "a", "# \xe9|a:    7   # why||b:|-   x|"),
        ("yaml", "t:|    a: 1  # why|# next|u: 2", "t.n", "t:|    a: 1  # why|    n: 7|# next|u: 2"),
        ("yaml", "a:|  - b: 1|    c: [1,|      2]|", "n", "a:|  - b: 1|    c: [1,|      2]|n: 7|"),
        ("yaml", "a: >|  text||# end|", "n", "a: >|  text|n: 7||# end|"),
        ("yaml", "a: &size 2|b: *size|", "a", "a: &size 7|b: *size|"),
        ("yaml", "a: &size 2|b: *size|", "b", "a: &size 2|b: 7|"),
        ("yaml", "a: &all|  b: 1|t:|  <<: *all|", "t.b", "a: &all|  b: 1|t:|  <<: *all|  b: 7|"),
        ("yaml", "a:  # unset|b: !custom 1|", "a", "a: 7  # unset|b: !custom 1|"),
        ("yaml", "t: {a: 1}|u: {}", "t.n", "t: {a: 1, n: 7}|u: {}"),
        ("json", '{|\t"a": 1,|\t"t": {"b": null}|}', "t.b", '{|\t"a": 1,|\t"t": {"b": 7}|}'),
        ("json", '{|\t"a": [1]|}|', "n", '{|\t"a": [1],|\t"n": 7|}|'),
        ("json", '{"t": {}}', "t.n", '{"t": {"n": 7}}'),
        ("toml", "[t]|a = 1  # why||[u]|a = 1|", "t.a", "[t]|a = 7  # why||[u]|a = 1|"),
        ("toml", "[t]|a = 1||[u]|", "t.n", "[t]|a = 1|n = 7||[u]|"),
    ],
)
def test_a_config_file_keeps_its_comments_and_layout(suffix, before, key, after, mark, newline):
    if newline != "\n" and "|" not in before:
        before, after = before + "|", after + "|"
    config = Config(saved(f"run.{suffix}", mark + before.replace("|", newline)))
    assert config.with_values({tuple(key.split(".")): 7}).decode() == mark + after.replace("|", newline)


def test_a_dictionary_is_merged_and_a_word_that_yaml_would_misread_is_quoted():
    config = Config(saved("run.yaml", "t:\n  a: 1  # why\nb: bf16\n"))
    assert config.with_values({("t",): {"n": "x"}, ("b",): "no"}) == b't:\n  a: 1  # why\n  n: x\nb: "no"\n'


@pytest.mark.parametrize("text", ["a: [", "a: 1\n---\nb: 2", "a: &x [*x]", "a: " + "1" * 2**18])
def test_a_file_that_holds_no_options_is_left_alone(text):
    assert load(saved("run.yaml", text)) is None


def test_a_secret_beside_a_key_is_not_shown():
    config = Config(saved("run.yaml", "size: 2\nhub_token: hf_abcdefghijklmnopqrstuvwxyz01234567\n"))
    patched = Patched([SetKey(config, ("size",), "1")])
    assert patched.has_secret and b"abcdefgh" not in patched.diff(hides_secrets=True)


def changed(command, line=None, files=(), now=8, name="batch_size", value=2, **more):
    """What the likeliest change makes of the command, the variables and the files. `line` is the user's call."""
    paths = [saved(*file) for file in files] + ([saved("job.py", line)] if line else [])
    stack = (Site(paths[-1], line.count("\n") + 1),) if line else ()
    call = Call("training_arguments", stack, bool(line), {name: now, "accepts": f"{name} rate epochs", **more})
    patched = Patched(Editor(None, command.split(), paths).places(call, name, value)[:1], command.split())
    return " ".join(patched.command), patched.variables, [text.decode() for text in patched.contents.values()]


@pytest.mark.parametrize(
    ("before", "line", "after"),
    [
        ("run --batch_size 8 x", None, "run --batch_size 2 x"),
        ("run --data.batch-size=8", None, "run --data.batch-size=2"),
        ("run ++data.batch_size=8", None, "run ++data.batch_size=2"),
        ("run --train.rate 1 x", None, "run --train.rate 1 --train.batch_size 2 x"),
        ("run rate=1", None, "run rate=1 batch_size=2"),
        ("run", None, "run --batch_size 2"),
        ("job.py -b 8 -n 8", 'p.add_argument("-b", "--rows")\nf(batch_size=a.rows)', "job.py -b 2 -n 8"),
        ("job.py", 'p.add_argument("--rows", default=8)\nn = a.rows\nf(batch_size=n)', "job.py --rows 2"),
    ],
)
def test_an_argument(before, line, after):
    assert changed(before, line) == (after, {}, [])


def test_a_flag_that_turned_it_off():
    assert changed("run --no_fast -v", now=False, name="fast", value=True)[0] == "run --fast -v"


def test_a_variable(monkeypatch):
    line = 'n = int(os.environ.get("ROWS", 8))\nf(batch_size=n)'
    assert changed("job.py", line)[1:] == ({"ROWS": "2"}, [])
    monkeypatch.setenv("ROWS", "8")
    assert changed("job.py", line)[1:] == ({"ROWS": "2"}, [])


def test_an_argument_wins_over_a_file_and_a_literal_over_both():
    files = [("run.yaml", "batch_size: 8\n")]
    assert changed("run batch_size=8", files=files) == ("run batch_size=2", {}, [])
    assert changed("job.py --batch_size 8", "f(batch_size=8)", files)[2] == ["f(batch_size=2)"]


def test_a_key_is_told_from_its_namesake_by_its_value():
    files = [("run.yaml", "eval: {rows: 64}\ntrain: {rows: 8}\n")]
    assert changed("job.py", 'f(batch_size=c["train"]["rows"])', files)[2] == ["eval: {rows: 64}\ntrain: {rows: 2}\n"]


def test_an_expression_that_changes_its_setting_is_replaced_itself():
    assert changed("job.py --rows 16", "f(batch_size=a.rows // 2)")[2] == ["f(batch_size=2)"]


def test_a_new_key_joins_the_calls_other_options_and_never_a_saved_models():
    model = "model/config.json", json.dumps({"model_type": "x", "batch_size": 8})
    files = [model, ("run.toml", "[log]\nrate = 1\n[train]\nrate = 1\nepochs = 2\n")]
    assert changed("run", files=files)[2] == [files[1][1] + "batch_size = 2\n"]


def test_the_key_to_vary():
    paths = [saved("conf/all.yaml", "train: {rows: 8}\neval: {rows: 4}\n"), saved("conf/data.yaml", "length: 16\n")]
    words = ["job.py", "train.rows=6"]
    key = ConfigKey("train.rows", paths, words, [])
    patched = Patched(key.set_to(9), words)
    assert (key.usual, patched.command[1]) == (6, "train.rows=9")
    assert list(patched.contents.values()) == [b"train: {rows: 9}\neval: {rows: 4}\n"]
    assert ConfigKey("conf.length", paths, words, []).usual == 16
    for name, remedy in ("rows", "eval.rows or train.rows"), ("lenght", "Did you mean length?"):
        with pytest.raises(MemprofError, match=remedy):
            ConfigKey(name, paths, words, [])
