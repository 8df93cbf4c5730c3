"""Loads `worlddb serve` on loopback, and prints a line of JSON for each part. A lost, doubled or foreign write exits 1.

kill: clients with a token for each tenant read and write, and the server is killed halfway and started again.
speed: the same mix of calls, and an empty FastAPI route, from a light client.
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
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

import worlddb
from worlddb.surfaces.http.tokens import issue_token

WRITE_SHARE = 0.25
HEADERS = "Host: 127.0.0.1\r\nContent-Type: application/json\r\n"
THINGS = "key kayak kiln ladder invoice passport battery lamp tent helmet".split()  # noqa: SIM905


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


async def drive(port, draw_call, options):
    """Each client keeps one connection, and sends its next call when the last is answered."""

    async def client(number, deadline):
        (reader, writer), draw, times = await asyncio.open_connection("127.0.0.1", port), random.Random(number), []
        while (start := time.perf_counter()) < deadline:
            path, body = draw_call(draw)
            data = json.dumps(body).encode()
            head = f"POST {path} HTTP/1.1\r\n{HEADERS}Content-Length: {len(data)}\r\n\r\n"
            writer.write(head.encode() + data)
            reply = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(reply.lower().partition(b"content-length:")[2].split()[0]))
            if not reply.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(body)
            times.append(1000 * (time.perf_counter() - start))
        writer.close()
        return times

    for seconds in (3, options.seconds):
        start = time.perf_counter()
        times = np.concatenate(await asyncio.gather(*(client(n, start + seconds) for n in range(options.clients))))
    return {
        "per_s": round(len(times) / (time.perf_counter() - start)),
        "p99_ms": round(float(np.percentile(times, 99)), 1),
    }


def serve_nothing(listener):
    import uvicorn
    from fastapi import FastAPI

    app = FastAPI()

    @app.post("/empty")
    async def empty():
        return {}

    uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])


def fill(folder, options, **models):
    with worlddb.open(Path(folder, "store"), sync=False, **models) as db:
        for tenant in range(options.tenants):
            db.world(f"t{tenant}").add([f"The {thing} is in room {tenant % 50}." for thing in THINGS])


def search(draw, options):
    return "/v1/search", {
        "world": f"t{draw.randrange(options.tenants)}",
        "query": f"Where is the {draw.choice(THINGS)}?",
    }


def measure_speed(folder, options):
    def mixed(draw):
        path, body = search(draw, options)
        return (
            ("/v1/add", {"world": body["world"], "items": "A late note."})
            if draw.random() < WRITE_SHARE
            else (path, body)
        )

    fill(folder, options, embedder=None)
    with serving(folder, 0) as server:
        figures = {"mixed": asyncio.run(drive(server.port, mixed, options))}
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        process = multiprocessing.get_context("spawn").Process(target=serve_nothing, args=(listener,), daemon=True)
        process.start()
        figures["empty route"] = asyncio.run(drive(listener.getsockname()[1], lambda _: ("/empty", {}), options))
        process.terminate()
    return figures


def measure_batching(folder, options):
    fill(folder, options)
    figures = {}
    for flag in ("--batching", "--no-batching"):
        with serving(folder, 0, flag) as server:
            figures[flag[2:]] = asyncio.run(drive(server.port, lambda draw: search(draw, options), options))
    from worlddb.models.embedders import DEFAULT_MODEL, make_embedder

    model, questions = make_embedder(DEFAULT_MODEL), [f"Where is the {thing}?" for thing in THINGS * 200]
    model.embed_queries(questions[:10])
    start = time.perf_counter()
    model.embed_queries(questions)
    return figures | {"the model alone, on all cores": {"per_s": round(len(questions) / (time.perf_counter() - start))}}


def main():
    parts = {"kill": survive_a_kill, "speed": measure_speed, "batching": measure_batching}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--tenants", type=int, default=1000)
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
