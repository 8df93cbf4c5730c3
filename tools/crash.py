"""Kills a writing process at random, takes away what it never synced, and checks what the store comes back with.

Needs Linux and cc. Each store has a seed and goes through several crashes. A failure prints the command that replays
its store, as far as the timing of threads allows.
"""

import argparse
import ctypes
import json
import logging
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from datetime import timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn

from crash_worker import PATROL, Journal, check_files, check_store, work

import worlddb
from worlddb.core.store import PROFILES
from worlddb.index import index
from worlddb.jobs import pruning
from worlddb_ledger.pruning import steps
from worlddb_ledger.rocks import tuning
from worlddb_ledger.segments import nodes, sealing

CRASHES_PER_STORE = 10
HANG_SECONDS = 120
PAGE_BYTES = 4096
# A little more than it takes.
SYNCS_TO_OPEN = {"opening": 24, "converting": 100}
GOLDEN = Path(__file__).parent.parent / "tests" / "golden" / "1"


class Failed(Exception):
    pass


class Trial:
    """One store. This process never opens it, so it can fork each worker with everything already imported."""

    def __init__(self, folder: Path, seed: int, sync: bool, prunes: bool, counts: Counter[str]) -> None:
        self.store, self.syncs, self.sync, self.counts = folder / "store", folder / "syncs", sync, counts
        self.syncs.mkdir()
        self.journal, self.draw = Journal(folder / "journal"), random.Random(seed)
        self.watermarks: dict[int, bytes] = {}
        self.is_old, self.prunes = self.draw.random() < 0.25 and not prunes, prunes

    def run(self, crashes: int) -> None:
        if self.is_old:
            self.begin_with_format_1()
        for crash in range(crashes):
            # Some crashes come while the store is being created or converted, or is recovering from the last one.
            deaths = ["converting"] if self.is_converting() else ["opening", *["sync", "time"] * (3 if crash else 1)]
            self.live("pruning" if self.prunes else self.draw.choice(deaths))
            self.counts["crashes"] += 1
            self.counts["migrations cut short"] += self.is_converting()
            if problems := list(check_files(self.store, self.journal)):
                raise Failed(problems[0])
            if self.draw.random() < 0.7:
                self.lose_power(random.Random(self.draw.random()))
        self.live("never")
        for event in ("written", "erased", "purged"):
            self.counts[f"commits {event}"] += len(self.journal.markers(event))

    def begin_with_format_1(self) -> None:
        shutil.copytree(GOLDEN / "store", self.store)
        for file in filter(Path.is_file, self.store.rglob("*")):
            self.note_on_disk(file)

    def is_converting(self) -> bool:
        return self.is_old and (b"1" in (self.store / "FORMAT").read_bytes() or any(self.store.glob("ledger.*")))

    def note_on_disk(self, file: Path) -> None:
        """The next power loss cannot take what the file now holds."""
        status = file.stat()
        if not (self.syncs / str(status.st_ino)).exists():
            os.link(file, self.syncs / str(status.st_ino))
        with (self.syncs / "record").open("a") as lines:
            lines.write(f"{status.st_ino} {status.st_size}\n")

    def live(self, death: str) -> None:
        draw = random.Random(self.draw.random())
        if not (child := os.fork()):
            self.be_worker(death, draw)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code != (0 if death == "never" else -signal.SIGKILL):
            raise Failed(f"the worker ended with {code}")

    def be_worker(self, death: str, draw: random.Random) -> NoReturn:
        threading.excepthook = lambda failure: leave(failure.exc_value)
        signal.alarm(HANG_SECONDS)
        try:
            self.watch_syncs(kill_at=draw.randint(1, SYNCS_TO_OPEN[death]) if death in SYNCS_TO_OPEN else 0)
            # A life with sync=False leaves far more unsynced. It may lose its last commits, but must not tear any.
            is_careless = draw.random() < 0.3
            sync = self.sync and not is_careless
            db = worlddb.open(self.store, embedder=None, sync=sync)
            since = json.loads((GOLDEN / "expected.json").read_text())["head"] if self.is_old else None
            if death != "opening" and (problems := list(check_store(db, self.journal, since))):
                raise Failed("\n".join(problems[:5]))
            if death == "never":
                db.close()
                leave(None)
            if is_careless and self.sync:
                self.journal.ignored = {"written", "erased"}
            if death == "sync":
                self.watch_syncs(kill_at=draw.randint(1, 120))
            if death == "time":
                threading.Timer(draw.uniform(0, 0.2), os.kill, (os.getpid(), signal.SIGKILL)).start()
            if death == "pruning":
                die_while_pruning(draw)
                db.retain_log(timedelta())
                db.world(PATROL).retain(timedelta(), events=True)
            while True:
                work(db, self.journal, draw, self.prunes)
                if draw.random() < 0.3:
                    db.close()
                    db = worlddb.open(self.store, sync=sync)
        except BaseException as error:
            leave(error)

    def watch_syncs(self, kill_at: int) -> None:
        ctypes.CDLL(None).watch_syncs(bytes(self.syncs), kill_at)

    def lose_power(self, draw: random.Random) -> None:
        self.counts["power losses"] += 1
        record = self.syncs / "record"
        synced: Counter[int] = Counter()
        for line in record.read_text().splitlines():
            inode, size = map(int, line.split())
            synced[inode] = size
        for file in sorted(filter(Path.is_file, self.store.rglob("*"))):
            status = file.stat()
            if file.name == "SYNCED" and synced[status.st_ino]:
                # Overwritten in place, so the disk may hold any earlier state of it.
                if status.st_ino in self.watermarks and draw.random() < 0.5:
                    file.write_bytes(self.watermarks[status.st_ino])
                self.watermarks[status.st_ino] = file.read_bytes()
            elif status.st_size > synced[status.st_ino]:
                kind = "log" if file.suffix == ".log" else file.parent.name
                self.counts[f"{kind} files damaged"] += 1
                data = file.read_bytes()
                data = data[: synced[status.st_ino]] + damaged(data, synced[status.st_ino], draw)
                file.write_bytes(data)
                self.note_on_disk(file)


def die_while_pruning(draw: random.Random) -> None:
    """Within a few milliseconds of the start of some step."""
    steps_left, step = draw.randint(1, 30), pruning.prune_step

    def counted(*arguments: Any) -> None:
        nonlocal steps_left
        if not (steps_left := steps_left - 1):
            threading.Timer(draw.uniform(0, 0.003), os.kill, (os.getpid(), signal.SIGKILL)).start()
        step(*arguments)

    pruning.prune_step = counted


def damaged(data: bytes, start: int, draw: random.Random) -> bytes:
    """What a disk may hold of the bytes from `start` on: none, the first few, or some pages and not others."""
    if (kind := draw.choice(["dropped", "cut", "holes", "garbage"])) in ("dropped", "cut"):
        return data[start : start if kind == "dropped" else draw.randint(start, len(data))]
    cuts = [start, *range(start - start % PAGE_BYTES + PAGE_BYTES, len(data), PAGE_BYTES), len(data)]
    fill, share = (bytes if kind == "holes" else draw.randbytes), draw.choice([0.1, 0.5, 1])
    return b"".join(fill(end - at) if draw.random() < share else data[at:end] for at, end in pairwise(cuts))


def leave(error: BaseException | None) -> NoReturn:
    if error is not None:
        traceback.print_exception(error)
        sys.stderr.flush()
    os._exit(error is not None)


def run(crashes: int, first_seed: int, sync: bool, prunes: bool) -> int:
    # Small enough that the index saves, segments fill, and RocksDB flushes and compacts, within a worker's short life.
    index._TAIL_ROWS, index._UNINDEXED_NODES_MAX = 64, 32
    sealing.NODES_MIN, sealing.BYTES_MIN, nodes.FILE_BYTES = 24, 8 << 10, 16 << 10
    steps._STEP_ENTRIES = 16
    PROFILES["default"] = PROFILES["default"]._replace(buffers=tuning.Buffers(write_bytes=64 << 10))
    logging.getLogger("worlddb").setLevel(logging.ERROR)
    counts: Counter[str] = Counter()
    started = time.perf_counter()
    for seed, done in enumerate(range(0, crashes, CRASHES_PER_STORE), first_seed):
        folder = Path(tempfile.mkdtemp(prefix=f"crash-{seed}-"))
        try:
            Trial(folder, seed, sync, prunes, counts).run(min(CRASHES_PER_STORE, crashes - done))
        except Failed as failure:
            replay = f"--seed {seed} --crashes {CRASHES_PER_STORE}" + " --no-sync" * (not sync) + " --pruning" * prunes
            print(f"Failed: {failure}. The store is kept in {folder}. Replay with {replay}.")
            return 1
        shutil.rmtree(folder)
        print(f"{counts['crashes']:,} crashes, {time.perf_counter() - started:.0f} s", flush=True)
    print("No violation.", ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items())))
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crashes", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-sync", action="store_true", help="open with sync=False, which must fail")
    parser.add_argument("--pruning", action="store_true", help="set retention rules, and kill while the log is pruned")
    arguments = parser.parse_args()
    if hasattr(ctypes.CDLL(None), "watch_syncs"):
        return run(arguments.crashes, arguments.seed, not arguments.no_sync, arguments.pruning)
    with tempfile.TemporaryDirectory() as folder:
        shim = f"{folder}/crash_syncs.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, Path(__file__).with_name("crash_syncs.c")], check=True)
        return subprocess.run([sys.executable, *sys.argv], env=os.environ | {"LD_PRELOAD": shim}).returncode


if __name__ == "__main__":
    sys.exit(main())
