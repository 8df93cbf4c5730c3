"""Runs the model test at length: seeded random calls to real stores, with a short trace for each violation."""

import argparse
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from model.runs import EPISODES, STEPS, run_store


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", type=int, default=1, help="how many to run, rounded up to whole stores")
    parser.add_argument("--seed", type=int, default=0, help="of the first store; a violation names the one to give")
    arguments = parser.parse_args()
    counts: Counter[str] = Counter()
    started = time.perf_counter()
    for seed, _ in enumerate(range(0, arguments.operations, EPISODES * STEPS), arguments.seed):
        with tempfile.TemporaryDirectory() as folder:
            try:
                counts += run_store(Path(folder), seed)
            except Exception as violation:
                counts["violations"] += 1
                print(f"{type(violation).__name__}: {violation}", end="\n\n")
        print(f"Seed {seed}: {counts['operations']:,} operations, {time.perf_counter() - started:.0f} s", flush=True)
    print(", ".join(f"{name} {count:,}" for name, count in sorted(counts.items())))
    sys.exit(f"{counts['violations']} violations." if counts["violations"] else 0)


if __name__ == "__main__":
    main()
