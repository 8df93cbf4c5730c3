"""Loads `worlddb serve` on loopback, and prints a line of JSON for each part. A lost, doubled or foreign write exits 1.

kill: clients with a token for each tenant read and write, and the server is killed halfway and started again.
speed: vector searches, three word searches to each synced write, and an empty FastAPI route, from a light client.
standby: that mix again, with a standby whose lag is read ten times a second.
flood: one tenant's searches, alone and while all the clients flood as another tenant.
batching: text searches with the default model, with and without gathering.
"""

import argparse
import asyncio
import json
import multiprocessing
import random
import socket
import subprocess
import sys
import tempfile
import time
from base64 import b64encode
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import uvloop

import worlddb
from worlddb.surfaces.http.tokens import issue_token

WRITE_SHARE = 0.25
HEADERS = "Host: 127.0.0.1\r\nContent-Type: application/json\r\n"
THINGS = "key kayak kiln ladder invoice passport battery lamp tent helmet".split()  # noqa: SIM905


def is_ready(port):
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/ready")
        return connection.getresponse().status == 200


@contextmanager
def serving(folder, port, *flags):
    command = [
        sys.executable,
        "-m",
        "worlddb.surfaces.cli",
        "serve",
        Path(folder, "store"),
        "--json",
        "--port",
        str(port),
    ]
    with subprocess.Popen([*command, *flags], stdout=subprocess.PIPE) as process:
        try:
            process.port = int(json.loads(process.stdout.readline())["url"].rpartition(":")[2])
            while not is_ready(process.port):
                time.sleep(0.05)
            yield process
        finally:
            process.terminate()


def survive_a_kill(folder, options):
    file, deadline = Path(folder, "tokens"), None
    tokens = [issue_token(file, f"t{tenant}", True) for tenant in range(options.tenants)]
    flags = ["--embedder", "none", "--tokens", file]

    def client(number):
        draw, written, foreign, calls = random.Random(number), [], 0, 0
        while time.monotonic() < deadline:
            tenant = draw.randrange(options.tenants)
            try:
                db = worlddb.connect(f"http://127.0.0.1:{first.port}", token=tokens[tenant])
            except worlddb.Unavailable:
                time.sleep(0.05)
                continue
            with db:
                for _ in range(8):
                    calls += 1
                    if draw.random() < WRITE_SHARE:
                        db.world(f"t{tenant}").add(text := f"t{tenant} note {number}-{calls}")
                        written.append(text)
                    else:
                        foreign += sum(
                            not hit.text.startswith(f"t{tenant} ") for hit in db.world(f"t{tenant}").search("note")
                        )
        return written, foreign, calls

    with ExitStack() as servers, ThreadPoolExecutor(options.clients) as pool:
        first = servers.enter_context(serving(folder, 0, *flags))
        deadline = time.monotonic() + options.seconds
        results = pool.map(client, range(options.clients))
        time.sleep(options.seconds / 2)
        first.kill()
        first.wait()
        servers.enter_context(serving(folder, first.port, *flags))
        written, foreign, calls = zip(*results, strict=True)
    with worlddb.open(Path(folder, "store")) as db:
        stored = Counter(change.node.text for commit in db.changes() for change in commit.changes if change.node)
    acknowledged = [text for texts in written for text in texts]
    faults = {
        "lost": sum(text not in stored for text in acknowledged),
        "doubled": stored.total() - len(stored),
        "foreign": sum(foreign),
    }
    return {"calls": sum(calls), "acknowledged": len(acknowledged)} | faults


def call(path, body, token=None):
    data, bearer = json.dumps(body).encode(), f"Authorization: Bearer {token}\r\n" if token else ""
    return f"POST {path} HTTP/1.1\r\n{HEADERS}{bearer}Content-Length: {len(data)}\r\n\r\n".encode() + data


def drive(port, calls, clients, seconds, pause_s=0.0, accepted=(b"200",)):
    """Each client keeps one connection, and sends its next call when the last is answered. Three seconds warm up."""

    async def client(number, deadline):
        (reader, writer), draw, times = await asyncio.open_connection("127.0.0.1", port), random.Random(number), []
        while (start := time.perf_counter()) < deadline:
            writer.write(draw.choice(calls))
            reply = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(reply.lower().partition(b"content-length:")[2].split()[0]))
            if reply[9:12] not in accepted:
                raise RuntimeError(body)
            if reply[9:12] == b"200":
                times.append(1000 * (time.perf_counter() - start))
            if pause_s:
                await asyncio.sleep(pause_s)
        writer.close()
        return times

    async def run(until):
        return np.concatenate(await asyncio.gather(*(client(number, until) for number in range(clients))))

    for each in (3, seconds):
        start = time.perf_counter()
        times = uvloop.run(run(start + each))
    p50, p99 = np.percentile(times, [50, 99]).round(2).tolist()
    return {"per_s": round(len(times) / (time.perf_counter() - start)), "p50_ms": p50, "p99_ms": p99}


def serve_nothing(listener):
    import uvicorn
    from fastapi import FastAPI

    app = FastAPI()

    @app.post("/empty")
    async def empty():
        return {}

    uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])


def vectors(count, options):
    return np.random.default_rng(count).standard_normal((count, options.dimensions), np.float32)


class Tenants:
    """A filled store, a token for each of its tenants, and their calls."""

    def __init__(self, folder, options, **models):
        self._options, self._draw, file = options, random.Random(0), Path(folder, "tokens")
        with worlddb.open(Path(folder, "store"), sync=False, **models) as db:
            for tenant in range(options.tenants):
                texts = [f"The {thing} is in room {tenant % 50}." for thing in THINGS]
                db.world(f"t{tenant}").add(texts)
                if models:
                    db.world(f"t{tenant}").add(
                        [None] * options.vectors, vectors={"image": vectors(options.vectors, options)}
                    )
        self.tokens = [issue_token(file, f"t{tenant}", True) for tenant in range(options.tenants)]
        self.root_token, self.flags = issue_token(file, "", False), ["--tokens", file]

    def calls(self, kind, tenants=None):
        tenants = tenants or range(self._options.tenants)
        chosen = [self._draw.choice(tenants) for _ in range(8000)]
        queries = [b64encode(row.tobytes()).decode() for row in vectors(len(chosen), self._options)]
        return [self._call(kind, tenant, query) for tenant, query in zip(chosen, queries, strict=True)]

    def _call(self, kind, tenant, vector):
        if kind == "vector":
            path, body = "/v1/search", {"vector": vector, "space": "image"}
        elif kind == "writes" or (kind == "mixed" and self._draw.random() < WRITE_SHARE):
            path, body = "/v1/add", {"items": "A late note."}
        else:
            path, body = "/v1/recall" if kind == "recall" else "/v1/search", {}
            body["question" if kind == "recall" else "query"] = f"Where is the {self._draw.choice(THINGS)}?"
        return call(path, body | {"world": f"t{tenant}"}, self.tokens[tenant])


def measure_speed(folder, options):
    tenants, figures = Tenants(folder, options, embedder=None), {}
    with serving(folder, 0, *tenants.flags) as server:
        for kind in ("vector", "mixed"):
            figures[kind] = drive(server.port, tenants.calls(kind), options.clients, options.seconds)
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        process = multiprocessing.get_context("spawn").Process(target=serve_nothing, args=(listener,), daemon=True)
        process.start()
        figures["empty route"] = drive(
            listener.getsockname()[1], [call("/empty", {})], options.clients, options.seconds
        )
        process.terminate()
    return figures


def measure_standby(folder, options):
    tenants, lags = Tenants(folder, options, embedder=None), []
    with (
        serving(folder, 0, *tenants.flags) as server,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        follow = ["--follow", f"http://127.0.0.1:{server.port}", "--follow-token", tenants.root_token]
        with (
            serving(Path(folder, "standby"), 0, *follow),
            worlddb.open(Path(folder, "standby/store"), shared=True) as db,
        ):
            load = pool.submit(drive, server.port, tenants.calls("mixed"), options.clients, options.seconds)
            while not wait([load], 0.1).done:
                lags.append(db.stats().standby.lag_s)
    # From when the load has warmed up.
    lags = lags[-int(5 * options.seconds) :]
    return {"mixed": load.result(), "lag_s": {"median": round(np.median(lags), 3), "most": round(max(lags), 3)}}


def measure_flood(folder, options):
    tenants, figures = Tenants(folder, options, embedder=None), {}
    with (
        serving(folder, 0, *tenants.flags) as server,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        quiet = partial(drive, server.port, tenants.calls("words", [0]), 1, options.seconds, 0.005)
        figures["alone"] = quiet()
        for kind in ("vector", "recall", "writes"):
            calls = tenants.calls(kind, [1])
            flood = pool.submit(drive, server.port, calls, options.clients, options.seconds + 2, 0, (b"200", b"429"))
            figures[f"beside {kind}"] = quiet() | {"flood_per_s": flood.result()["per_s"]}
    return figures


def measure_batching(folder, options):
    tenants, figures = Tenants(folder, options), {}
    for flag in ("--batching", "--no-batching"):
        with serving(folder, 0, flag, *tenants.flags) as server:
            figures[flag[2:]] = drive(server.port, tenants.calls("words"), options.clients, options.seconds)
    from worlddb.models.embedders import DEFAULT_MODEL, make_embedder

    model, questions = make_embedder(DEFAULT_MODEL), [f"Where is the {thing}?" for thing in THINGS * 200]
    model.embed_queries(questions[:10])
    start = time.perf_counter()
    model.embed_queries(questions)
    return figures | {"the model alone, on all cores": {"per_s": round(len(questions) / (time.perf_counter() - start))}}


def main():
    parts = {"kill": survive_a_kill, "speed": measure_speed, "standby": measure_standby, "flood": measure_flood}
    parts["batching"] = measure_batching
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--tenants", type=int, default=1000)
    parser.add_argument("--vectors", type=int, default=100, help="for each tenant")
    parser.add_argument("--dimensions", type=int, default=384)
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            figures = parts[name](folder, options)
        print(json.dumps({"part": name} | figures), flush=True)
        if any(figures.get(fault) for fault in ("lost", "doubled", "foreign")):
            sys.exit(1)


if __name__ == "__main__":
    main()
