"""zvec, with HNSW over int8 vectors and an inverted index on each field."""

import zvec

from .data import DIMENSIONS, FIELDS, SCOPES, WHOLE, K
from .measuring import folder_bytes, steps, sweep, timed

BATCH = 1000


def measure(data, folder, options):
    yield "about", "HNSW with 16 neighbours over int8, or a scan; inverted indexes"
    index = zvec.HnswIndexParam(zvec.MetricType.IP, 16, 100, zvec.QuantizeType.INT8)
    fields = [zvec.FieldSchema(field, zvec.DataType.INT32, index_param=zvec.InvertIndexParam()) for field in FIELDS]
    schema = zvec.CollectionSchema(
        name="rows",
        fields=[zvec.FieldSchema("text", zvec.DataType.STRING), *fields],
        vectors=zvec.VectorSchema("vector", zvec.DataType.VECTOR_FP32, DIMENSIONS, index),
    )
    collection = zvec.create_and_open(str(folder / "rows"), schema)

    def load():
        for rows in data.batches(BATCH):
            parts = zip(range(rows.start, rows.stop), data.vectors[rows].tolist(), data.metadata(rows), strict=True)
            collection.insert(
                [
                    zvec.Doc(str(row), vectors={"vector": vector}, fields=fields | {"text": data.texts[row]})
                    for row, vector, fields in parts
                ]
            )
        collection.optimize()
        collection.flush()

    yield "load_s", timed(load)
    yield "disk_bytes", folder_bytes(folder)

    def searcher(setting):
        param = zvec.HnswQueryParam(**setting)

        def search(vector, scope, value):
            where = None if scope == WHOLE else f"{scope} = {value}"
            query = zvec.Query("vector", vector=vector, param=param)
            return collection.query(query, topk=K, filter=where, output_fields=["text"])

        return search

    ladders = [[{"ef": ef, "is_using_refiner": refined} for ef in steps(16, 2048)] for refined in (False, True)]
    for scope in SCOPES:
        ways = [*ladders, [{"is_linear": True}]]
        yield scope, sweep(data, scope, ways, searcher, lambda found: [int(doc.id) for doc in found])
