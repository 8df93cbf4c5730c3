"""Qdrant Edge, with HNSW over int8 vectors and an index on each field."""

import qdrant_edge as qdrant

from .data import DIMENSIONS, FIELDS, SCOPES, WHOLE, K
from .measuring import folder_bytes, steps, sweep, timed

# In kB of vectors. A smaller scope is scanned, so the graph gets no links of its own for it.
SCANNED_BELOW = 10_000 * DIMENSIONS * 4 // 1000 - 1000


def measure(data, folder, options):
    yield "about", "one segment in memory; HNSW with 16 neighbours and links for each large scope; int8, or a scan"
    config = qdrant.EdgeConfig(
        vectors=qdrant.EdgeVectorParams(DIMENSIONS, qdrant.Distance.Dot, on_disk=False),
        on_disk_payload=False,
        hnsw_config=qdrant.HnswIndexConfig(16, 100, SCANNED_BELOW),
        quantization_config=qdrant.ScalarQuantizationConfig(qdrant.ScalarType.Int8, 0.99, True),
        optimizers=qdrant.EdgeOptimizersConfig(default_segment_number=1, max_segment_size=10**8),
    )
    shard = qdrant.EdgeShard.create(str(folder), config)

    def load():
        for field in FIELDS:
            shard.update(qdrant.UpdateOperation.create_field_index(field, qdrant.IntegerIndexParams(True, False)))
        for rows in data.batches():
            parts = zip(range(rows.start, rows.stop), data.vectors[rows].tolist(), data.metadata(rows), strict=True)
            points = [qdrant.Point(row, vector, fields | {"text": data.texts[row]}) for row, vector, fields in parts]
            shard.update(qdrant.UpdateOperation.upsert_points(points))
        shard.optimize()
        shard.flush()

    yield "load_s", timed(load)
    yield "disk_bytes", folder_bytes(folder)

    def searcher(setting):
        quantization = qdrant.QuantizationSearchParams(False, setting["rescore"], None)
        params = qdrant.SearchParams(setting.get("ef"), "ef" not in setting, quantization)

        def search(vector, scope, value):
            where = None if scope == WHOLE else qdrant.Filter([qdrant.FieldCondition(scope, qdrant.MatchValue(value))])
            query = qdrant.Query.Nearest(vector.tolist())
            return shard.search(qdrant.SearchRequest(query, K, filter=where, params=params, with_payload=["text"]))

        return search

    ladders = [[{"ef": ef, "rescore": rescore} for ef in steps(16, 2048)] for rescore in (True, False)]
    for scope in SCOPES:
        yield scope, sweep(data, scope, [*ladders, [{"rescore": True}]], searcher, lambda found: [p.id for p in found])
    shard.close()
