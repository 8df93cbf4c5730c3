"""Times a load of Parquet against LanceDB's, and `to_arrow` against pyarrow's reading of the same rows.

Each step has a process of its own. Install the `peers` dependency group first.
"""

import argparse
import json
import multiprocessing
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from peers.data import BATCH, DIMENSIONS, GROUPS, read_sentences, vector_source
from peers.measuring import anonymous_bytes, peak_anonymous_bytes

ROW_GROUP = 100_000
SUFFIXES = ("", " without vectors")


def write_rows(file, rows, histories):
    """A key, a sentence, a topic and a vector in each row, written with pyarrow's defaults."""
    random = np.random.default_rng(0)
    sentences, draw = read_sentences(histories, rows, random)[0], vector_source(random)

    def table(numbers):
        topics = random.integers(GROUPS, size=len(numbers))
        vectors = pa.FixedSizeListArray.from_arrays(draw(topics).ravel(), DIMENSIONS)
        texts = [sentences[number % len(sentences)] for number in numbers]
        return pa.table({"key": list(map(str, numbers)), "content": texts, "topic": topics, "vector": vectors})

    with pq.ParquetWriter(file, table(range(1)).schema) as writer:
        for first in range(0, rows, ROW_GROUP):
            writer.write_table(table(range(first, min(first + ROW_GROUP, rows))))


def measured(call):
    before, start, cpu_start = anonymous_bytes(), time.perf_counter(), time.process_time()
    with peak_anonymous_bytes() as peak:
        call()
    seconds, cpu_s = time.perf_counter() - start, time.process_time() - cpu_start
    return {"s": round(seconds, 3), "cpu_s": round(cpu_s, 2), "peak_mb": round((before + peak[0]) / 1e6)}


def batches_of(file, columns=None):
    parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    return pa.RecordBatchReader.from_batches(parquet.schema_arrow, parquet.iter_batches(BATCH, columns=columns))


def load_lancedb(out, rows):
    import lancedb
    from peers.run_lancedb import load

    db = lancedb.connect(out / "lancedb")
    return {"lancedb": measured(lambda: load(db, batches_of(out / "rows.parquet"), round(rows**0.5), ["topic"]))}


def load_worlddb(out, rows):
    import worlddb

    # A small store first, so that compiling the kernels is not counted as loading.
    with worlddb.open(out / "small", embedder=None) as db:
        db.world("").add_table(batches_of(out / "rows.parquet").read_next_batch())
        db.optimize()
    with worlddb.open(out / "store", embedder=None) as db:
        figures = {"import_file": measured(lambda: db.world("").import_file(out / "rows.parquet"))}
        figures["optimize"] = measured(db.optimize)
        if db.world("").count() != rows:
            raise SystemExit("The store lacks some of the rows.")
    return figures


def drain(batches, rows):
    if sum(map(len, batches)) != rows:
        raise SystemExit("Some rows were not read.")


def read_parquet(out, rows, suffix):
    """By the quicker way: as a stream, or whole."""
    # pyarrow loads pandas on first use, off the clock here as in `read_store`.
    pa.array([1])
    file, columns = out / "rows.parquet", ["key", "content", "topic"] if suffix else None
    ways = (lambda: drain(batches_of(file, columns), rows), lambda: drain([pq.read_table(file, columns=columns)], rows))
    return {f"pyarrow{suffix}": min(map(measured, ways), key=lambda figure: figure["s"])}


def read_store(out, rows, suffix):
    """The store has just been opened, so each row is checked against its id as it is read."""
    import worlddb

    with worlddb.open(out / "store", embedder=None) as db:
        # This loads the modules.
        db.world("none").to_arrow().read_all()
        return {f"to_arrow{suffix}": measured(lambda: drain(db.world("").to_arrow(vectors=not suffix), rows))}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, required=True, help="a folder of JSON Lines histories, for sentences")
    parser.add_argument(
        "--out", type=Path, required=True, help="a folder for the file and the stores: 6 GB for 1M rows"
    )
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    out, figures = options.out / str(options.rows), {}
    out.mkdir(parents=True, exist_ok=True)
    if not (out / "rows.parquet").exists():
        write_rows(out / "rows.new", options.rows, options.text)
        (out / "rows.new").rename(out / "rows.parquet")
    for name in ("lancedb", "small", "store"):
        shutil.rmtree(out / name, ignore_errors=True)
    reads = [partial(read, suffix=suffix) for suffix in SUFFIXES for read in (read_parquet, read_store)]
    for step in (load_lancedb, load_worlddb, *reads):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            for name, figure in pool.submit(step, out, options.rows).result().items():
                figures[name] = figure["s"]
                print(f"{name}: {json.dumps(figure)}", flush=True)
    print(f"Load, with optimize: {(figures['import_file'] + figures['optimize']) / figures['lancedb']:.2f}x LanceDB's")
    for name in SUFFIXES:
        print(f"to_arrow{name}: {figures[f'to_arrow{name}'] / figures[f'pyarrow{name}']:.1f}x pyarrow's")


if __name__ == "__main__":
    main()
