"""Checks that a fact table gives the same histories when it is loaded in two orders.

The table is CSV with the columns subject, predicate, value, valid_from and valid_to. An empty valid_to is an open end.
A row is invalid if the store refuses it, or if it has no valid_from: its start would then depend on when it arrived.
"""

import argparse
import csv
import random
import sys
import tempfile
import time
from pathlib import Path

import worlddb

ROWS_PER_COMMIT = 1000


def check_table(table: Path, single: bool, seed: int) -> None:
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = [{name: cell or None for name, cell in row.items()} for row in csv.DictReader(file)]
    with tempfile.TemporaryDirectory() as folder, worlddb.open(Path(folder, "store"), embedder=None, sync=False) as db:
        valid = [row for row in rows if row["valid_from"] and is_accepted(db, row)]
        print(f"{len(valid):,} valid rows, {len(rows) - len(valid):,} invalid")
        shuffled = random.Random(seed).sample(valid, len(valid))
        first = load_histories(db.world("as given"), valid, single)
        second = load_histories(db.world("shuffled"), shuffled, single)
    if differing := [timeline for timeline in first if first[timeline] != second[timeline]]:
        sys.exit(f"{len(differing):,} histories differ, among them {differing[0]}.")
    print(f"All {len(first):,} histories are the same, with {sum(map(len, first.values())):,} periods.")


def is_accepted(db: worlddb.Database, row: dict) -> bool:
    """Asks a transaction, which checks its input at once, and then abandons it."""
    try:
        with db.transaction() as tx:
            tx.world().assert_facts([row])
            raise InterruptedError
    except InterruptedError:
        return True
    except worlddb.InvalidInput:
        return False


def load_histories(world: worlddb.World, rows: list[dict], single: bool) -> dict[tuple[str, str], list[tuple]]:
    started = time.perf_counter()
    for first in range(0, len(rows), ROWS_PER_COMMIT):
        world.assert_facts(rows[first : first + ROWS_PER_COMMIT])
    for predicate in {row["predicate"] for row in rows} if single else ():
        world.define(predicate, single=True)
    loaded = time.perf_counter()
    histories = {
        timeline: [(each.value, each.valid_from, each.valid_to, len(each.ids)) for each in world.history(*timeline)]
        for timeline in {(row["subject"], row["predicate"]) for row in rows}
    }
    print(f"{world.path}: loaded in {loaded - started:.1f} s, read in {time.perf_counter() - loaded:.1f} s", flush=True)
    return histories


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, metavar="CSV")
    parser.add_argument("--single", action="store_true", help="define every predicate of the table as single-valued")
    parser.add_argument("--seed", type=int, default=0, help="of the second order")
    arguments = parser.parse_args()
    check_table(arguments.table, arguments.single, arguments.seed)


if __name__ == "__main__":
    main()
