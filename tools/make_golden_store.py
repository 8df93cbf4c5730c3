"""Writes the current format's store in tests/golden, and its expected answers.

Run it only when the format changes before a release.
Ids hold random nonces, so each run gives another store. A released format's store is kept for ever.
"""

import json
import shutil
import sys
from importlib import import_module
from pathlib import Path

import rocksdict

import worlddb
from worlddb_ledger.folder import FORMAT_VERSION

GOLDEN = Path(__file__).parent.parent / "tests" / "golden"


def drop_host_name(ledger: Path) -> None:
    """RocksDB writes it into each table file, unless an option says not to, which only its options file can set."""
    latest = max(ledger.glob("OPTIONS-*"))
    latest.write_text(latest.read_text().replace("db_host_id=__hostname__", "db_host_id="))
    options, families = rocksdict.Options.load_latest(str(ledger))
    database = rocksdict.Rdict(str(ledger), options, families)
    forced = rocksdict.CompactOptions()
    forced.set_bottommost_level_compaction(rocksdict.BottommostLevelCompaction.force())
    for name in families:
        database.get_column_family(name).compact_range(None, None, forced)
    database.close()


def main() -> None:
    sys.path.insert(0, str(GOLDEN.parent))
    story, store = import_module("golden.story"), GOLDEN / str(FORMAT_VERSION) / "store"
    shutil.rmtree(store, ignore_errors=True)
    with worlddb.open(store, embedder=None, clock=story.clock) as db:
        story.tell(db)
        db.define_space("pose", metric="l2", dtype="float16")
        db.world("other").add(["", "Docked."], vectors={"pose": [[0, 0.5, 3], [7, 8, 9]]})
        db.optimize()
        # So that some nodes and vectors lie in segments, and some still in RocksDB.
        db.world("other").add("Not sealed yet.", vectors=[1, 2, 3, 4])
        expected = story.answers(db)
    ledger = store / "ledger"
    drop_host_name(ledger)
    shutil.rmtree(store / "index")
    for file in [*ledger.glob("LOG*"), *sorted(ledger.glob("OPTIONS-*"))[:-1], *store.rglob("LOCK")]:
        file.unlink()
    store.with_name("expected.json").write_text(
        json.dumps(expected, indent=1, ensure_ascii=False) + "\n", encoding="utf-8"
    )


if __name__ == "__main__":
    main()
