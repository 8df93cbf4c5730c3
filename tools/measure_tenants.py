"""Measures what one tenant's large write costs another's reads and writes, and what usage and admission cost."""

import argparse
import asyncio
import json
import random
import sys
import tempfile
import threading
import time
from pathlib import Path

import worlddb
from worlddb.remote.gateway import Gateway
from worlddb.surfaces.http.admission import Admission


def prose(characters, draw):
    words = ["".join(draw.choices("abcdefghijklmnop", k=draw.randint(3, 9))) for _ in range(20_000)]
    count = characters // 100
    return "".join(f"{' '.join(draw.choices(words, k=10))} met Nia Okafor on 3 May 2021. " for _ in range(count))


def timed_ms(call):
    start = time.perf_counter()
    call()
    return round(1000 * (time.perf_counter() - start), 2)


def beside_a_large_add(db, characters):
    world, draw = db.world("quiet"), random.Random(0)
    world.add(["Nia joined the choir in May 2021.", "It rained."])
    calls = {"read": lambda: world.recall("Which choir did Nia join in May 2021?"), "write": lambda: world.add("a")}
    times = {name: [] for name in ("read alone", "next read", "slowest read beside it", "slowest write beside it")}

    def repeat(call, noted, done):
        while not done.wait(0.002):
            noted.append(timed_ms(call))

    calls["read"]()
    for _ in range(5):
        texts = [prose(characters // 2, draw) for _ in range(2)]
        times["read alone"].append(timed_ms(calls["read"]))
        for _ in range(8):
            db.world("third").add("a")
        db.world("large").add(texts)
        times["next read"].append(timed_ms(calls["read"]))
        noted, done = {name: [0] for name in calls}, threading.Event()
        threads = [threading.Thread(target=repeat, args=(calls[name], noted[name], done)) for name in calls]
        for thread in threads:
            thread.start()
        db.world("large").add(texts)
        time.sleep(0.1)
        done.set()
        for thread in threads:
            thread.join()
        for name in calls:
            times[f"slowest {name} beside it"].append(max(noted[name]))
    return {f"{name}, ms": sorted(each)[2] for name, each in times.items()}


def with_many_tenants(db, count):
    for number in range(count):
        db.create_tenant(f"t{number}", calls_per_second=10**9)
        secret = db.create_token("app", tenant=f"t{number}").secret
        db.world(f"t{number}").add([f"Note {each}." for each in range(100)])
    admission = Admission(Gateway(db._executor).tenancy)
    headers = {b"host": b"localhost", b"authorization": f"Bearer {secret}".encode()}

    async def pass_through():
        for _ in range(100_000):
            admission.enter(access := await admission.admit(headers))
            admission.leave(access)

    return {
        "tenants() at first, ms": timed_ms(db.tenants),
        "tenants() again, ms": timed_ms(db.tenants),
        "admitting a call, us": round(timed_ms(lambda: asyncio.run(pass_through())) / 100, 2),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--characters", type=int, default=1_300_000)
    parser.add_argument("--tenants", type=int, default=1000)
    options = parser.parse_args()
    # As the server has it.
    sys.setswitchinterval(0.0005)
    with tempfile.TemporaryDirectory() as folder:
        with worlddb.open(Path(folder, "large"), embedder=None) as db:
            figures = beside_a_large_add(db, options.characters)
            # Or closing would find its names and dates.
            db.world("large").erase_all()
        with worlddb.open(Path(folder, "many"), embedder=None, sync=False) as db:
            figures |= with_many_tenants(db, options.tenants)
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
