"""`memprof` runs a program as Python would, and profiles what it was asked to."""

import os
import py_compile
import re
import zipfile

import pytest
from support import U, as_dict, function_names, line, memprof, pretrained, python, refusal, units, write

SELF_PORTRAIT = """
    import builtins, pickle, signal, sys, threading
    class Saved: pass
    print(sys.argv, sys.path, __name__, globals().get("__file__"), __package__, __spec__ and __spec__.name)
    print(sorted(globals()), type(__builtins__), getattr(__loader__, "__name__", type(__loader__)))
    print(type(pickle.loads(pickle.dumps(Saved()))), hasattr(builtins, "profile"), "torch" in sys.modules)
    print(signal.getsignal(signal.SIGTERM), threading.active_count(), sys.gettrace())
    def fail():
        raise KeyError("lost")
    fail()
"""


@pytest.mark.parametrize("form", ["script", "link", "module", "package", "command", "folder", "zip", "pyc"])
def test_it_runs_as_under_python(form, folder):
    write("tools/job.py", SELF_PORTRAIT)
    source = (folder / write("tools/__main__.py", SELF_PORTRAIT)).read_text()
    os.symlink("tools/job.py", "link.py")
    py_compile.compile("tools/job.py", "job.pyc")
    with zipfile.ZipFile("job.zip", "w") as archive:
        archive.writestr("__main__.py", source)
    start = {
        "script": ["tools/job.py"],
        "link": ["./link.py"],
        "module": ["-m", "tools.job"],
        "package": ["-m", "tools"],
        "command": ["-c", source],
        "folder": ["tools"],
        "zip": ["job.zip"],
        "pyc": ["job.pyc"],
    }[form]
    arguments = [*start, "-m", "x", "--", "-o", "view", "--dry", "-lr"]
    plain, profiled = python(*arguments, status=1), memprof("-o", "out.memprof", *arguments, status=1)
    assert profiled.stdout == plain.stdout
    assert profiled.stderr.startswith(plain.stderr) and "line_memprof/" not in profiled.stderr
    assert "failed before it used any CUDA" in as_dict("out.memprof")["warnings"][0]


@pytest.mark.parametrize(
    "source", ["raise SystemExit(7)", "raise SystemExit('why')", "def (", "import sys; sys.stderr.close()"]
)
def test_status_and_messages_are_the_programs(source, folder):
    write("job.py", source)
    plain = python("job.py", status=None)
    assert memprof("job.py", status=plain.returncode).stderr.startswith(plain.stderr)
    assert os.path.exists("job.py.memprof")


JOB = """
    import os
    from blocks import *
    from line_memprof import profile as marked
    from parts.layers import Layer
    @marked
    def chosen():
        return block(1)  # A
    class Net(torch.nn.Module):
        @torch.no_grad()
        def forward(self, x):
            return (x + 1) * 2  # B
    os.chdir("parts")
    kept = chosen(), Net()(block()), Layer().apply()  # C
"""
LAYERS = """
    import torch
    class Base:
        def apply(self):
            return torch.zeros(2**20, device="cuda")  # D
    class Layer(Base):
        pass
"""


@pytest.fixture
def job(folder):
    write("parts/layers.py", LAYERS)
    return write("job.py", JOB)


def test_an_unedited_script_needs_no_flags(job):
    result = memprof(job)
    assert result.stdout == "" and "\x1b" not in result.stderr
    assert "  job.py:11 in Net.forward  return (x + 1) * 2" in result.stderr
    assert "memprof view job.py.memprof\n" in result.stderr  # although the job has left its folder
    assert function_names("job.py.memprof") == {"<module>", "block", "chosen", "Net.forward", "Base.apply"}
    assert units("job.py.memprof", "C", "net", "peak") == (3, 4)
    assert units("job.py.memprof", "D", "live") == 1


@pytest.mark.parametrize(
    ("options", "functions"),
    [
        (["-l"], set()),
        (["-p", "Net.forward,blocks"], {"Net.forward", "block"}),
        (["-p", "parts/", "-p", "__main__.Net"], {"Base.apply", "Net.forward"}),
        (["-p", "Layer.apply", "-p", "blocks:block"], {"Base.apply", "block"}),
        (["-p", "job.py"], {"<module>", "Net.forward"}),
    ],
)
def test_choosing_what_is_profiled(options, functions, job):
    memprof(*options, job)
    assert function_names("job.py.memprof") == {"chosen", *functions}
    assert as_dict("job.py.memprof")["warnings"] == []


def test_kernprofs_builtin_and_table_options(folder):
    write(
        "job.py",
        "from blocks import *\n@profile\ndef work():\n    return block(2)\n@profile\ndef idle(): pass\nwork(), idle()",
    )
    result = memprof("-lvz", "-u", "MiB", "-o", "named.out", "job.py")
    assert "Total memory: 8.000 MiB" in result.stdout and "idle" not in result.stdout
    assert function_names("named.out") == {"work", "idle"}


def test_a_command_and_a_target_inside_torch(folder):
    code = "import torch\nlayer = torch.nn.Linear(1024, 1024, False, 'cuda')  # A"
    memprof("-p", "torch.nn.Linear.__init__,__main__", "-c", code)
    assert function_names("command.memprof") == {"<module>", "Linear.__init__"}
    assert units("command.memprof", "A", "net", "live") == (1, 0)


def test_the_variable(job):
    assert python(job, env={"LINE_MEMPROF": "0"}).stderr == "" and not os.path.exists("job.py.memprof")
    assert "job.py:7" in python(job, env={"LINE_MEMPROF": "1"}).stderr
    assert units("job.py.memprof", "A", "net", "live") == (1, 1)


def test_the_script_configures_the_allocator_first(folder):
    source = """
        import os
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "backend:cudaMallocAsync"
        from blocks import *
        x = block()  # A
    """
    result = memprof("-p", "job.py,torch.nn.Linear.forward", write("job.py", source))
    assert "4.2 MB net" in result.stderr and "peak unknown" in result.stderr
    assert line("job.py.memprof", "A")["memory"]["cuda:0"]["peak"] is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["jbo.py"], "Did you mean job.py"),
        (["veiw", "x"], "Did you mean view?"),
        ([], "Give a script"),
        (["-m", "blokcs"], "Did you mean blocks"),
        (["-p", "Net.froward", "job.py"], "Did you mean forward?"),
        (["-p", "forward", "job.py"], "Did you mean Net.forward?"),
        (["-p", "parts.layers.Bsae", "job.py"], "Did you mean Base?"),
        (["-p", "parts.layres", "job.py"], "Did you mean layers?"),
        (["-p", "parts/layer.py", "job.py"], "Did you mean parts/layers.py?"),
        (["-o", "absent/out.memprof", "job.py"], "Cannot write"),
        (["-o", "/proc/out.memprof", "job.py"], "Cannot write"),
        (["-o", "parts", "job.py"], "it is a folder"),
        (["-o", "job.py", "job.py"], "the program itself"),
        (["-i", "0", "job.py"], "above zero"),
        (["--gpu-count", "2", "job.py"], "need --dry-run"),
    ],
)
def test_bad_input_is_refused_before_the_program_starts(arguments, message, job, folder):
    assert message in refusal(*arguments)
    assert not list(folder.glob("*.memprof"))


def test_a_name_that_only_an_import_can_refute(job):
    assert "Did you mean apply?" in memprof("-p", "Layer.aply", job, status=2).stderr
    assert units("job.py.memprof", "A") == 1


@pytest.mark.parametrize(
    ("encoding", "header", "newline"),
    [("utf-8-sig", "", "\n"), ("utf-8", "\f\n", "\r\n"), ("cp1251", "# coding: cp1251\n", "\n")],
)
def test_source_shows_as_written(encoding, header, newline, folder):
    source = f"{header}@profile\ndef вес():\n    return 'данные'  # A\nвес()\n"
    (folder / "опыт 1.py").write_text(source, encoding=encoding, newline=newline)
    assert "    return 'данные'  # A\n" in memprof("-lv", "опыт 1.py").stdout
    assert line("опыт 1.py.memprof", "A")["function"] == "вес"


def test_compiled_code_is_marked(folder):
    script = """
        from blocks import *
        @torch.compile(fullgraph=True, backend="eager")
        def gate(x):
            return x.sin() * x.cos()  # A
        @torch.compile(backend="eager")
        def broken(x):
            y = x.sin()
            print(end="")
            return y.cos()
        x = block()
        gate(x), broken(x)
        out = gate(x)  # B
        assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 3
    """
    assert "Warning" not in memprof(write("job.py", script)).stderr
    assert units("job.py.memprof", "B") == 1 and line("job.py.memprof", "A")["compiled"]
    assert not any("resume" in name for name in function_names("job.py.memprof"))


def test_a_debugger_started_by_the_script(folder):
    script = """
        import sys
        from blocks import *
        seen, x = [], block()
        def debugger(frame, event, argument):
            seen.extend([event] * (frame.f_code.co_name == "work"))
            return debugger
        def work():
            return x + 1  # A
        sys.settrace(debugger)
        y = x + 2  # B
        kept = work()
        sys.settrace(None)
        z = x + 3  # C
        assert seen == ["call", "line", "return"]
    """
    memprof(write("job.py", script))
    assert [units("job.py.memprof", tag) for tag in "ABC"] == [1, 1, 1]


def test_an_unedited_trainer_script(folder):
    script = f"""
        from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments
        name = {pretrained("distilbert/distilgpt2")!r}
        tokens = AutoTokenizer.from_pretrained(name)("The cat sat on the mat. " * 30).input_ids
        model = AutoModelForCausalLM.from_pretrained(name)
        arguments = TrainingArguments("out", max_steps=3, save_strategy="no", report_to=[], disable_tqdm=True)
        trainer = Trainer(model, arguments, train_dataset=[{{"input_ids": tokens, "labels": tokens}}] * 24)  # A
        trainer.train()  # B
    """
    printed = memprof(write("train.py", script), env={"CUDA_VISIBLE_DEVICES": "0"}).stderr
    summary = printed[re.search("DRY RUN|cuda:0: peak", printed).start() : printed.index("Saved.")].splitlines()
    assert len(summary) < 24
    assert any("optimizer.step(" in row for row in summary)
    assert any("from train.py:7" in row for row in summary) and "  edit train.py:5" in summary
    assert units("train.py.memprof", "A") * U == pytest.approx(81_912_576 * 4, rel=0.02)


def test_library_code_that_first_ran_at_import(folder):
    library = """
        def make(device):
            import torch
            return torch.zeros(2**20, device=device)  # A
        make("cpu")
    """
    write("site-packages/library.py", library)
    write("job.py", "import torch, library\ntorch.cuda.init()\nkept = library.make('cuda')  # B")
    result = memprof("job.py", env={"PYTHONPATH": str(folder / "site-packages")})
    assert units("job.py.memprof", "A", "net", "live") == (1, 1) and "from job.py:3" in result.stderr


@pytest.mark.parametrize("brings_a_profiler", [False, True])
def test_marking_nothing_is_explained_unless_the_program_profiles_itself(brings_a_profiler, folder):
    code = "import line_memprof\nwith line_memprof.LineProfiler(): pass" if brings_a_profiler else "pass"
    assert ("No code was profiled" in memprof("-l", "-c", code).stderr) != brings_a_profiler
