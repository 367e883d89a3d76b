"""The guard for files, with no torch: random operations, other writers, tools, `--keep` and endings."""

import ctypes
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
from support import ROOT, memprof, python, refusal, tree, wait_for_janitors, without_dry_run, write

from line_memprof import load_stats

FILES = ["model.pt", "nameless", "config.json", "train.log", "notes", "logs/train.log", "checkpoint-1/model.pt"]
FILES += ["out/model.pt", "out/best/nameless", "out/config.json", "out/notes", "out/latest", "checkpoint-1/train.log"]
OPERATIONS = ROOT / "tests/dry_run/file_operations.py"
needs_landlock = pytest.mark.skipif(ctypes.CDLL(None).syscall(444, None, 0, 1) < 2, reason="the kernel has no Landlock")


@pytest.fixture(params=["same disk"])
def scratch(request):
    """The folder for temporary files, on the file system of the user's folder or on another."""
    with tempfile.TemporaryDirectory(dir="/dev/shm" if request.param == "other disk" else None) as name:
        yield Path(name)
        wait_for_janitors(name)


on_either_disk = pytest.mark.parametrize("scratch", ["same disk", "other disk"], indirect=True)


@pytest.fixture
def guarded(scratch):
    def start(*arguments, **options):
        command = [sys.executable, "-m", "line_memprof", "--dry-run", "-lqo", os.devnull, *map(str, arguments)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        environment = {**os.environ, "TMPDIR": str(scratch)}
        return subprocess.Popen(command, env=environment, text=True, start_new_session=True, **pipes, **options)

    return start


def finish(process, status=0):
    output, errors = process.communicate(timeout=120)
    assert process.returncode == status, errors
    return output, errors


def fill(folder):
    for name in FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"old {name}\n")
    (folder / "latest").symlink_to("checkpoint-1")
    return folder


def compile_c(source, *options):
    subprocess.run(["cc", "-w", "-x", "c", "-", *options], input=source, text=True, check=True)


@on_either_disk
@pytest.mark.parametrize("seed", range(int(os.environ.get("FILE_SEEDS", 5))))
def test_random_children_see_their_changes_and_make_none(tmp_path, guarded, scratch, seed):
    """Every other one is killed at a random point."""
    program = OPERATIONS, seed + 1000 * (scratch.parent == Path("/dev/shm")), 120
    expected = python("-S", *program, cwd=fill(tmp_path / "plain")).stdout.splitlines()
    before = tree(folder := fill(tmp_path / "guarded"))

    rng, process = random.Random(seed), guarded(*program, cwd=folder)
    for line in expected[: rng.randrange(120) if seed % 2 else None]:
        assert process.stdout.readline().rstrip("\n") == line
    time.sleep(rng.random() / 200)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    wait_for_janitors(scratch)
    assert tree(folder) == before


@on_either_disk
@pytest.mark.parametrize("seed", range(100, 100 + int(os.environ.get("FILE_SEEDS", 3))))
def test_what_is_kept_ends_as_in_a_plain_run_and_the_rest_as_it_began(tmp_path, guarded, seed):
    kept = random.Random(seed).sample(
        ["out", "out/best", "logs", "staging", "checkpoint-2", "model.pt", "temporary"], 3
    )

    def contents(folder, *, of_kept):
        entries = {name: entry[:2] for name, entry in tree(folder).items()}
        is_kept = {name: any(Path(name).is_relative_to(path) for path in kept) for name in entries}
        return {name: entry for name, entry in entries.items() if is_kept[name] == of_kept}

    plain, folder = fill(tmp_path / "plain"), fill(tmp_path / "guarded")
    before = contents(folder, of_kept=False)
    expected = python("-S", OPERATIONS, seed, 120, cwd=plain).stdout
    assert finish(guarded(*(f"--keep={path}" for path in kept), OPERATIONS, seed, 120, cwd=folder))[0] == expected
    assert contents(folder, of_kept=True) == contents(plain, of_kept=True)
    assert contents(folder, of_kept=False) == before


@on_either_disk
def test_native_writers_are_guarded(folder, guarded, scratch):
    source = r"""
        #include <fcntl.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        #include <fstream>
        const char weights[] = "PK\3\4 archive/data.pkl pretend";
        int main() {
          FILE* file = fopen("model.pt", "wb");
          fputs(weights, file), fclose(file);
          file = fopen("by_fwrite", "wb");
          fwrite(weights, 1, sizeof weights, file), fclose(file);
          std::ofstream("by_stream") << weights;
          char name[] = "temporaryXXXXXX";
          if (write(mkstemp(name), weights, sizeof weights) < 0 || rename(name, "out/model.pt")) return 1;
          if (syscall(SYS_unlinkat, AT_FDCWD, "nameless", 0) || remove("checkpoint-1/model.pt")) return 2;
          if (syscall(SYS_renameat2, AT_FDCWD, "out", AT_FDCWD, "checkpoint-1", RENAME_EXCHANGE)) return 3;
          return system("grep -c pretend model.pt by_fwrite by_stream checkpoint-1/model.pt; ls out");
        }
    """
    subprocess.run(["c++", "-O1", "-D_FORTIFY_SOURCE=2", write("writer.cpp", source), "-o", "writer"], check=True)
    before = tree(fill(folder))
    output, _ = finish(guarded("./writer"))
    assert output.split() == ["model.pt:1", "by_fwrite:1", "by_stream:1", "checkpoint-1/model.pt:1", "train.log"]
    assert tree(folder) == before


CHANGES_ALL_IT_CAN = r"""
    #include <fcntl.h>
    #include <stdio.h>
    #include <sys/stat.h>
    #include <unistd.h>
    int main() {
      write(open("model.pt", O_WRONLY | O_TRUNC), "x", 1), truncate("notes", 0);
      creat("new", 0644), mkdir("folder", 0755);
      unlink("nameless"), rename("config.json", "moved"), link("train.log", "logs/link"), symlink("notes", "alias");
      chmod("train.log", 0), utimensat(AT_FDCWD, "out", 0, 0), fchmod(open("notes", O_RDONLY), 0);
      write(open("logs/train.log", O_WRONLY | O_TRUNC), "kept", 4);
      return puts("ran") < 0;
    }
"""


def test_a_static_program_changes_only_what_is_kept(folder, guarded):
    compile_c(CHANGES_ALL_IT_CAN, "-static", "-o", "static")
    script = """
        import os, subprocess
        subprocess.run(["./static"], env={}, check=True)
        assert os.waitpid(os.posix_spawn("static", ["static"], {}), 0)[1] == 0
        assert os.system("env -i ./static") == 0
    """
    before = tree(fill(Path(write("job.py", script)).parent))
    assert finish(guarded("--keep", "logs", "job.py"))[0].split() == ["ran"] * 3
    after = tree(folder)
    assert after.pop("logs/train.log")[0] == (before["logs/train.log"][0] if needs_landlock.args[0] else b"kept")
    assert after == {name: entry for name, entry in before.items() if name != "logs/train.log"}


@needs_landlock
def test_the_kernel_refuses_a_call_that_goes_round_the_guard(folder, guarded):
    before = tree(fill(folder))
    script = "import ctypes; libc = ctypes.CDLL('libc.so.6'); print(libc.unlink(b'notes'), libc.creat(b'model.pt', 0))"
    assert finish(guarded("-c", script))[0].split() == ["-1", "-1"]
    assert tree(folder) == before


TOOLS = {
    "g++": """
        echo 'extern "C" int answer() { return 42; }' > answer.cpp && g++ -shared -fPIC answer.cpp -o answer.so
        python -Ic 'import ctypes; print(ctypes.CDLL("./answer.so").answer())'
        mkdir bin && echo 'int main() { return 0; }' | g++ -x c++ - -o bin/made && PATH=bin:$PATH env made
    """,
    "nvcc": "echo '__global__ void kernel() {}' > kernel.cu && nvcc -c kernel.cu -o kernel.o && test -s kernel.o",
    "ninja": r"""
        printf 'rule copy\n command = cp $in $out\nbuild build/a: copy notes\nbuild b: copy build/a\n' > build.ninja
        ninja > /dev/null && cat b && ninja
    """,
    "make": r"""
        unset MAKEFLAGS MAKELEVEL
        printf 'all: $(wildcard *.in)\n\tcat $^ > all\n' > Makefile; echo 1 > a.in; make -s; make -q; cat all
    """,
    "git": """
        git() { command git -c user.name=test -c user.email=test@example.com -c init.defaultBranch=main "$@"; }
        git init -q && git add . && git commit -qm first && git mv out moved && git commit -qm second
        git gc -q && git checkout -q HEAD~ && git clone -q . clone && git fsck && git status --short && ls clone/out
    """,
    "tar": "tar czf all.tgz out latest; rm -r out; mkdir copy; tar xzf all.tgz -C copy; tar xzf all.tgz; ls -R",
    "sqlite3": """
        sqlite3 runs.db 'pragma journal_mode=wal; create table runs(score); insert into runs values(1)'
        sqlite3 runs.db 'insert into runs values(2); vacuum; select sum(score) from runs'
    """,
}


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_works_as_it_does_outside(tmp_path, guarded, tool):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}")
    command = ["bash", "-ec", TOOLS[tool].replace("python", sys.executable)]
    expected = subprocess.run(command, cwd=fill(tmp_path / "plain"), check=True, capture_output=True, text=True).stdout
    before = tree(folder := fill(tmp_path / "guarded"))
    assert finish(guarded(*command, cwd=folder))[0] == expected
    assert tree(folder) == before


def test_a_library_still_finds_others_by_its_own_runpath(folder, guarded):
    os.mkdir("private")
    compile_c("int inner;", "-shared", "-o", "private/libinner.so")
    outer = '#include <dlfcn.h>\nint finds() { return dlopen("libinner.so", RTLD_NOW) != 0; }'
    compile_c(outer, "-shared", "-fPIC", "-Wl,-rpath,$ORIGIN/private", "-o", "outer.so")
    assert finish(guarded("-c", "import ctypes; print(ctypes.CDLL('./outer.so').finds())"))[0] == "1\n"


def test_shared_memory_sockets_and_new_modules(folder, guarded):
    script = """
        import multiprocessing, os, sys
        from multiprocessing import shared_memory

        def child(name, lock, numbers):
            with lock:
                memory = shared_memory.SharedMemory(name)
                memory.buf[0] = 7
                numbers.append(8)

        if __name__ == "__main__":
            context, memory = multiprocessing.get_context("spawn"), shared_memory.SharedMemory(create=True, size=16)
            with context.Manager() as manager:
                lock, numbers = context.Lock(), manager.list()
                process = context.Process(target=child, args=(memory.name, lock, numbers))
                process.start(), process.join()
                print("number = 9", file=open("generated.py", "w"), flush=True)
                import generated
                print(memory.name, memory.buf[0], numbers[0], generated.number, flush=True)
            input()
            memory.unlink()
    """
    process = guarded(write("job.py", script))
    name, *numbers = process.stdout.readline().split()
    assert numbers == ["7", "8", "9"] and not os.path.exists(f"/dev/shm/{name}")
    process.stdin.write("\n")
    finish(process)
    assert os.listdir() == ["job.py"]


def test_the_last_line_says_what_was_held_back_and_where_it_is(folder, guarded, scratch):
    script = """
        import os, shutil, sqlite3
        shutil.rmtree("checkpoint-1")
        open("notes", "r+").close()
        for name in "results.json", "logs/train.log":
            print("pretend", file=open(name, "w"))
    """
    fill(folder)
    (sentence,) = finish(guarded(write("job.py", script)))[1].splitlines()
    assert "4 files were held back" in sentence and "--keep" in sentence
    wait_for_janitors(scratch)
    place = Path(re.search(r"read in (\S+)", sentence)[1])
    assert (place / "results.json").read_text() == (place / "logs/train.log").read_text() == "pretend\n"
    assert finish(guarded("-c", "import json"))[1] == ""


@on_either_disk
def test_our_own_outputs_and_redirected_streams_are_real(folder, scratch):
    script = """
        import os, line_memprof
        os.makedirs("out/new")
        print("pretend", file=open("out/new/log", "w"))
        line_memprof.LineProfiler().dump_stats("out/new/step.memprof")
        print("to stdout", file=open("/dev/stdout", "a"))
    """
    command = [sys.executable, "-m", "line_memprof", "--dry-run", "-q", write("job.py", script)]
    Path("job.py.memprof").touch(0o600)
    with open("printed", "w") as output:
        subprocess.run(command, stdout=output, check=True, env={**os.environ, "TMPDIR": str(scratch)})
    assert os.listdir("out/new") == ["step.memprof"] and Path("printed").read_text() == "to stdout\n"
    assert load_stats("out/new/step.memprof").document["dry_run"] and load_stats("job.py.memprof").document["dry_run"]
    assert os.stat("job.py.memprof").st_mode & 0o777 == 0o600


def test_keep_is_refused_where_it_could_not_be_honoured(folder, guarded):
    assert "--dry-run" in refusal("--keep", "logs", "-c", "")
    assert "empty path" in refusal("--dry-run", "--keep", "", "-c", "")
    inner = "-m", "line_memprof", "--dry-run", "--keep", "logs", "-c", "open('logs', 'w')"
    assert "inside another dry run" in finish(guarded(*inner), status=2)[1]
    finish(guarded("--keep", "logs", *inner))
    assert os.path.exists("logs")


def test_the_next_start_clears_up_if_everything_was_killed(folder, guarded, scratch):
    leave_scraps = f"os.symlink('nowhere', 'link'); py_compile.compile({str(write('helper.py', ''))!r})"
    process = guarded("-c", f"import os, py_compile; {leave_scraps}; print(flush=True); input()")
    process.stdout.readline()
    for other in psutil.process_iter(["environ"]):  # the janitor first
        if (other.info["environ"] or {}).get("TMPDIR") == str(scratch) and other.pid != process.pid:
            other.kill()
    process.kill()
    process.communicate()
    assert list(scratch.glob("*/*/alive"))
    memprof("-o", os.devnull, "-c", "", env={"TMPDIR": str(scratch), **without_dry_run()})
    assert list(scratch.glob("*/*")) == []


def test_a_trial_ends_with_the_fit_that_is_killed(folder, scratch):
    script = """
        import os, subprocess, time
        print(os.getpid(), subprocess.Popen(["sleep", "100"], start_new_session=True).pid, flush=True)
        time.sleep(100)
    """
    command = [sys.executable, "-m", "line_memprof", "fit", write("job.py", script)]
    with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(scratch)}, stderr=subprocess.DEVNULL) as fit:
        while not (printed := "".join(log.read_text() for log in scratch.glob("*/log"))).endswith("\n"):
            assert fit.poll() is None
            time.sleep(0.05)
        processes = [psutil.Process(int(number)) for number in printed.split()]
        fit.kill()
    deadline = time.monotonic() + 20
    while list(scratch.glob("*/*")):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert all(not one.is_running() or one.status() == psutil.STATUS_ZOMBIE for one in processes)


def test_zeros_take_no_disk(folder, guarded):
    script = """
        import os
        with open("model.pt", "wb") as file:
            file.write(b"head"), file.write(bytes(1 << 26)), file.write(b"tail")
        assert open("model.pt", "rb").read() == b"head" + bytes(1 << 26) + b"tail"
        assert os.stat("model.pt").st_blocks * 512 < 1 << 22
    """
    finish(guarded(write("job.py", script)))
