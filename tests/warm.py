"""Runs a test's program in a fork of a process that has imported torch already, which saves most of its time.

The fork ends as any Python does, with its exit handlers and its status. What it cannot show is torch's own import. So a
test of that passes `cold=True` to support.py's `python`, and a run with its own environment or launcher is always cold.
"""

import functools
import json
import os
import re
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

_COMPILER = "torch._inductor.compile_fx"
# The first of these whose pattern a program's text matches is used.
PRELOADS = {
    r"transformers|peft": f"transformers.trainer transformers.models.llama.modeling_llama peft {_COMPILER}",
    r"\.compile\b|optim\b": _COMPILER,
    r"\btorch\b|blocks import": "torch",
}
_START_AGAIN = {"--dry-run", "fit", "advise", "doctor", "view", "diff", "python"}


def modules_for(arguments, folder):
    """What to import ahead for `python ARGUMENTS`, or None if it has to start cold."""
    is_memprof = arguments[:2] == ["-m", "line_memprof"]
    rest = arguments[2:] if is_memprof else arguments
    if _START_AGAIN & set(rest) or "-m" in rest or (not is_memprof and not rest[0].endswith(".py")):
        return None
    scripts = [Path(folder, word) for word in rest if word.endswith(".py")]
    text = "".join(script.read_text(errors="replace") for script in scripts if script.is_file())
    if re.search(r"environ\[.*\] =|environ\.(update|setdefault)", text):  # torch reads some variables as it is imported
        return None
    choices = (modules for pattern, modules in PRELOADS.items() if re.search(pattern, text))
    return next(filter(_server, choices), None)


@functools.cache
def _server(modules):
    """None if importing them starts CUDA, which its forks then could not use."""
    # Under this name its frames are nobody's, as Python's own start-up is.
    start = f"exec(compile(open({__file__!r}).read(), '<frozen warm>', 'exec'))"
    variables = os.environ | {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}  # else asking for a GPU spoils CUDA for forks
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", start, *modules.split()]
    server = subprocess.Popen(command, env=variables, cwd="/", text=True, **pipes)
    if json.loads(server.stdout.readline()):
        server.communicate()
        return None
    return server


def run(modules, arguments, folder, timeout):
    server = _server(modules)
    with tempfile.NamedTemporaryFile() as output, tempfile.NamedTemporaryFile() as errors:
        request = [arguments, str(folder), dict(os.environ), output.name, errors.name, timeout]
        print(json.dumps(request), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        return subprocess.CompletedProcess(arguments, status, output.read().decode(), errors.read().decode())


def _serve():
    """Returns only in a fork, with the arguments that it is to run."""
    while line := sys.stdin.readline():
        arguments, folder, variables, output, errors, timeout = json.loads(line)
        if child := os.fork():
            signal.signal(signal.SIGALRM, lambda *_, child=child: os.kill(child, signal.SIGKILL))
            signal.alarm(timeout)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            signal.alarm(0)
            print(status, flush=True)
            continue
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(variables)
        for number, path in enumerate((os.devnull, output, errors)):
            os.dup2(descriptor := os.open(path, os.O_RDWR | os.O_APPEND), number)
            os.close(descriptor)
        tempfile.tempdir = None
        return arguments
    os._exit(0)


if __name__ == "__main__":
    import gc

    for module in sys.argv[1:]:
        __import__(module)
    print(json.dumps(sys.modules["torch"].cuda.is_initialized()), flush=True)
    gc.freeze()  # so that a fork's collections do not copy every page
    words = _serve()
    sys.orig_argv = [sys.executable, *words]
    if words[0] == "-m":
        sys.argv, sys.path[0] = words[1:], os.getcwd()
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[0] = words, os.path.dirname(os.path.abspath(words[0]))
        runpy.run_path(words[0], run_name="__main__")
