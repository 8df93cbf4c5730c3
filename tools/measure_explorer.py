"""Times the calls behind each of the explorer's views, on a large store that is shaped awkwardly, as real ones are.

The store is built if its path is free, and reused if not. The calls go through the application of `worlddb ui`, with no
socket. The first hashes are saved, so they are slow only once after a build.
"""

import argparse
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

from starlette.testclient import TestClient

import worlddb
from worlddb.surfaces.explorer.alone import exploring

START = datetime(2020, 1, 1, tzinfo=UTC)
BATCH = 5000
WORDS = "pallet crate dock ramp forklift invoice delay route driver shelf scanner label freezer gate shift spill"
TOWNS = ["Ostrel", "Tarnwick", "Velmar", "Selk", "Dunmere", "Harrowby"]
BIG, HUB, ROBOT = ["depot"], "Central Depot", "Forklift"


def batches(count, size=BATCH):
    return (range(first, min(first + size, count)) for first in range(0, count, size))


def turn(draw, number):
    text = f"The {' '.join(draw.sample(WORDS.split(), 5))} of order {draw.randrange(50_000)}."
    return {"content": text, "speaker": ("Nia", "Teo")[number % 2], "at": START + timedelta(minutes=number)}


def fact(subject, predicate, value, hours=0, **more):
    return dict(subject=subject, predicate=predicate, value=value, valid_from=START + timedelta(hours=hours), **more)


def build(path, nodes):
    """The shares below make 99% of `nodes` as memories. Timelines, worlds and sessions are nodes too, and add 14%."""
    draw = random.Random(0)
    with worlddb.open(path, embedder=None, sync=False) as db:
        for predicate in ("stored_in", "weighs", "lives_in", "parked_at"):
            db.world().define(predicate, single=True)
        big = db.world(BIG[0])
        hub = big.entity(HUB, kind="place")
        add_session(big, hub, draw, nodes * 33 // 100)
        add_parcels(big, hub, draw, nodes // 20)
        add_tenants(db, draw, nodes * 3 // 1000)
        for batch in batches(nodes // 50):
            big.assert_facts(fact(hub, "shipped", f"Order {number}", number) for number in batch)
        for batch in batches(nodes // 50, 100):
            big.assert_facts(fact(ROBOT, "parked_at", f"Bay {number % 7}", number) for number in batch)
        big.add([turn(draw, number) for number in range(10)])
        db.optimize()


def add_session(world, hub, draw, count):
    """One very long conversation. Every tenth turn refers to the hub, and its first two contradict each other."""
    for batch in batches(count):
        ids = world.add([turn(draw, number) for number in batch], session="radio").ids
        world.link_many((each, "refers_to", hub.id) for each in ids[::10])
        if not batch.start:
            world.link(ids[0], "contradicts", ids[1])


def add_parcels(world, hub, draw, count):
    """Many subjects with short timelines. Conflicts lie far apart, and one of them is the oldest of all."""
    for batch in batches(count, 1000):
        rows = []
        for number in batch:
            name = f"Parcel {number}"
            rows += [fact(name, "stored_in", draw.choice(TOWNS), hours) for hours in (0, 24)]
            rows.append(fact(name, "sent_from", hub) if number % 2 else fact(name, "weighs", number % 90))
            if number % max(count // 12, 1) == 0:
                rows.append(fact(name, "stored_in", "Nowhere", 24))
        world.assert_facts(rows)
    names = [world.entity(f"Carrier {number}").id for number in range(60)]
    world.link_many((one, "same_as", other) for one, other in zip(names[::2], names[1::2], strict=True))


def add_tenants(db, draw, count):
    """Thousands of small worlds, side by side."""
    for batch in batches(count, 25):
        with db.transaction() as tx:
            for number in batch:
                world = tx.world(f"tenants/{number}")
                said = world.add([turn(draw, each) for each in range(100)], session="chat").ids
                world.assert_facts(
                    fact(f"Customer {each % 10}", "lives_in", draw.choice(TOWNS), each, sources=[said[each]])
                    for each in range(30)
                )
                if number % 1000 == 0:
                    world.assert_facts([fact("Customer 9", "lives_in", "Nowhere", 29)])


def row(label, *times_ms):
    print(f"| {label} |", *(f"{each:,.0f} |" for each in times_ms), flush=True)


class Stopwatch:
    def __init__(self, client, repeats):
        self.client, self.repeats = client, repeats

    def send(self, route, **body):
        """A route is one of the page's own, or a public one that starts with a slash."""
        response = self.client.post(f"/v1{route}" if route.startswith("/") else f"/ui/api/{route}", json=body)
        if response.is_error:
            raise SystemExit(f"{route}: {response.text}")
        return response.json()

    def time(self, label, route, **body):
        times_ms, cpu_ms = [], []
        for _ in range(1 + self.repeats):
            began, cpu_began = time.perf_counter(), time.process_time()
            reply = self.send(route, **body)
            times_ms.append(1000 * (time.perf_counter() - began))
            cpu_ms.append(1000 * (time.process_time() - cpu_began))
        row(label, times_ms[0], statistics.median(times_ms[1:]), cpu_ms[0], statistics.median(cpu_ms[1:]))
        return reply

    def pages(self, label, route, **body):
        first = self.time(label, route, **body)
        if first["cursor"] is not None:
            self.time(f"{label}, next page", route, **body, cursor=first["cursor"])
        return first


def time_worlds(watch):
    watch.time("Worlds: count of the root", "/count")
    watch.time("Worlds: the root's branch", "worlds")
    watch.pages("Worlds: a branch of thousands", "worlds", world=["tenants"])
    watch.pages("Worlds: latest memories", "/list", newest_first=True, limit=30)
    watch.pages("Worlds: latest facts", "/list", world=BIG, type="fact", newest_first=True, limit=30)


def time_hashes(watch):
    """What the tree's other calls take while the first hash is worked out."""
    with ThreadPoolExecutor(1) as aside:
        hashing, slowest_s = aside.submit(watch.time, "Worlds: the root's hash", "hash"), 0.0
        while not hashing.done():
            began = time.perf_counter()
            watch.send("worlds", world=["tenants"])
            slowest_s = max(slowest_s, time.perf_counter() - began)
            time.sleep(0.5)
        hashing.result()
    row("Worlds: the slowest branch meanwhile", 1000 * slowest_s)
    watch.time("Worlds: an inner world's hash", "hash", world=["tenants", "1"])


def time_questions(watch):
    watch.time("Ask: by words", "/recall", world=BIG, question="What spill delayed order 4242?")
    watch.time("Ask: a fact", "/recall", world=BIG, question="Where is Parcel 7 stored?")
    watch.time("Ask: the hub, from the root", "/recall", question=f"What has {HUB} shipped?")
    turns = {"world": BIG, "type": "event", "session": "radio", "limit": 8}
    first = watch.pages("A memory: turns of the long session", "/list", **turns)
    watch.time("A memory: itself", "nodes", world=BIG, ids=[first["nodes"][0]["id"]])


def time_entities(watch):
    watch.pages("Entities", "/list", type="entity", limit=60)
    for name, predicate, label in [(ROBOT, "parked_at", "long"), (HUB, "shipped", "many values at once")]:
        found = watch.time(f"Entities: find {name}", "/search", world=BIG, query=name, type="entity", k=30)
        about = {"world": BIG, "id": found[0]["id"]}
        watch.time(f"Timeline, {label}: subject", "subject", **about)
        page = watch.time(f"Timeline, {label}: beliefs", "beliefs", **about, predicate=predicate)
        if page["earlier"]:
            watch.time(f"Timeline, {label}: earlier", "beliefs", **about, predicate=predicate, known_at=page["earlier"])
        watch.time(f"Timeline, {label}: at a point", "point", **about, predicate=predicate)
        watch.pages(f"Graph of {name}", "neighbours", **about)


def time_review(watch):
    page = watch.pages("Review: conflicts", "conflicts")
    began, found, calls = time.perf_counter(), len(page["conflicts"]), 1
    while page["cursor"] is not None:
        page = watch.send("conflicts", cursor=page["cursor"])
        found, calls = found + len(page["conflicts"]), calls + 1
    row(f"Review: all later pages ({found} conflicts and {calls} calls in all)", 1000 * (time.perf_counter() - began))
    watch.pages("Review: merge proposals", "merges")
    watch.time("Review: accepted merges", "merges", status="ACCEPTED")


def time_ledger(watch):
    tx = watch.time("Ledger: head", "/store/head")["tx"]
    watch.time("Ledger: figures", "/store/stats")
    watch.time("Ledger: latest commits", "commits")
    watch.time("Ledger: commits of a bulk load", "commits", tx=tx // 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--nodes", type=int, default=1_000_000, help="the size of a store that has to be built")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if not arguments.store.exists():
        began = time.perf_counter()
        build(arguments.store, arguments.nodes)
        print(f"Built in {time.perf_counter() - began:.0f} s.", flush=True)
    with exploring(arguments.store, ()) as app, TestClient(app, "http://127.0.0.1") as client:
        watch = Stopwatch(client, max(arguments.repeats, 1))
        stats = watch.send("/store/stats")
        print(f"{stats['nodes']:,} memories, {stats['worlds']:,} worlds, {stats['tx']:,} commits.\n")
        print("| Call | First, ms | Repeated, ms | First, CPU ms | Repeated, CPU ms |\n|---|---:|---:|---:|---:|")
        for view in (time_worlds, time_questions, time_entities, time_review, time_ledger, time_hashes):
            view(watch)


if __name__ == "__main__":
    main()
