"""Two robots look for a red mug. One loses power on its round, and then asks where the mug was last seen."""

import multiprocessing
import os
import signal
import tempfile
from pathlib import Path

import worlddb

# An image model would give these. Here, each is the colour of the thing.
LOOKS = {"red mug": [0.9, 0.1, 0.1], "blue crate": [0.1, 0.2, 0.9]}
ROOMS = {"kitchen": [2, 1], "hall": [9, 4], "store": [15, 2]}
ROUNDS = {
    "rover-1": [("08:00", "red mug", "kitchen"), ("08:20", "blue crate", "store")],
    "rover-2": [("09:10", "blue crate", "store"), ("11:00", "red mug", "hall")],
}


def patrol(folder, name, dies_after=None):
    """Keys let a robot replay its round with nothing stored twice. Each robot counts its frames from 0."""
    with worlddb.open(folder / name, embedder=None, profile="small") as db:
        db.world("rover").define("is_in", single=True)
        for frame, (time, thing, room) in enumerate(ROUNDS[name]):
            with db.transaction() as tx:
                seen = tx.world("rover").add(
                    f"Saw the {thing} in the {room}.",
                    at=f"2026-02-03T{time}",
                    key=f"frame-{frame}",
                    metadata={"room": room, "pose": ROOMS[room]},
                    vectors={"image": [LOOKS[thing]]},
                )
                tx.world("rover").assert_fact(thing, "is_in", room, sources=seen.ids, key=f"place-{frame}")
            if frame == dies_after:
                os.kill(os.getpid(), signal.SIGKILL)


def last_room(hits):
    return [max(hits, key=lambda hit: hit.at).metadata["room"]]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        first = multiprocessing.get_context("spawn").Process(target=patrol, args=(folder, "rover-1", 0))
        first.start()
        first.join()
        print("rover-1 lost power, and starts its round again.")
        patrol(folder, "rover-1")
        patrol(folder, "rover-2")

        # On a real fleet, the hub is worlddb.connect(url, token=...).
        with worlddb.open(folder / "hub", embedder=None) as hub:
            for robot in ROUNDS:
                with worlddb.open(folder / robot) as db:
                    print(robot, "sent", db.world("rover").sync_to(hub.world("fleet")).added, "memories.")
            with worlddb.open(folder / "rover-1") as db:
                rover = db.world("rover")
                print("rover-1 pulled", hub.world("fleet").sync_to(rover).added, "memories. Where was the red mug?")
                print("By words:", rover.state("red mug", "is_in").values)
                print("By image:", last_room(rover.search(vector=[0.8, 0.2, 0.1], space="image", k=2)))
                near = {"pose": {"$within": {"center": [1, 1], "radius": 3}}}
                print("By place:", last_room(rover.search("red mug", where=near)), "within 3 m of the dock")
                print("The ledger verifies:", db.verify().ok)
