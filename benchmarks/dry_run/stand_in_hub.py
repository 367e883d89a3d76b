"""A model hub on loopback. Its weights are made up as they are read, so it serves a 70B Llama from no disk.

    python benchmarks/dry_run/stand_in_hub.py    # prints the URL to put in HF_ENDPOINT

It has stand-in/llama-70b and stand-in/llama-tiny. Like the real hub, it redirects to another origin for weights,
and a redirect that was got with one Range is refused for any other.
GET /sent gives the requests for weights so far, and their bytes.
"""

import contextlib
import hashlib
import json
import math
import re
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

COMMIT = "c0ffee00" * 5
VALUE = 0.5  # of every floating-point weight
ELEMENTS = {"BF16": struct.pack("<f", VALUE)[2:], "F32": struct.pack("<f", VALUE), "U8": b"\7"}
LLAMA_70B = {"vocab": 128_256, "hidden": 8192, "inner": 28_672, "layers": 80, "heads": 64, "shard_bytes": 5 * 10**9}
LLAMA_TINY = {"vocab": 2048, "hidden": 512, "inner": 1024, "layers": 2, "heads": 8, "shard_bytes": 7 * 10**6}


class Weights:
    """A safetensors file of these tensors, `{name: (dtype, shape)}`. It has a length, and can be sliced."""

    def __init__(self, tensors):
        header, self.parts, end = {"__metadata__": {"format": "pt"}}, [], 0
        for name, (dtype, shape) in sorted(tensors.items()):
            begin, end = end, end + math.prod(shape) * len(ELEMENTS[dtype])
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}
            self.parts.append((begin, end, ELEMENTS[dtype]))
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        self.head = struct.pack("<Q", len(text)) + text

    def __len__(self):
        return len(self.head) + self.parts[-1][1]

    def __getitem__(self, span):
        pieces = [self.head[span]]
        for begin, end, element in self.parts:
            first, last = max(span.start - len(self.head), begin), min(span.stop - len(self.head), end)
            if first < last:
                skipped = (first - begin) % len(element)
                pieces.append((element * ((last - first) // len(element) + 2))[skipped : skipped + last - first])
        return b"".join(pieces)


def llama(vocab, hidden, inner, layers, heads, shard_bytes):
    """A repository's files, by name."""
    shapes = {"model.embed_tokens": [vocab, hidden]}
    for layer in range(layers):
        parts = {f"self_attn.{name}_proj": [hidden, hidden] for name in "qo"}
        parts |= {f"self_attn.{name}_proj": [8 * hidden // heads, hidden] for name in "kv"}
        parts |= {"mlp.gate_proj": [inner, hidden], "mlp.up_proj": [inner, hidden], "mlp.down_proj": [hidden, inner]}
        parts |= {"input_layernorm": [hidden], "post_attention_layernorm": [hidden]}
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in parts.items()}
    shapes |= {"model.norm": [hidden], "lm_head": [vocab, hidden]}

    shards, room = [], 0
    for name, shape in shapes.items():
        if 2 * math.prod(shape) > room:
            shards.append({})
            room = shard_bytes
        shards[-1][f"{name}.weight"] = "BF16", shape
        room -= 2 * math.prod(shape)
    named = {f"model-{i:05}-of-{len(shards):05}.safetensors": shard for i, shard in enumerate(shards, 1)}
    index = {
        "metadata": {"total_size": 2 * sum(map(math.prod, shapes.values()))},
        "weight_map": {tensor: name for name, shard in named.items() for tensor in shard},
    }
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "bfloat16",
        "vocab_size": vocab,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": 8,
        "max_position_embeddings": 8192,
    }
    texts = {"config.json": json.dumps(config).encode(), "model.safetensors.index.json": json.dumps(index).encode()}
    return texts | {name: Weights(shard) for name, shard in named.items()}


def _etag(content):
    return (
        hashlib.sha256(content.head).hexdigest() if isinstance(content, Weights) else hashlib.sha1(content).hexdigest()
    )


class Hub:
    """Serves `{repository: {name: bytes or Weights}}` within a `with` block.

    `gated` maps repositories to their tokens. Those in `rangeless` ignore Range, and those in `xet` say that their
    weights are in Xet's storage, which is not served.
    """

    def __init__(self, repositories, gated=None, rangeless=(), xet=()):
        self.repositories, self.gated, self.rangeless, self.xet = repositories, gated or {}, rangeless, xet
        self.sent = []  # (repository, bytes) for each request for weights
        self.drops = 0  # so many of the next answers with weights are cut off halfway
        self._servers = [ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)]
        self.url = f"http://127.0.0.1:{self._servers[0].server_port}"
        self.storage_url = f"http://localhost:{self._servers[1].server_port}"

    def __enter__(self):
        for server in self._servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error):
        for server in self._servers:
            server.shutdown()
            server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):  # a client drops an answer that is too long for it
            super().handle()

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        hub, path = self.server.hub, unquote(urlsplit(self.path).path)
        if path == "/sent":
            return self.send_json({"requests": len(hub.sent), "bytes": sum(size for _, size in hub.sent)})
        match = re.fullmatch(r"/(api/models/|storage/)?([^/]+/[^/]+)(?:/(resolve|tree|revision)/[^/]+/?(.*))?", path)
        if not match or match[2] not in hub.repositories:
            return self.send(404, {"X-Error-Code": "RepoNotFound"})
        area, repository, action, name = match.groups()
        files, token = hub.repositories[repository], self.headers["Authorization"]
        if area == "storage/":
            if parse_qs(urlsplit(self.path).query).get("range", [self.headers["Range"]]) != [self.headers["Range"]]:
                return self.send(403, {})
            return self.send(400, {}) if token else self.send_weights(repository, files[name])
        if area and action == "tree":
            listed = {key: one for key, one in files.items() if not name or key.startswith(name + "/")}
            return self.send_json(
                [{"type": "file", "path": key, "size": len(one), "oid": _etag(one)[:40]} for key, one in listed.items()]
            )
        if area:
            return self.send_json({"id": repository, "sha": COMMIT, "siblings": [{"rfilename": one} for one in files]})
        if repository in hub.gated and token != f"Bearer {hub.gated[repository]}":
            return self.send(401, {"X-Error-Code": "GatedRepo"})
        if name not in files:
            return self.send(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        content, etag = files[name], _etag(files[name])
        if not isinstance(content, Weights):
            return self.send(200, {"X-Repo-Commit": COMMIT, "ETag": f'"{etag}"'}, content)
        headers = {"X-Repo-Commit": COMMIT, "X-Linked-ETag": f'"{etag}"', "X-Linked-Size": len(content)}
        if repository in hub.xet:
            headers |= {"X-Xet-Hash": etag, "X-Xet-Refresh-Route": f"{hub.url}/no-xet"}
        signature = f"?{urlencode({'range': self.headers['Range']})}" if self.headers["Range"] else ""
        self.send(302, {**headers, "Location": f"{hub.storage_url}/storage{path}{signature}"})

    do_HEAD = do_GET

    def send_weights(self, repository, content):
        hub, asked = self.server.hub, re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        begin, end = 0, len(content)
        if asked and repository not in hub.rangeless:
            begin, end = int(asked[1]), min(int(asked[2] or end) + 1, end)
            self.begin(206, {"Content-Range": f"bytes {begin}-{end - 1}/{len(content)}"}, end - begin)
        else:
            self.begin(200, {}, end)
        hub.sent.append(record := [repository, 0])
        if hub.drops and self.command == "GET":
            hub.drops, end, self.close_connection = hub.drops - 1, (begin + end) // 2, True
        for start in range(begin, end if self.command == "GET" else 0, 1 << 20):
            piece = content[start : min(start + (1 << 20), end)]
            record[1] += len(piece)
            self.wfile.write(piece)

    def send_json(self, value):
        self.send(200, {"Content-Type": "application/json"}, json.dumps(value).encode())

    def send(self, status, headers, body=b""):
        self.begin(status, headers, len(body))
        if self.command == "GET":
            self.wfile.write(body)

    def begin(self, status, headers, length):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": length}.items():
            self.send_header(name, str(value))
        self.end_headers()


if __name__ == "__main__":
    models = {"stand-in/llama-70b": llama(**LLAMA_70B), "stand-in/llama-tiny": llama(**LLAMA_TINY)}
    with Hub(models) as served, contextlib.suppress(KeyboardInterrupt):
        print(served.url, flush=True)
        threading.Event().wait()
