"""Converts a store of format 1, in place, and prints the time and the most memory that no file backs."""

import argparse
from pathlib import Path

from peers.measuring import folder_bytes, peak_anonymous_bytes, timed

import worlddb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path, help="made by the first release")
    store = parser.parse_args().store
    before = folder_bytes(store)
    with peak_anonymous_bytes() as peak:
        seconds = timed(lambda: worlddb.open(store, embedder=None).close())
    print(f"{seconds:.0f} s, {peak[0] / 1e6:.0f} MB of memory, {before / 1e6:,.0f} MB on disk before")
    print(f"{folder_bytes(store) / 1e6:,.0f} MB after")


if __name__ == "__main__":
    main()
