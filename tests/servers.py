"""Starts the real servers for the tests, on loopback."""

import json
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from urllib.parse import urlsplit

COMMAND = [sys.executable, "-m", "worlddb.surfaces.cli"]


@contextmanager
def serving(verb, store, *flags):
    """Yield the process, with its address as `url`. A later `--port` or `--embedder` wins."""
    command = [*COMMAND, verb, store, "--port", "0", "--embedder", "none", "--json", *map(str, flags)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.url = json.loads(process.stdout.readline())["url"]
            yield process
        finally:
            process.terminate()


def send(url, path, body=None, **headers):
    """Return the status, and the reply as JSON or as text. With no body it is a GET."""
    connection = HTTPConnection(urlsplit(url).netloc, timeout=60)
    headers = {"Content-Type": "application/json"} | {name.replace("_", "-").title(): v for name, v in headers.items()}
    data = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, data, headers)
    with connection.getresponse() as response:
        reply = response.read()
    connection.close()
    return response.status, json.loads(reply) if reply[:1] in (b"{", b"[") else reply.decode(errors="replace")


def command(*arguments):
    return json.loads(subprocess.run([*COMMAND, *map(str, arguments), "--json"], stdout=subprocess.PIPE).stdout)


class Link:
    """Passes bytes on, until so many have gone one way. It then drops every connection, until it is given more."""

    def __init__(self, port):
        self.port, self.left, self.sent = port, {"up": 10**9, "down": 10**9}, 0

    def serve(self, listener):
        with suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.socket()
                # If nothing listens there, the first byte fails.
                far.connect_ex(("127.0.0.1", self.port))
                for ends in ((near, far, "up"), (far, near, "down")):
                    threading.Thread(target=self.carry, args=ends, daemon=True).start()

    def carry(self, source, target, way):
        with source, suppress(OSError):
            while (data := source.recv(4096)) and min(self.left.values()) > 0:
                target.sendall(data[: self.left[way]])
                self.left[way] -= len(data)
                self.sent += len(data) * (way == "up")
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


@contextmanager
def link_to(url):
    link = Link(urlsplit(url).port)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        link.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        threading.Thread(target=link.serve, args=(listener,), daemon=True).start()
        yield link
        listener.shutdown(socket.SHUT_RDWR)
