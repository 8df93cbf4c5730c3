"""WorldDB through its public API, with its defaults. A tenant is a world, and a topic is selected by `where`."""

import itertools
import multiprocessing
import shutil
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np

import worlddb
from peers.measuring import anonymous_bytes, peak_anonymous_bytes

from .data import BATCH, FIELDS, QUERIES, SCOPES, WHOLE, Data
from .measuring import call_rate, folder_bytes, sweep, timed, warm_latencies

TOPIC_FIELDS = [field for field, (kind, _) in FIELDS.items() if kind == "topic"]
EDGES_PER_NODE = 2.5
SMALL_ROWS = 10_000


def measure(data, folder, options):
    yield (
        "about",
        "defaults; rows have keys, tenants are nested worlds, topics are `where`; the load includes `optimize()`",
    )
    # The small store comes first, so that compiling the kernels is not counted as loading.
    with worlddb.open(folder / "small", embedder=None) as db:
        # The tenant that `open_in_turns` searches has the same rows in both stores.
        load(db, data, np.sort(np.argsort(data.fields["tenant_1000"] != 0, kind="stable")[:SMALL_ROWS]))
        db.optimize()
        search_once(db.world(""), data)
    with worlddb.open(folder / "store", embedder=None) as db:
        # Filled now, so that the ids do not count as the store's memory.
        loaded, root = np.full(data.rows, b"0", "S64"), db.world("")
        with peak_anonymous_bytes() as peak:
            add_s = timed(lambda: (load(db, data, np.arange(data.rows), loaded), search_once(root, data)))
            hash_s, loading_bytes = timed(lambda: root.hash), peak[0]
            optimize_s = timed(db.optimize)
        yield from {"add_s": add_s, "optimize_s": optimize_s, "load_s": add_s + optimize_s}.items()
        yield from {
            "first_hash_s": hash_s,
            "loading_bytes": loading_bytes,
            "optimizing_bytes": peak[0],
            "disk_bytes": folder_bytes(folder / "store"),
        }.items()
        ids = [each.decode() for each in loaded.tolist()]
        row_of = {id: row for row, id in enumerate(ids)}
        for scope in SCOPES:
            ladder = [{}, {"exact": True}]
            yield (
                scope,
                sweep(data, scope, [ladder], lambda s: searcher(db, s), lambda hits: [row_of[h.id] for h in hits]),
            )
        yield "bm25", warm_latencies(lambda number: root.search(data.questions[number], lanes=["words"]))[0]

        yield "batches", measure_batches(db, data)

        def purge(row):
            root.erase(ids.pop(row))
            return timed(db.optimize)

        yield "purge_s", float(np.median([purge(data.rows * part // 6) for part in range(1, 6)]))

        def write(number):
            row = number % data.rows
            item = {"content": data.texts[row], "metadata": data.metadata([row], TOPIC_FIELDS)[0]}
            db.world("late").add([item], vectors=data.vectors[row : row + 1])

        yield "writes", call_rate(write)
        yield "writes_8_threads", call_rate(write, 8)
        yield "beside_writes", search_beside(write, db, data)
        if data.rows != options.rows:
            return
        yield from measure_edges(db, ids, options.edge_seconds)
    yield "disk_bytes_with_edges", folder_bytes(folder / "store")

    with worlddb.open(folder / "half", embedder=None) as db:
        db.define_space("default", dtype="float16")
        load(db, data, np.arange(data.rows))
        db.optimize()
    yield "disk_bytes_float16", folder_bytes(folder / "half")
    shutil.rmtree(folder / "half")
    for name, job in (("anonymous_bytes", serve), ("opening_ms", open_in_turns)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            yield name, fresh.submit(job, data.folder, folder).result()


def tenant_path(value, values=1000):
    """Tenant 472 is the world 4/7/2, so that 4/7 holds 1% of the store and 4 holds 10%."""
    return "/".join(str(values + value)[1:])


def load(db, data, rows, ids=None):
    for first in range(0, len(rows), BATCH):
        batch = rows[first : first + BATCH]
        tenants = data.fields["tenant_1000"][batch]
        with db.transaction() as tx:
            for run in np.split(batch, np.flatnonzero(np.diff(tenants)) + 1):
                pairs = zip(run.tolist(), data.metadata(run, TOPIC_FIELDS), strict=True)
                items = [{"content": data.texts[row], "key": str(row), "metadata": fields} for row, fields in pairs]
                world = tx.world(tenant_path(int(data.fields["tenant_1000"][run[0]])))
                world.add(items, vectors=data.vectors[run])
        if ids is not None:
            ids[batch] = tx.receipt.ids


def search_once(world, data):
    world.search(data.questions[0], lanes=["words"])
    world.search(vector=data.queries[0])


def searcher(db, setting):
    def search(query, scope, value):
        if scope in TOPIC_FIELDS:
            return db.world("").search(vector=query, where={scope: value}, **setting)
        return db.world("" if scope == WHOLE else tenant_path(value, FIELDS[scope][1])).search(vector=query, **setting)

    return search


def measure_batches(db, data):
    """Return the queries a second of `search_many` over 256 tenants, from one thread and from two."""
    searches = [{"world": tenant_path(3 * n), "vector": data.queries[n % QUERIES]} for n in range(256)]
    for _ in range(3):
        db.search_many(searches)
    return {threads: 256 * call_rate(lambda _: db.search_many(searches), threads)["per_s"] for threads in (1, 2)}


def search_beside(write, db, data):
    """Time a search of a tenant with 1% of the rows while a thread writes to another, as fast as it can."""
    is_done, search = threading.Event(), searcher(db, {})

    def keep_writing():
        for number in itertools.takewhile(lambda _: not is_done.is_set(), itertools.count()):
            write(number)

    def ask(number):
        # As a client would. With no pause it would keep the GIL, and the writer would hardly write.
        time.sleep(0.002)
        return timed(lambda: search(data.queries[number], "tenant_100", number % 10))

    def times():
        return np.percentile([1000 * ask(number % QUERIES) for number in range(5 * QUERIES)], [50, 99]).tolist()

    alone = times()
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(keep_writing)
        try:
            return {"alone": alone, "beside": times()}
        finally:
            is_done.set()
            writing.result()


def measure_edges(db, ids, seconds):
    """Link random pairs by `refers_to`, which allows cycles, until all are linked or the time is up."""
    root, random, wanted = db.world(""), np.random.default_rng(1), int(EDGES_PER_NODE * len(ids))
    sources = (np.arange(wanted) / EDGES_PER_NODE).astype(int)
    targets = (sources + random.integers(1, len(ids), size=wanted)) % len(ids)
    linked, start = 0, time.perf_counter()
    while linked < wanted and time.perf_counter() < start + seconds:
        pairs = zip(sources[linked : linked + BATCH].tolist(), targets[linked : linked + BATCH].tolist(), strict=True)
        root.link_many([(ids[source], "refers_to", ids[target]) for source, target in pairs])
        linked = min(wanted, linked + BATCH)
    link_s = time.perf_counter() - start
    yield "edges", {"wanted": wanted, "linked": linked, "link_s": link_s, "optimize_s": timed(db.optimize)}
    starts = itertools.cycle([ids[row] for row in random.choice(sources[:linked], 3 * QUERIES)])
    yield "one_hop", warm_latencies(lambda _: root.query(next(starts)).traverse("refers_to").run())[0]


def serve(data_folder, folder):
    """Return the memory that is not file-backed after every kind of search, where the system tells it."""
    data = Data(data_folder)
    with worlddb.open(folder / "store", embedder=None) as db:
        search, deadline = searcher(db, {}), time.perf_counter() + 10
        for number, query in enumerate(data.queries):
            for scope in SCOPES:
                search(query, scope, None if scope == WHOLE else int(data.array(f"asked_{scope}")[number]))
            db.world("").search(data.questions[number], vector=query)
            if time.perf_counter() > deadline:
                break
        return anonymous_bytes()


def open_in_turns(data_folder, folder):
    """Return the median time to open each store and search one tenant. The first turn only loads numba."""
    query, times = Data(data_folder).queries[0], {"small": [], "store": []}
    for _ in range(6):
        for name, taken in times.items():
            start = time.perf_counter()
            with worlddb.open(folder / name, embedder=None) as db:
                db.world(tenant_path(0)).search(vector=query)
                taken.append(1000 * (time.perf_counter() - start))
    return {name: float(np.median(taken[1:])) for name, taken in times.items()}
