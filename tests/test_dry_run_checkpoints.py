"""A dry run leaves real checkpoints as they were, and programs can still load what they saved."""

import os
import shutil
import zipfile

import pytest
from support import memprof, write

GOOD = ["model.pt", "opened.pt", "atomic.pt", "copied.pt", "appended.pt", "older.pt", "rotated.pt", "nameless"]
GOOD += ["out/model.safetensors", "checkpoint-1/model.pt", "traced.pt"]


@pytest.fixture(autouse=True)
def tidy(folder):
    """A later pytest, itself a dry run, would refuse to delete these checkpoints."""
    yield
    shutil.rmtree(folder)


def test_checkpoints_survive_each_way_of_saving(folder):
    pytest.importorskip("safetensors")
    for name in GOOD:
        (folder / name).parent.mkdir(exist_ok=True)
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr("archive/data.pkl", name)
    before = {name: (folder / name).read_bytes() for name in GOOD}
    script = """
        import os, pathlib, pickle, shutil, tempfile, torch
        from safetensors.torch import load_file, save_file
        state = {"w": torch.arange(4.0, device="cuda")}
        def check(loaded):
            assert loaded["w"].tolist() == [0, 1, 2, 3]

        torch.save(state, "model.pt")
        torch.save(obj=state, f=pathlib.Path("new.pt"))
        for name in "opened.pt", "nameless":
            with open(name, "wb") as file:
                torch.save(state, file)
        with pathlib.Path("appended.pt").open("r+b") as file:
            file.truncate()
            torch.save(state, file)
        torch.save(state, "atomic.tmp")
        os.replace("atomic.tmp", "atomic.pt")
        shutil.copyfile("model.pt", "copied.pt")
        os.mkdir("staging")
        torch.save(state, "staging/model.pt")
        os.rename("staging", "checkpoint-2")
        for name in "model.pt", "new.pt", "opened.pt", "appended.pt", "atomic.pt", "copied.pt", "checkpoint-2/model.pt":
            assert os.path.getsize(name)
            check(torch.load(name))
        with open("nameless", "rb") as file:
            check(torch.load(file))
        with tempfile.NamedTemporaryFile() as file:
            torch.save(state, file.name)
            check(torch.load(file))
        for name in "out/model.safetensors", "out/new.safetensors":
            save_file(state, name)
            check(load_file(name))
        torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), "traced.pt")
        assert torch.jit.load("traced.pt")(-torch.ones(1)) == 0

        os.remove("older.pt")
        os.rename("rotated.pt", "older.pt")
        shutil.rmtree("checkpoint-1")
        torch.save(state, "scratch.pt")
        os.remove("scratch.pt")
        pathlib.Path("log.txt").write_text("ordinary files are written")
        assert pickle.loads(pickle.dumps(open)) is open
    """
    result = memprof("--dry-run", write("job.py", script))
    assert {name: (folder / name).read_bytes() for name in GOOD} == before
    assert "model.pt is left alone and the save goes to model.pt.dry-run" in result.stderr
    assert "checkpoint-1 is not deleted" in result.stderr
    assert (folder / "new.pt.dry-run").exists() and (folder / "log.txt").exists()
    for name in "new.pt", "out/new.safetensors", "checkpoint-2/model.pt", "atomic.tmp", "scratch.pt.dry-run":
        assert not os.path.lexists(name)


def test_pathlib_is_guarded_too(folder):
    names = ["written.pt", "deleted.pt", "moved.pt", "replaced.pt"]
    for name in names:
        (folder / name).write_text("good")
    script = """
        from pathlib import Path
        Path("written.pt").write_text("bad")
        Path("deleted.pt").unlink()
        Path("moved.pt").rename("elsewhere.pt")
        Path("new").write_text("bad")
        Path("new").replace("replaced.pt")
    """
    memprof("--dry-run", write("job.py", script))
    assert [(folder / name).read_text() for name in names] == ["good"] * 4


def test_an_earlier_runs_stand_in_is_not_read(folder):
    (folder / "model.pt").write_text("good")
    (folder / "model.pt.dry-run").write_text("stale")
    assert memprof("--dry-run", "-c", "print(open('model.pt', 'rb').read())").stdout == "b'good'\n"
