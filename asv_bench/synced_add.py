"""One synced `add` with its vector given, beside one synced put of the same bytes straight into RocksDB."""

import tempfile
from pathlib import Path

import numpy as np
import rocksdict

import worlddb

from .workloads import draw_vectors, take_turns, unit

WRITES = 5000


class SyncedAdd:
    """Means, not medians, so that the indexing done by every few hundredth `add` is counted."""

    def setup_cache(self):
        vectors = draw_vectors(WRITES, 1)
        texts = [f"Pallet {number} was moved to the east dock this morning." for number in range(WRITES)]
        synced = rocksdict.WriteOptions()
        synced.sync = True
        with (
            tempfile.TemporaryDirectory() as folder,
            worlddb.open(Path(folder, "store"), embedder=None) as db,
            rocksdict.Rdict(str(Path(folder, "bare")), rocksdict.Options(raw_mode=True)) as bare,
        ):
            world = db.world("a")
            ours, theirs = take_turns(
                lambda i: world.add(texts[i], vectors=vectors[i : i + 1]),
                lambda i: bare.put(i.to_bytes(8), texts[i].encode() + vectors[i].tobytes(), synced),
                each=WRITES // 10,
            )
        return float(np.mean(ours)), float(np.mean(theirs))

    @unit("ms")
    def track_add_mean(self, means):
        return means[0]

    @unit("ms")
    def track_bare_write_mean(self, means):
        return means[1]

    @unit("times a bare write")
    def track_ratio(self, means):
        return means[0] / means[1]
