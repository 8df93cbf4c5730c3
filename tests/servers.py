"""Starts the real servers for the tests, on loopback."""

import json
import subprocess
import sys
from contextlib import contextmanager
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
