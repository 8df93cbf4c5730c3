"""Chroma, embedded, with its HNSW index."""

import os

from .data import SCOPES, WHOLE, K
from .measuring import call_rate, folder_bytes, sweep, timed

EF_SEARCH = [16, 32, 64, 128, 256, 512, 1024]


def measure(data, folder, options):
    os.environ["ANONYMIZED_TELEMETRY"] = "False"
    import chromadb

    yield "about", "HNSW, 16 neighbours, ef_construction 100; the largest batches that it takes"
    settings = chromadb.Settings(anonymized_telemetry=False)
    client, ef_search = chromadb.PersistentClient(folder, settings), EF_SEARCH[0]
    hnsw = {"space": "ip", "ef_search": ef_search, "sync_threshold": 10_000}
    collection = client.create_collection("rows", configuration={"hnsw": hnsw}, embedding_function=None)

    def add(rows, prefix=""):
        ids = [f"{prefix}{row}" for row in range(rows.start, rows.stop)]
        collection.add(ids, data.vectors[rows], data.metadata(rows), data.texts[rows])

    yield "load_s", timed(lambda: [add(rows) for rows in data.batches(client.get_max_batch_size())])
    yield "disk_bytes", folder_bytes(folder)

    def search(vector, scope, value):
        where = None if scope == WHOLE else {scope: value}
        return collection.query([vector], n_results=K, where=where, include=["documents", "distances"])

    def searcher(setting):
        nonlocal client, collection, ef_search
        if setting["ef_search"] != ef_search:
            ef_search = setting["ef_search"]
            collection.modify(configuration={"hnsw": setting})
            # The setting is read only when the index is loaded.
            client.close()
            client = chromadb.PersistentClient(folder, settings)
            collection = client.get_collection("rows", embedding_function=None)
        return search

    ladder = [{"ef_search": ef} for ef in EF_SEARCH]
    for scope in SCOPES:
        yield scope, sweep(data, scope, [ladder], searcher, lambda found: map(int, found["ids"][0]))
    yield "writes", call_rate(lambda number: add(slice(number % data.rows, number % data.rows + 1), f"{number}:"))
