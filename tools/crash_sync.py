"""Kills a robot or its hub at random while they sync, and checks that nothing is lost and nothing is doubled.

Needs Linux. Each pair of stores has a seed and goes through several crashes. The robot writes, retracts, erases, pushes
and pulls, and the hub serves it through a socket. A failure prints the command that replays its pair, as far as timing
allows. tools/crash.py has the power losses: a parcel is an ordinary commit.
"""

import argparse
import logging
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

import worlddb
from worlddb.api.opening import open_local
from worlddb.remote.client import RemoteExecutor
from worlddb.remote.gateway import Gateway
from worlddb.remote.local_server import LocalServer
from worlddb.remote.local_socket import Frames
from worlddb.upkeep.syncing import messages, receiving

CRASHES_PER_PAIR = 10
HANG_SECONDS = 120
START = datetime(2020, 1, 1, tzinfo=UTC)


class Failed(Exception):
    pass


class Trial:
    """This process opens no store, so it can fork each side with everything already imported."""

    def __init__(self, folder: Path, seed: int, counts: Counter[str]) -> None:
        self.folder, self.draw, self.counts = folder, random.Random(seed), counts
        self.journal, self.is_syncing = folder / "journal", folder / "syncing"
        self.journal.touch()

    def run(self, crashes: int) -> None:
        for life in range(crashes):
            hub = self.start_hub(life)
            self.is_syncing.unlink(missing_ok=True)
            robot = fork(self.be_robot, life, random.Random(self.draw.random()))
            try:
                wait_for(self.is_syncing.exists, robot)
                time.sleep(self.draw.uniform(0, 0.15))
                wait_for(self.is_syncing.exists, robot)
                time.sleep(self.draw.uniform(0, 0.01))
                # The other side goes on for a moment, with a call half made.
                name, first = ("hub", hub) if life % 2 else ("robot", robot)
                os.kill(first, signal.SIGKILL)
                self.counts[f"{name} killed"] += 1
                self.counts["kills inside a sync"] += self.is_syncing.exists()
                time.sleep(0.02)
            finally:
                codes = [end(child) for child in (robot, hub)]
            if codes != [-signal.SIGKILL] * 2:
                raise Failed(f"the robot and the hub ended with {codes}")
            self.counts["crashes"] += 1
        if os.waitstatus_to_exitcode(os.waitpid(fork(self.check), 0)[1]):
            raise Failed("the stores do not agree")
        self.counts.update(f"events {line.split()[0]}" for line in self.journal.read_text().splitlines())

    def start_hub(self, life: int) -> int:
        ready = self.folder / f"ready-{life}"

        def serve() -> None:
            executor = open_local(self.folder / "hub", embedder=None)
            worlddb.Database(executor).world("fleet").add(f"Order {life}", key=f"order-{life}")
            LocalServer(self.folder / "hub", Gateway(executor, batches=False), may_leave=False)
            ready.touch()
            signal.pause()

        wait_for(ready.exists, hub := fork(serve))
        return hub

    def be_robot(self, life: int, draw: random.Random) -> None:
        db = worlddb.open(self.folder / "robot", embedder=None)
        rover, fleet = db.world("rover"), worlddb.Database(RemoteExecutor(Socket(self.folder / "hub"))).world("fleet")
        rover.define("is_in", single=True)
        for step in count():
            for frame in range(draw.randint(1, 12)):
                self.see(db, f"{life}-{step}-{frame}", draw)
            self.is_syncing.touch()
            try:
                rover.sync_to(fleet)
                fleet.sync_to(rover)
            except worlddb.Unavailable:
                signal.pause()
            self.is_syncing.unlink()

    def see(self, db: worlddb.Database, key: str, draw: random.Random) -> None:
        at, room = START + timedelta(seconds=draw.randrange(10**7)), f"room {draw.randrange(5)}"
        with db.transaction() as tx:
            seen = tx.world("rover").add(key, at=at, key=key, vectors={"image": [[draw.random(), 1]]}).ids
            tx.world("rover").assert_fact(f"mug {draw.randrange(3)}", "is_in", room, sources=seen)
        self.note("written", seen[0])
        rover, choice = db.world("rover"), draw.random()
        if choice < 0.1:
            rover.retract(draw.choice(rover.list(type="fact", include_superseded=True).nodes).id)
        elif choice < 0.2:
            self.note("doomed", doomed := draw.choice(rover.list(type="event", limit=10_000).nodes).id)
            rover.erase(doomed)
            self.note("erased", doomed)

    def note(self, what: str, node: str) -> None:
        with self.journal.open("a") as lines:
            lines.write(f"{what} {node}\n")

    def check(self) -> None:
        with worlddb.open(self.folder / "robot") as robot, worlddb.open(self.folder / "hub") as hub:
            if found := list(self.problems(robot, hub)):
                raise Failed("\n".join(found[:5]))

    def problems(self, robot: worlddb.Database, hub: worlddb.Database) -> Iterator[str]:
        rover, fleet = robot.world("rover"), hub.world("fleet")
        # Before any further sync: an event and its fact were one commit, and must have come together.
        for fact in nodes_of(fleet, "fact"):
            if not fleet.edges(fact.id, "derived_from"):
                yield f"the hub lacks the source of {fact.id}"
        rover.sync_to(fleet)
        fleet.sync_to(rover)
        noted: dict[str, set[str]] = {"written": set(), "doomed": set(), "erased": set()}
        for what, node in map(str.split, self.journal.read_text().splitlines()):
            noted[what].add(node)
        held = {node.id: node for node in nodes_of(fleet, "event")}
        yield from (f"the hub lacks {node}" for node in noted["written"] - noted["doomed"] - held.keys())
        yield from (f"the erased {node} is in the hub" for node in noted["erased"] & held.keys())
        keys = Counter(node.key for node in held.values())
        yield from (f"{key} is doubled" for key, times in keys.items() if times > 1)
        if picture(rover) != picture(fleet):
            yield "the hub and the robot differ"
        if (rover.sync_to(fleet), fleet.sync_to(rover)) != (worlddb.Synced(),) * 2:
            yield "a further sync was not empty"
        yield from robot.verify().problems + hub.verify().problems


class Socket:
    """Unlike shared=True, it starts no server in place of the one that was killed."""

    def __init__(self, store: Path) -> None:
        self.where, self.store = str(store), store

    def connect(self) -> Frames:
        return Frames.to(self.store)


def nodes_of(world: worlddb.World, kind: str) -> list[worlddb.Node]:
    return world.list(type=kind, include_superseded=True, limit=100_000).nodes


def picture(world: worlddb.World) -> object:
    events = {
        each.id: np.array(list(world.get(each.id, vectors=True).vectors.values())).tolist()
        for each in nodes_of(world, "event")
    }
    facts = {each.id: (each.text, each.status) for each in nodes_of(world, "fact")}
    return events, facts, [world.history(f"mug {number}", "is_in") for number in range(3)]


def fork(work: Callable[..., None], *arguments: Any) -> int:
    if child := os.fork():
        return child
    signal.alarm(HANG_SECONDS)
    try:
        work(*arguments)
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)
    os._exit(0)


def wait_for(condition: Callable[[], bool], child: int) -> None:
    while not condition():
        if os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            raise Failed("a side ended by itself")
        time.sleep(0.001)


def end(child: int) -> int:
    os.kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crashes", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--drop-parcels", action="store_true", help="pass over some of what arrives, which must fail")
    arguments = parser.parse_args()
    # Small enough that a sync takes several parcels.
    messages.PARCEL_LINES = (8, 1000)
    if arguments.drop_parcels:
        receiving._CONTENTS = Forgetful(receiving._CONTENTS)  # type: ignore[assignment]
    logging.getLogger("worlddb").setLevel(logging.ERROR)
    counts: Counter[str] = Counter()
    started = time.perf_counter()
    for seed, done in enumerate(range(0, arguments.crashes, CRASHES_PER_PAIR), arguments.seed):
        folder = Path(tempfile.mkdtemp(prefix=f"sync-{seed}-"))
        try:
            Trial(folder, seed, counts).run(min(CRASHES_PER_PAIR, arguments.crashes - done))
        except Failed as failure:
            print(f"Failed: {failure}. The stores are kept in {folder}. Replay with --seed {seed} --crashes 10.")
            return 1
        shutil.rmtree(folder)
        print(f"{counts['crashes']:,} crashes, {time.perf_counter() - started:.0f} s", flush=True)
    print("No violation.", ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items())))
    return 0


class Forgetful:
    """Reads every third parcel as empty, as if its position had been stored without it."""

    def __init__(self, decoder: Any) -> None:
        self.decoder, self.parcels = decoder, count(1)

    def decode(self, data: bytes) -> messages.Contents:
        contents: messages.Contents = self.decoder.decode(data)
        return contents if next(self.parcels) % 3 else replace(contents, lines=[])


if __name__ == "__main__":
    sys.exit(main())
