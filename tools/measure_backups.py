"""Measures incremental backups beside the whole copy: python tools/measure_backups.py [--rows N] [--to s3://...]"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import worlddb
from worlddb.upkeep.backups import making


def measure(folder: Path, rows: int, place: str) -> None:
    random, read, piece = np.random.default_rng(0), [0], making._Sending._piece

    def counting(*given):
        read[0] += sum(map(len, given[-1]))
        return piece(*given)

    def add(count):
        texts = [f"Reading {number} was taken in the east wing, beside the kiln." for number in random.random(count)]
        return world.add(texts, vectors=random.standard_normal((count, 384), np.float32)).ids

    def timed(label, call, sent=lambda: backups.list()[-1].sent_bytes):
        read[0], wall, cpu = 0, time.perf_counter(), time.process_time()
        call()
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print(f"| {label} | {wall:.2f} | {cpu:.2f} | {read[0] / 1e6:.2f} | {sent() / 1e6:.2f} |", flush=True)

    def size(name):
        return lambda: sum(file.stat().st_size for file in (folder / name / "ledger").rglob("*"))

    making._Sending._piece, backups = counting, worlddb.Backups(place)
    with worlddb.open(folder / "store", embedder=None) as db:
        world = db.world("site")
        ids = [add(min(1000, rows - done))[0] for done in range(0, rows, 1000)]
        db.optimize()
    print("| Step | Seconds | CPU seconds | MB of rows read in pieces | MB written |\n|---|---|---|---|---|")
    with worlddb.open(folder / "store") as db:
        world = db.world("site")
        timed("A whole copy", lambda: db.backup(folder / "copy"), size("copy"))
        for label, change in [
            ("The first backup", lambda: None),
            ("After no change", lambda: None),
            ("After adding 100", lambda: add(100)),
            ("After erasing one", lambda: world.erase(ids[len(ids) // 2])),
            ("After its purge", db.optimize),
        ]:
            change()
            timed(label, lambda: db.backup(to=place))
    timed("Restore and verify", lambda: backups.restore(folder / "restored"), size("restored"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--to", help="An empty place. Left out, a temporary folder.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch), options.rows, options.to or f"{scratch}/backups")
