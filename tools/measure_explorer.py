"""Times each of the explorer's views on a large store that is shaped awkwardly, as real ones are.

The store is built if its path is free, and reused if not. A view's time is the sum of the calls that its page makes,
sent one after another through the application of `worlddb ui`, with no socket. Each view has a new process, so its
first showing gains nothing from any other's. It is timed once `worlddb ui` has warmed up.
"""

import argparse
import random
import re
import statistics
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from multiprocessing import get_context
from operator import methodcaller as view
from pathlib import Path

from starlette.testclient import TestClient

import worlddb
from worlddb.surfaces.explorer.calls import CALLS
from worlddb.surfaces.explorer.standalone import exploring

START = datetime(2020, 1, 1, tzinfo=UTC)
BATCH = 5000
WORDS = "pallet crate dock ramp forklift invoice delay route driver shelf scanner label freezer gate shift spill"
TOWNS = ["Ostrel", "Tarnwick", "Velmar", "Selk", "Dunmere", "Harrowby"]
BIG, HUB, ROBOT = ["depot"], "Central Depot", "Forklift"


def batches(count, size=BATCH):
    return (range(first, min(first + size, count)) for first in range(0, count, size))


def turn(draw, number):
    text = f"The {' '.join(draw.sample(WORDS.split(), 5))} of order {draw.randrange(50_000)}."
    speaker, at = ("Nia", "Teo")[number % 2], START + timedelta(minutes=number)
    return {"content": text, "speaker": speaker, "at": at, "metadata": {"bay": number % 40}}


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
        for name in ("depot", "tenants"):
            db.create_tenant(name)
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


class Page:
    """Each method makes the calls of the view of that name in `surfaces/explorer/assets`."""

    def __init__(self, client):
        self.client, self.routes = client, set()

    def send(self, route, **body):
        """A route is one of the page's own, or a public one that starts with a slash."""
        self.routes.add(route)
        response = self.client.post(f"/v1{route}" if route.startswith("/") else f"/ui/api/{route}", json=body)
        if response.is_error:
            raise SystemExit(f"{route}: {response.text}")
        return response.json()

    def frame(self, world=()):
        self.send("/store/head")
        self.send("exists", world=world)

    def worlds(self, world=(), route="/list", **filters):
        self.frame(world)
        for path in (world, ()) if world else [()]:
            self.send("/count", world=path)
        for depth in range(len(world) + 1):
            if self.send("worlds", world=world[:depth])["cursor"] and depth < len(world):
                self.send("/count", world=world[: depth + 1])
                self.send("worlds", world=world[: depth + 1])
        listed = self.send(route, world=world, order_by="at", newest_first=True, limit=30, **filters)
        if filters.get("include_superseded"):
            self.send("nodes", world=world, ids=[node["id"] for node in listed["nodes"]])
        return listed

    def ask(self, question, world=BIG, **filters):
        self.frame(world)
        found = self.send("/recall", world=world, question=question, max_tokens=2000, strictness=0.5, **filters)
        best = {hit["id"] for hits in found["trace"].get("lanes", {}).values() for hit in hits[:3]}
        self.send("nodes", world=world, ids=sorted(best))
        if found["reason"]:
            self.send("/search", world=world, query=question, k=5, **filters)
        return found

    def profile(self, subject, world=BIG):
        self.frame(world)
        return self.send("/profile", world=world, subject=subject)

    def memory(self, id):
        self.frame(BIG)
        (found,) = self.send("nodes", world=BIG, ids=[id])
        for newest_first in (True, False) if found["node"]["type"] == "event" else ():
            self.send("turns", world=BIG, id=id, newest_first=newest_first)

    def entities(self, name=None):
        self.frame()
        if name is None:
            return self.send("/list", type="entity", limit=60)
        return self.send("names", query=name), self.send("/search", query=name, type="entity", k=30)

    def timeline(self, id, predicate, **times):
        self.frame(BIG)
        self.send("subject", world=BIG, id=id)
        return [self.send(route, world=BIG, id=id, predicate=predicate, **times) for route in ("beliefs", "point")]

    def graph(self, id):
        self.frame(BIG)
        return [self.send(route, world=BIG, id=id) for route in ("subject", "neighbours")]

    def review(self, status="PENDING", to_the_end=False):
        self.frame()
        pages = [self.send("conflicts")]
        while pages[-1]["cursor"] and (to_the_end or not pages[-1]["conflicts"]):
            pages.append(self.send("conflicts", cursor=pages[-1]["cursor"]))
        return pages, self.send("merges", status=status)

    def ledger(self, tx=None):
        self.frame()
        self.send("/store/stats")
        return self.send("commits", tx=tx)

    def server(self):
        self.frame()
        self.send("/store/stats")
        return self.send("/store/tenants")

    def hashes(self, world=()):
        """They follow the tree, one at a time, and the view does not wait for them."""
        inner = [[*world, each["name"]] for each in self.send("worlds", world=world)["worlds"]]
        return [self.send("hash", world=path) for path in (world, *inner)]


def views(page):
    """Return the call on a page for each row of the table."""

    def first(**filters):
        return page.send("/list", world=BIG, limit=1, **filters)["nodes"][0]["id"]

    robot, hub = (page.send("/search", world=BIG, query=name, type="entity", k=1)[0]["id"] for name in (ROBOT, HUB))
    middle, past = first(type="event", since="2020-01-02"), page.send("/store/head")["tx"] - 50
    narrow = {"speaker": "Nia", "since": "2020-01-01", "until": "2020-04", "where": {"bay": 4}}
    return {
        "Worlds: the root": view("worlds"),
        "Worlds: a large one": view("worlds", BIG),
        "Worlds: a branch of thousands": view("worlds", ["tenants"]),
        "Worlds: one of those": view("worlds", ["tenants", "2"]),
        "Worlds: facts": view("worlds", BIG, type="fact"),
        "Worlds: with what no longer holds": view("worlds", BIG, type="fact", include_superseded=True),
        "Worlds: filtered": view("worlds", **narrow),
        "Worlds: this world only": view("worlds", ["tenants"], "own-memories"),
        "Ask: by words": view("ask", "What spill delayed order 4242?"),
        "Ask: with later statements": view("ask", "Which pallet is on the ramp?"),
        "Ask: by date": view("ask", "What did Nia say about the freezer on 2 January 2020?"),
        "Ask: filtered": view("ask", "Which pallet is on the ramp?", (), **narrow),
        "Ask: as known earlier": view("ask", f"Where is the {ROBOT} parked?", known_at=past, valid_at="2020-02"),
        "Ask: a fact": view("ask", "Where is Parcel 7 stored?"),
        "Ask: the hub, from the root": view("ask", f"What has {HUB} shipped?", ()),
        "Ask: a refusal": view("ask", "What is the blood type of Orla Venn?", ()),
        "Profile: a speaker": view("profile", "Nia"),
        "Profile: the hub": view("profile", HUB),
        "Profile: no name": view("profile", None, ()),
        "A memory: a turn of the long session": view("memory", middle),
        "A memory: a fact of the hub": view("memory", first(type="fact", since="2020-01-03")),
        "Entities": view("entities"),
        "Entities: part of a name": view("entities", "arcel 77"),
        "Timeline: long": view("timeline", robot, "parked_at"),
        "Timeline: long, earlier": view("timeline", robot, "parked_at", known_at=past, valid_at="2020-02"),
        "Timeline: many values at once": view("timeline", hub, "shipped"),
        "Graph: a long timeline": view("graph", robot),
        "Graph: the hub": view("graph", hub),
        "Review": view("review"),
        "Review: every page, and accepted merges": view("review", "ACCEPTED", to_the_end=True),
        "Ledger": view("ledger"),
        "Ledger: a bulk load": view("ledger", 50),
        "Server": view("server"),
        "After Worlds: the root's hashes": view("hashes"),
        "After Worlds: a branch's hashes": view("hashes", ["tenants"]),
    }


@contextmanager
def opened(store):
    with exploring(store, ()) as app, TestClient(app, "http://127.0.0.1") as client:
        for thread in threading.enumerate():
            if thread.name == "worlddb-warming":
                thread.join()
        yield Page(client)


def timed_ms(show):
    """Return the time by the clock, and the process's."""
    began, cpu_began = time.perf_counter(), time.process_time()
    show()
    return 1000 * (time.perf_counter() - began), 1000 * (time.process_time() - cpu_began)


def time_view(store, show, repeats):
    """Return the times of each showing, and the routes that it called."""
    with opened(store) as page:
        return [timed_ms(partial(show, page)) for _ in range(1 + repeats)], page.routes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--nodes", type=int, default=1_000_000, help="the size of a store that has to be built")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", metavar="PATTERN", help="time the views whose names match")
    arguments = parser.parse_args()
    if not arguments.store.exists():
        built_ms, _ = timed_ms(partial(build, arguments.store, arguments.nodes))
        print(f"Built in {built_ms / 1000:.0f} s.", flush=True)
    began = time.perf_counter()
    with opened(arguments.store) as page:
        print(f"Started in {time.perf_counter() - began:.1f} s.")
        stats, chosen, routes = page.send("/store/stats"), views(page), set()
    print(f"{stats['nodes']:,} memories, {stats['worlds']:,} worlds, {stats['tx']:,} commits.\n")
    print("| View | First, ms | Repeated, ms | First, CPU ms | Repeated, CPU ms |\n|---|---:|---:|---:|---:|")
    for name in filter(re.compile(arguments.only).search, chosen):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            (first, *later), called = process.submit(
                time_view, arguments.store, chosen[name], max(arguments.repeats, 1)
            ).result()
        repeated = map(statistics.median, zip(*later, strict=True))
        figures = (f"{each:,.0f} |" for pair in zip(first, repeated, strict=True) for each in pair)
        print(f"| {name} |", *figures, flush=True)
        routes |= called
    if not arguments.only and (missed := CALLS.keys() - routes - {"settle"}):
        raise SystemExit(f"No view here makes the calls {sorted(missed)}. Add them to Page.")


if __name__ == "__main__":
    main()
