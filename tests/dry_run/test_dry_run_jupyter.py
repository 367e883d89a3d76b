"""Jupyter under --dry-run: its server saves for real, and its kernels are pretend."""

import contextlib
import json
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest
from support import memprof, without_dry_run

from line_memprof import load_stats

pytest.importorskip("jupyter_server")
from jupyter_client import BlockingKernelClient

CELL = """
import torch, settings
%load_ext line_memprof
%memprof -D cell.memprof -T cell.txt block = torch.zeros(settings.SIZE, device="cuda")
torch.save(block, "model.pt")
assert "T4" in torch.cuda.get_device_name()
"""


@contextlib.contextmanager
def jupyter(home, *program):
    """Gives a function that calls the server's API."""
    names = "JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR"
    variables = os.environ | dict.fromkeys(names, str(home)) | without_dry_run()
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--IdentityProvider.token=made-up"]
    command = [sys.executable, "-m", "line_memprof", "--dry-run", "--gpu", "T4", "-l", *program, *options]
    with subprocess.Popen(command, env={name: value for name, value in variables.items() if value}) as server:
        try:
            while not (found := [text for path in home.glob("jpserver-*.json") if (text := path.read_text())]):
                assert server.poll() is None
                time.sleep(0.1)

            def call(method, path, /, **body):
                url, headers = f"{json.loads(found[0])['url']}api/{path}", {"Authorization": "token made-up"}
                request = urllib.request.Request(url, json.dumps(body).encode(), headers, method=method)
                return json.loads(urllib.request.urlopen(request).read() or "{}")

            yield call
        finally:
            server.terminate()


def check_server(folder, home, *program):
    for name in "settings.py", "model.pt", "old.txt":
        Path(name).write_text("real")
    with jupyter(home, *program) as call:
        call("PUT", "contents/settings.py", type="file", format="text", content="SIZE = 1024")
        call("PATCH", "contents/old.txt", path="new.txt")
        assert Path("settings.py").read_text() == "SIZE = 1024" and Path("new.txt").exists()

        kernel = call("POST", "kernels")["id"]
        client = BlockingKernelClient(connection_file=str(home / f"kernel-{kernel}.json"))
        client.load_connection_file()
        client.start_channels()
        reply = client.execute(CELL, reply=True, timeout=200)["content"]
        client.stop_channels()
        assert reply["status"] == "ok", reply
        call("DELETE", f"kernels/{kernel}")
    assert Path("model.pt").read_text() == "real"
    assert load_stats("cell.memprof").document["devices"]["cuda:0"]["peak"] == 4096
    files = {path.name for path in folder.iterdir() if path.is_file()}
    assert files == {"settings.py", "model.pt", "new.txt", "cell.memprof", "cell.txt"}


def test_the_editor_saves_and_the_kernel_does_not(folder, tmp_path_factory):
    check_server(folder, tmp_path_factory.mktemp("jupyter"), "jupyter", "server")


def test_a_server_that_would_lose_edits_does_not_start(folder):
    result = memprof("--dry-run", "-lq", "sh", "-c", f"{sys.executable} -m jupyter_server --ip=127.0.0.1", status=1)
    assert "memprof --dry-run -l -m jupyterlab" in result.stderr
