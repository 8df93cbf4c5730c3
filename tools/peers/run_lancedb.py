"""LanceDB, with an IVF_SQ index on the vectors and a bitmap index on each field."""

import lancedb
import pyarrow as pa
from lancedb.index import Bitmap, IvfSq

from .data import DIMENSIONS, FIELDS, SCOPES, WHOLE, K
from .measuring import call_rate, folder_bytes, steps, sweep, timed


def load(db, batches, partitions, fields):
    table = db.create_table("rows", batches, schema=batches.schema)
    config = IvfSq(distance_type="l2", num_partitions=partitions, sample_rate=64, max_iterations=20)
    table.create_index("vector", config=config)
    for field in fields:
        table.create_index(field, config=Bitmap())


def measure(data, folder, options):
    partitions = round(data.rows**0.5)
    yield "about", f"IVF_SQ with {partitions} partitions, or a scan; bitmap indexes; prefiltered; no full-text index"
    db = lancedb.connect(folder)

    def arrow(rows):
        vectors = pa.FixedSizeListArray.from_arrays(pa.array(data.vectors[rows].ravel()), DIMENSIONS)
        columns = {"id": pa.array(range(rows.start, rows.stop)), "text": data.texts[rows], "vector": vectors}
        return pa.record_batch(columns | {field: data.fields[field][rows] for field in FIELDS})

    batches = pa.RecordBatchReader.from_batches(arrow(slice(0, 1)).schema, map(arrow, data.batches()))
    yield "load_s", timed(lambda: load(db, batches, partitions, FIELDS))
    yield "disk_bytes", folder_bytes(folder)
    table = db.open_table("rows")
    for index in table.list_indices():
        table.prewarm_index(index.name)

    def searcher(setting):
        def search(vector, scope, value):
            query = table.search(vector).select(["id", "text", "_distance"]).limit(K)
            if scope != WHOLE:
                query = query.where(f"{scope} = {value}", prefilter=True)
            if "scan" in setting:
                return query.bypass_vector_index().to_arrow()
            # With no maximum, LanceDB probes further only when the filter leaves too few rows.
            query = query.minimum_nprobes(setting["nprobes"]).maximum_nprobes(0)
            return (query.refine_factor(setting["refine"]) if "refine" in setting else query).to_arrow()

        return search

    for scope in SCOPES:
        probes = steps(2, partitions)[:: 1 if scope == WHOLE else -2]
        ladder = [{"nprobes": count} for count in sorted(probes)] + [{"nprobes": partitions, "refine": 2}]
        yield scope, sweep(data, scope, [ladder, [{"scan": True}]], searcher, lambda found: found["id"].to_pylist())
    yield "writes", call_rate(lambda number: table.add(arrow(slice(number % data.rows, number % data.rows + 1))))
