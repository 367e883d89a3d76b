"""What a dry run may reach, and what it may not. Every server here is the test's own, on loopback."""

import contextlib
import importlib.util
import json
import os
import shutil
import socket
import subprocess

import pytest
from servers import hub_variables, serving
from support import memprof, refusal, write

from line_memprof import load_stats


@pytest.fixture
def server():
    with serving() as server:
        yield server


def dry_run(script, *arguments, options=(), **others):
    return memprof("--dry-run", "-lq", *options, write("job.py", script), *arguments, **others)


HTTPX = "httpx2" if importlib.util.find_spec("httpx2") else "httpx"
# Each defines `request(method)`, and keeps its connection where it can.
CLIENTS = {
    "http.client": """
        import http.client
        connection = http.client.HTTPConnection(url.split("/")[2])
        def request(method):
            try:
                connection.request(method, "/file", body=b"loss" if method == "POST" else None)
                return connection.getresponse().read()
            except OSError:
                connection.close()
                raise
    """,
    "urllib": """
        import urllib.request
        request = lambda method: urllib.request.urlopen(url, b"loss" if method == "POST" else None).read()
    """,
    "requests": """
        import requests
        session = requests.Session()
        request = lambda method: session.request(method, url, data=b"loss" if method == "POST" else None).content
    """,
    HTTPX: f"""
        import {HTTPX}
        client = {HTTPX}.Client()
        request = lambda method: client.request(method, url).content
    """,
    f"{HTTPX}.async": f"""
        import asyncio, {HTTPX}
        client, loop = {HTTPX}.AsyncClient(), asyncio.new_event_loop()
        request = lambda method: loop.run_until_complete(client.request(method, url)).content
    """,
    "aiohttp": """
        import asyncio, aiohttp, functools
        loop, session = asyncio.new_event_loop(), functools.cache(aiohttp.ClientSession)
        async def fetch(method):
            async with session().request(method, url) as response:
                return await response.read()
        request = lambda method: loop.run_until_complete(fetch(method))
    """,
}
TRIES_BOTH = """
        for method in "POST", "GET", "POST", "DELETE", "GET":
            try:
                print(request(method).decode())
            except Exception as error:
                print("refused")
"""


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_downloads_and_sends_nothing(folder, server, client):
    pytest.importorskip(client.partition(".")[0])
    tries = TRIES_BOTH if client != "urllib" else TRIES_BOTH.replace("DELETE", "POST")
    result = dry_run(f"        url = '{server.url}/file'" + CLIENTS[client] + tries)
    assert result.stdout.split() == ["refused", "data", "refused", "refused", "data"]
    assert server.writes == [] and len(server.requests) == 2
    assert server.address in result.stderr and "--allow-network" in result.stderr
    assert server.address in load_stats("job.py.memprof").document["run"]["refused"]


@pytest.mark.parametrize(
    ("tool", "downloading", "sending"), [("curl", "-sSfL", "-sd loss"), ("wget", "-qO-", "-qO- --post-data=loss")]
)
def test_a_download_tool_does_the_same(folder, server, tool, downloading, sending):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}")
    commands = f"{tool} {downloading} {server.url}/file && ! {tool} {sending} {server.url}/file"
    assert memprof("--dry-run", "-q", "sh", "-c", commands).stdout == "data"
    assert [method for method, *_ in server.requests] == ["GET"]


SOCKETS = {
    "tcp": (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
    "udp": (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
    "file": (socket.AF_UNIX, socket.SOCK_STREAM, "stream.sock"),
    "datagrams to a file": (socket.AF_UNIX, socket.SOCK_DGRAM, "datagram.sock"),
    "abstract": (socket.AF_UNIX, socket.SOCK_STREAM, f"\0line_memprof-test-{os.getpid()}"),
}
SENDS = """
    import ast, socket, sys
    def sends(family, kind, address):
        outcomes = set()
        ways = [lambda client: (client.connect(address), client.send(b"loss"))]
        if kind == socket.SOCK_DGRAM:
            ways += [lambda client: client.sendto(b"loss", address)]
            ways += [lambda client: client.sendmsg([b"loss"], [], 0, address)]
        for way in ways:
            try:
                outcomes.add(bool(way(socket.socket(family, kind))))
            except ConnectionRefusedError:
                outcomes.add(False)
        return outcomes

    for family, kind, address in ast.literal_eval(sys.argv[1]):
        own = socket.socket(family, kind)
        own.bind(address + "2" if isinstance(address, str) else (address[0], 0))
        if kind == socket.SOCK_STREAM:
            own.listen()
        assert sends(family, kind, own.getsockname()) == {True}
        assert (own.accept()[0] if kind == socket.SOCK_STREAM else own).recv(4) == b"loss"
        print(*sends(family, kind, address))
"""


@pytest.mark.parametrize("is_allowed", [False, True])
def test_a_run_reaches_its_own_sockets_and_others_only_if_allowed(folder, is_allowed):
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.socket(family, kind)) for family, kind, _ in SOCKETS.values()]
        for listener, (_, kind, address) in zip(listeners, SOCKETS.values(), strict=True):
            listener.bind(address)
            listener.setblocking(False)
            if kind == socket.SOCK_STREAM:
                listener.listen()
        names = [name.decode() if isinstance(name := one.getsockname(), bytes) else name for one in listeners]
        addresses = [(int(one.family), int(one.type), name) for one, name in zip(listeners, names, strict=True)]
        result = dry_run(SENDS, repr(addresses), options=["--allow-network"] * is_allowed)
        assert result.stdout.split() == [str(is_allowed)] * len(SOCKETS)
        for listener in listeners:
            with contextlib.nullcontext() if is_allowed else pytest.raises(BlockingIOError):
                listener.accept()[0].close() if listener.type == socket.SOCK_STREAM else listener.recv(4)
    assert not os.path.exists("stream.sock2")


def test_neither_a_bare_environment_nor_a_static_program_gets_out(folder, server):
    source = r"""
        #include <arpa/inet.h>
        #include <errno.h>
        #include <stdlib.h>
        int main(int count, char** words) {
          struct sockaddr_in address = {AF_INET, htons(atoi(words[1])), {htonl(INADDR_LOOPBACK)}};
          int client = socket(AF_INET, SOCK_STREAM, 0);
          return connect(client, (void*)&address, sizeof address) == 0 || errno != ECONNREFUSED;
        }
    """
    for name, options in ("static", ["-static"]), ("dynamic", []):
        subprocess.run(["cc", "-x", "c", "-", "-o", name, *options], input=source, text=True, check=True)
    port = server.server_port
    memprof("--dry-run", "-q", "sh", "-c", f"env -i ./static {port} && env -i ./dynamic {port}")
    memprof("--dry-run", "--allow-network", "-q", "sh", "-c", f"! ./static {port} && ! ./dynamic {port}")


def test_fit_names_the_address_and_takes_the_option(folder, server):
    script = f"""
        import torch, urllib.request
        loss = torch.ones(1, device="cuda")
        urllib.request.urlopen("{server.url}/file", b"loss")
    """
    message = memprof("fit", write("job.py", script), status=2).stderr.splitlines()[-1]
    assert f"sent nothing to {server.address}" in message and "--allow-network" in message and server.writes == []
    assert json.loads(memprof("fit", "--format", "json", "--allow-network", "job.py").stdout)["fits"]
    assert len(server.writes) == 1
    assert "--dry-run" in refusal("--allow-network", "job.py")


def test_a_job_that_pushes_to_the_hub_goes_on(folder, server):
    pytest.importorskip("datasets")
    script = """
        import datasets, huggingface_hub, torch
        from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments
        config = LlamaConfig(vocab_size=2048, hidden_size=64, intermediate_size=64, num_hidden_layers=1)
        model = LlamaForCausalLM(config)
        arguments = TrainingArguments("out", max_steps=2, save_steps=1, push_to_hub=True, disable_tqdm=True)
        data = datasets.Dataset.from_list([{"input_ids": [1] * 8, "labels": [1] * 8}] * 16)
        trainer = Trainer(model, arguments, train_dataset=data)
        trainer.train()
        trainer.push_to_hub()
        model.push_to_hub("me/model", revision="trial")
        data.push_to_hub("me/data")
        file = {"path_or_fileobj": b"0", "path_in_repo": "score", "repo_id": "me/model"}
        huggingface_hub.upload_file(**file, run_as_future=True).result()
        huggingface_hub.ModelCard("---\\nlicense: mit\\n---").push_to_hub("me/model")
    """
    result = dry_run(script, env=hub_variables(server, folder / "home"))
    document = load_stats("job.py.memprof").document
    assert server.writes == [] and "refused" not in document["run"] and document["verdict"]["outcome"] == "fits"
    assert "nothing is pushed to me/model" in result.stderr
