"""Runs WorldDB and its peers on the same data, one process after another, and reports which targets are met.

Install the `peers` dependency group first, and PostgreSQL with pgvector. Each system's figures are saved as it goes, so
`--only` can run one again, and `--only` with no name just writes the report.
"""

import argparse
import importlib
import importlib.metadata
import json
import multiprocessing
import os
import shutil
import signal
import sys
from contextlib import closing
from pathlib import Path

from peers.data import Data, prepare
from peers.report import NAMES, write_report

SLOW = ("chroma", "pgvector")
PACKAGES = {"chroma": "chromadb", "faiss": "faiss-cpu", "qdrant": "qdrant-edge-py", "rocksdb": "rocksdict"}
NO_TELEMETRY = {"ANONYMIZED_TELEMETRY": "False", "ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def read_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, required=True, help="a folder of JSON Lines histories, for sentences")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the data, stores, results and report")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument(
        "--slow-rows", type=int, default=100_000, help="a second size, and the only one for Chroma and pgvector"
    )
    parser.add_argument(
        "--embed", action="store_true", help="embed the sentences with the default model; use a new OUT"
    )
    parser.add_argument("--only", nargs="*", choices=NAMES, default=list(NAMES))
    parser.add_argument("--postgres", help="the folder of PostgreSQL's programs, if it is not on PATH")
    parser.add_argument("--edge-seconds", type=float, default=150, help="stop linking edges after this long")
    parser.add_argument("--timeout", type=float, default=1500, help="stop a system after this many seconds")
    parser.add_argument("--keep", action="store_true", help="keep WorldDB's, as OUT/stores/worlddb-ROWS/store")
    options = parser.parse_args()
    if min(options.rows, options.slow_rows) < 10_000:
        parser.error("Give at least 10,000 rows, so that the smallest scope holds ten.")
    return options


def measure(system, rows, folder, options):
    # An exit, unlike the signal's default, lets a system stop its server.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    data = Data(options.out / "data" / str(rows))
    _ = data.texts  # Read now, off the clock.
    results = json.loads((data.folder / "about.json").read_bytes())
    results |= {"system": system, "version": importlib.metadata.version(PACKAGES.get(system, system))}

    def save(finished):
        (options.out / f"{system}-{rows}.json").write_text(json.dumps(results | {"finished": finished}, indent=1))

    save(False)
    with closing(importlib.import_module(f"peers.run_{system}").measure(data, folder, options)) as figures:
        for name, figure in figures:
            results[name] = figure
            save(False)
            print(f"{system} {rows}: {name} {figure}", file=sys.stderr)
    save(True)


def run_alone(system, rows, options):
    """Return whether the system finished."""
    folder = options.out / "stores" / f"{system}-{rows}"
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    process = multiprocessing.get_context("spawn").Process(target=measure, args=(system, rows, folder, options))
    process.start()
    process.join(options.timeout)
    process.terminate()
    process.join(30)
    process.kill()
    process.join()
    if not (options.keep and system == "worlddb"):
        shutil.rmtree(folder)
    return process.exitcode == 0


def main():
    options = read_options()
    os.environ.update(NO_TELEMETRY)
    small = min(options.rows, options.slow_rows)
    runs = [(system, options.rows) for system in options.only if system not in SLOW]
    runs += [(system, small) for system in options.only]
    failed = []
    for system, rows in dict.fromkeys(runs):
        prepare(options.out / "data" / str(rows), rows, options.text, options.embed)
        if not run_alone(system, rows, options):
            failed.append(f"{system} at {rows:,} rows")
    print(write_report(options.out))
    if failed:
        sys.exit(f"Did not finish: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
