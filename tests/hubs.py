"""A Hugging Face hub on loopback."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from blake3 import blake3


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        name, _, rest = self.path[1:].partition("/resolve/")
        commits, (commit, _, file) = self.server.models.get(name, {}), rest.partition("/")
        commit = next(reversed(commits), None) if commit == "main" else commit
        body = commits.get(commit, {}).get(file, b"")
        status, headers = 404, {}
        if body:
            status, headers = 200, {"X-Repo-Commit": commit, "ETag": blake3(body).hexdigest()}
        elif self.server.is_mirror:
            pass
        elif commit in commits:
            headers = {"X-Repo-Commit": commit, "X-Error-Code": "EntryNotFound"}
        elif commits:
            headers = {"X-Error-Code": "RevisionNotFound"}
        else:
            status, headers = 401, {"X-Error-Code": "RepoNotFound"}
        self.send_response(status)
        for header in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(*header)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@contextmanager
def serving_hub(models, *, is_mirror=False):
    """`models` has each name's commits, the main branch last, and their files. A mirror never says why it has none."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.models, server.is_mirror, server.requests = models, is_mirror, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
