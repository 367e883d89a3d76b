"""A server on loopback that notes what it is sent, for tests of what a dry run lets out."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # so that clients keep their connections

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        self.server.requests.append((self.command, self.path, body))
        is_found = self.path.startswith("/file")  # as a hub, it has no repositories
        self.send_response(200 if is_found else 404)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.send_header("Content-Length", "4")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(b"data")

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests = []
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"

    @property
    def writes(self):
        return [request for request in self.requests if request[0] not in ("GET", "HEAD") or request[2]]


@contextlib.contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def hub_variables(server, folder):
    return {"HF_ENDPOINT": server.url, "HF_HOME": str(folder), "HF_TOKEN": "made-up", "HF_HUB_OFFLINE": None}
