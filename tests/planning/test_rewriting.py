"""Edits keep a file as it was saved, and their patches apply."""

import subprocess

import libcst as cst
import pytest

from line_memprof.editing.changes import Enclose, Import, Insert, Prologue, SetKeyword
from line_memprof.editing.patch import Patched
from line_memprof.editing.rewriting import rewritten
from line_memprof.editing.source import Source


def source_of(folder, content, name="job.py"):
    (folder / name).write_bytes(content)
    return Source(str(folder / name))


def first_call(source):
    return next(one for one in source.nodes() if isinstance(one, cst.Call))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f()", "f(new=1)"),
        ("f(a, old=2, new=0)", "f(a, new=1)"),
        ("f(a, old=2)", "f(a, new=1)"),
        ("f(x for x in y)", "f((x for x in y), new=1)"),
        ("f(\n    a,\n    b,  # why\n)", "f(\n    a,\n    b,  # why\n    new=1,\n)"),
        ("f(\n    a, b\n)", "f(\n    a, b, new=1\n)"),
        ("f(a,\n  b)", "f(a,\n  b, new=1)"),
    ],
)
def test_an_argument_follows_the_calls_layout(tmp_path, before, after):
    source = source_of(tmp_path, before.encode())
    changes = [SetKeyword(source, first_call(source), "new", "1"), SetKeyword(source, first_call(source), "old", None)]
    assert rewritten(changes)[source].decode() == after


@pytest.mark.parametrize("tool", [["git", "apply"], ["patch", "-p1", "--binary"]])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("latin-1", "\n")])
def test_several_edits_make_one_patch_for_a_file_as_it_was_saved(tmp_path, monkeypatch, tool, encoding, newline):
    def saved(text):
        return f"# coding: {encoding.removesuffix('-sig')}|{text}".replace("|", newline).encode(encoding)

    monkeypatch.chdir(tmp_path)
    source = source_of(
        tmp_path, saved('"""\xe9"""|import sys|for _ in x:|\t# why|\ta = f()|\tb = a|\tc()'), "my job.py"
    )
    a, b = source.statement_at(6), source.statement_at(7)
    changes = [Enclose(source, a, b, "torch.no_grad()"), Insert(source, a, "del z"), Insert(source, b, "del a")]
    changes += [Import(source, "torch"), Import(source, "sys"), Prologue(source, "import os")]
    subprocess.run(tool, input=Patched(changes).diff(hides_secrets=True), check=True)
    assert (tmp_path / "my job.py").read_bytes() == saved(
        '"""\xe9"""|import os|import sys|import torch|for _ in x:|\t# why|\twith torch.no_grad():|'
        "\t\ta = f()|\t\tdel z|\t\tb = a|\tdel a|\tc()"
    )
