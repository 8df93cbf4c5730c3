"""One `worlddb serve`, and a worker for each tenant, with a token for its own world. Needs the extra `server`."""

import json
import multiprocessing
import subprocess
import sys
import tempfile
from pathlib import Path

import worlddb

WORLDDB = Path(sys.executable).with_name("worlddb")
TENANTS = ("ada", "ben", "cy")


def work(url, tenant, token):
    with worlddb.connect(url, token=token) as db:
        world = db.world(tenant)
        world.add([f"Order {number} of {tenant} has shipped." for number in range(10)])
        try:
            db.world("").search("shipped")
        except worlddb.Rejected:
            return f"{tenant} sees {len(world.search('shipped', k=100))} memories, and is refused the others'."


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "tokens.jsonl")
        issue = [WORLDDB, "token", file, "--write", "--world"]
        tokens = [subprocess.check_output([*issue, tenant], text=True) for tenant in TENANTS]
        serve = [WORLDDB, "serve", Path(folder, "memory.wdb"), "--tokens", file, "--port", "0", "--json"]
        with subprocess.Popen(serve, stdout=subprocess.PIPE) as server:
            try:
                url = json.loads(server.stdout.readline())["url"]
                with multiprocessing.get_context("spawn").Pool(len(TENANTS)) as workers:
                    print(
                        *workers.starmap(work, [(url, *pair) for pair in zip(TENANTS, tokens, strict=True)]), sep="\n"
                    )
            finally:
                server.terminate()
