"""IVF and HNSW find what the exact scan finds, stay inside the scope, and leave nothing behind."""

import shutil
import threading

import numpy as np
import pytest

import worlddb
from stores import HashedWords, flip_bit, in_threads, run_python, wait_until
from worlddb.index.vectors import ann_builder
from worlddb.jobs import indexing
from worlddb.read.lanes import routes
from worlddb_kernels import Packed
from worlddb_kernels.ann import Proposer
from worlddb_kernels.compiled.backend import NumbaKernels
from worlddb_kernels.routes import Needs

pytestmark = pytest.mark.long

ROWS, TOPICS = 24_000, 120
_draw = np.random.default_rng(0)
_centres = _draw.normal(size=(TOPICS, 47))
VECTORS = (_centres[np.arange(ROWS + 60) % TOPICS] + _draw.normal(0, 0.5, (ROWS + 60, 47))).astype(np.float32)
QUERIES = VECTORS[ROWS:]


@pytest.fixture(scope="module", autouse=True)
def small_thresholds():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ann_builder, "_IVF_FROM_ROWS", 3000)
        patch.setattr(ann_builder, "_BEHIND_ROWS", 1000)
        patch.setattr(indexing, "_SETTLING_S", 3600)
        yield


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    path = tmp_path_factory.mktemp("indexed") / "store.wdb"
    with worlddb.open(path, embedder=None, sync=False) as db:
        fill(db, 0, ROWS)
        db.optimize()
    return path


@pytest.fixture
def large(indexed, path):
    shutil.copytree(indexed, path)
    with worlddb.open(path, sync=False) as db:
        yield db


@pytest.fixture
def asked(monkeypatch):
    """The kind of index that each search asked."""
    methods, propose, search = [], Proposer.propose, NumbaKernels.search

    def noting(kernels, space, routes, *rest):
        methods.extend("ivf" for route in routes if route.needs >= Needs.CENTRES)
        search(kernels, space, routes, *rest)

    monkeypatch.setattr(Proposer, "propose", lambda *arguments: methods.append("hnsw") or propose(*arguments))
    monkeypatch.setattr(NumbaKernels, "search", noting)
    return methods


def fill(db, start, end):
    rows = [{"content": f"n{n}", "metadata": {"topic": n % TOPICS, "n": n}} for n in range(start, end)]
    return db.world("a").add(rows, vectors=VECTORS[start:end]).ids


def files(path, method="ivf"):
    return sorted((path / "index").glob(f"{method}-*"))


def recall(world, plan="auto", queries=QUERIES, k=10, **filters):
    """Also checks that each list is full, in order, and scored as the scan scores it."""
    found = 0
    for query in queries:
        exact = {hit.id: hit.score for hit in world.search(vector=query, k=k, plan="exact", **filters)}
        hits = world.search(vector=query, k=k, plan=plan, **filters)
        assert len({hit.id for hit in hits}) == len(exact)
        assert [hit.score for hit in hits] == sorted((exact.get(hit.id, hit.score) for hit in hits), reverse=True)
        found += sum(hit.id in exact for hit in hits) / len(exact)
    return found / len(queries)


def test_a_broad_search_uses_the_saved_index_and_keeps_recall(large, asked):
    assert recall(large.world("a")) >= 0.95
    assert asked == ["ivf"] * len(QUERIES)


@pytest.mark.parametrize("spread", [0.01, 0.25, 0.8])
def test_a_new_cluster_keeps_its_recall_before_and_after_it_is_indexed(large, spread):
    draw, world = np.random.default_rng(3), large.world("a")
    cluster = draw.normal(size=47) + draw.normal(0, spread, (420, 47))
    world.add(["new"] * 400, vectors=cluster[:400])
    for _ in range(2):
        assert min(recall(world, plan, cluster[400:]) for plan in ("auto", "ivf", "codes")) >= 0.95
        large.optimize()


@pytest.mark.parametrize("plan", ["auto", "codes", "ivf"])
@pytest.mark.parametrize("where", [{"n": {"$lt": 5}}, {"n": {"$lt": 6000}}, {"topic": {"$gte": 20}}, {"topic": 7}])
def test_a_filter_is_kept_and_costs_no_recall_even_if_it_follows_topic(large, plan, where):
    world = large.world("a")
    assert recall(world, plan, QUERIES[:30], where=where) >= 0.95
    allowed = {node.id for node in world.list(where=where, limit=ROWS).nodes}
    assert all(hit.id in allowed for query in QUERIES for hit in world.search(vector=query, plan=plan, where=where))


def test_newer_rows_are_found_and_retired_ones_and_other_worlds_are_not(large, asked):
    world, query = large.world("a"), QUERIES[0]
    best = world.search(vector=query)[0]
    world.retire(best.id)
    (new,) = world.add(["new"], vectors=[query]).ids
    (other,) = large.world("b").add(["other"], vectors=[query]).ids
    ids = [hit.id for hit in world.search(vector=query)]
    assert (ids[0], len(ids), best.id in ids, other in ids, set(asked)) == (new, 10, False, False, {"ivf"})
    assert [hit.id for hit in large.world("b").search(vector=query, plan="ivf")] == [other]


def test_noise_keeps_its_recall(db, path, asked):
    noise = np.random.default_rng(1).normal(size=(16_020, 64))
    db.world("a").add(["noise"] * 16_000, vectors=noise[:16_000])
    db.optimize()
    asked.clear()
    assert (len(files(path)), recall(db.world("a"), queries=noise[16_000:]) >= 0.95, set(asked)) == (1, True, {"ivf"})


def test_hnsw_is_built_when_first_forced_and_then_kept_up(db, path, asked):
    fill(db, 0, 2000)
    db.optimize()
    assert not files(path, "hnsw")
    assert recall(db.world("a"), "hnsw") >= 0.95 and set(asked) == {"hnsw"}
    (first,) = files(path, "hnsw")
    fill(db, 2000, 2900)
    db.optimize()
    (second,) = files(path, "hnsw")
    assert second != first and recall(db.world("a"), "hnsw") >= 0.95


@pytest.mark.parametrize("plan", ["ivf", "hnsw"])
def test_a_node_of_several_passages_is_returned_once(path, plan, asked):
    words = np.random.default_rng(2).integers(0, 300, (520, 700))
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    with worlddb.open(path, embedder=HashedWords(), sync=False) as db:
        db.world("a").add(texts)
        db.optimize()
        assert recall(db.world("a"), plan, HashedWords().embed([text[:500] for text in texts[:20]]), k=3) >= 0.95
        assert plan in asked


def test_it_is_built_and_extended_in_the_background_while_searches_go_on(db, path, monkeypatch):
    monkeypatch.setattr(indexing, "_SETTLING_S", 0.01)
    fill(db, 0, 100)

    def work(thread):
        for step in range(3):
            if thread:
                assert all(len(db.world("a").search(vector=query, plan="ivf")) == 10 for query in QUERIES)
            else:
                fill(db, 100 + 4100 * step, 4200 + 4100 * step)

    in_threads(3, work)
    index = db._executor._store.index
    index.save()
    wait_until(lambda: not index.ann_builder.is_due() and db.stats().jobs["vector_index"].state.endswith("vectors"))
    assert (index.view.spaces.default.anns["ivf"].coverage.rows, len(files(path))) == (12_400, 1)
    assert recall(db.world("a"), "ivf") >= 0.95


@pytest.mark.parametrize("damage", [flip_bit, lambda file: file.unlink(), lambda file: file.write_bytes(b"short")])
def test_a_damaged_index_is_never_served(db, path, damage):
    fill(db, 0, 3000)
    db.optimize()
    db.close()
    (damaged,) = files(path)
    damage(damaged)
    with worlddb.open(path, sync=False) as db:
        assert damage is not flip_bit or damaged.name in db.verify().problems[0]
        assert recall(db.world("a"), "ivf", QUERIES[:10]) >= 0.95
        db.optimize()
        assert (db.verify().problems, damaged.exists(), len(files(path))) == ([], False, 1)


def test_a_purge_drops_a_graph_that_is_being_built(db, path, monkeypatch):
    ids = fill(db, 0, 3000)
    db.optimize()
    (before,), build = files(path), ann_builder.build

    def overtaken(*arguments):
        built = build(*arguments)
        monkeypatch.setattr(ann_builder, "build", build)
        db.world("a").erase(ids[0])
        db.optimize()
        return built

    monkeypatch.setattr(ann_builder, "build", overtaken)
    db.world("a").search(vector=QUERIES[1], plan="hnsw")
    assert (files(path), files(path, "hnsw")) == ([before], [])


def test_another_model_drops_the_index(db, path):
    fill(db, 0, 3000)
    db.optimize()
    assert files(path)
    db.reembed(HashedWords())
    assert not files(path)


def test_a_follower_uses_the_owners_index_and_builds_none(large, path, asked):
    with worlddb.open(path, read_only=True) as follower:
        assert recall(follower.world("a"), queries=QUERIES[:20]) >= 0.95 and asked
        with pytest.raises(worlddb.Unavailable, match="read_only"):
            follower.world("a").search(vector=QUERIES[0], plan="hnsw")


def test_only_a_graph_needs_faiss(indexed, path):
    shutil.copytree(indexed, path)
    script = """
        import sys, worlddb
        with worlddb.open(sys.argv[1]) as db:
            world, query = db.world("a"), [1.0] * 47
            print(len(world.search(vector=query)), "faiss" in sys.modules)
            sys.modules["faiss"] = None
            world.add(["new"], vectors=[query])
            db.optimize()
            print(world.search(vector=query)[0].text)
            try:
                world.search(vector=query, plan="hnsw")
            except worlddb.Unavailable as error:
                print("worlddb[ann]" in str(error))
    """
    assert run_python(script, path).split() == ["10", "False", "new", "True"]


def test_closing_abandons_a_build(db, path, monkeypatch):
    started = threading.Event()

    def endless(rows, centres, pause, elsewhere):
        started.set()
        while True:
            pause()

    monkeypatch.setattr(indexing, "_SETTLING_S", 0.01)
    monkeypatch.setattr(ann_builder, "assign", endless)
    fill(db, 0, 5000)
    assert started.wait(60)
    assert len(db.world("a").search(vector=QUERIES[0])) == 10
    db.close()
    assert not files(path)


def test_a_busy_scope_is_packed_and_still_gives_the_same_hits_after_it_changes(large, monkeypatch):
    world, where, packs = large.world("a"), {"topic": {"$in": list(range(0, TOPICS, 4))}}, []
    monkeypatch.setattr(routes, "Packed", lambda *parts: packs.append(parts) or Packed(*parts))

    def search():
        return world.search(vector=QUERIES[0], where=where, plan="codes")

    first = search()
    assert not packs
    assert [search() for _ in range(4)] == [first] * 4
    assert len(packs) == 1
    world.retire(first[0].id)
    assert [search()[:9] for _ in range(4)] == [first[1:]] * 4
    assert len(packs) == 2


@pytest.mark.parametrize("where", [None, {"topic": {"$in": list(range(0, TOPICS, 5))}}, {"topic": 0}])
def test_a_kept_route_follows_its_scope_through_adds_saves_and_builds(large, where):
    world, draw = large.world("a"), np.random.default_rng(4)
    for step in (None, large._executor._store.index.save, None, large.optimize, large.rebuild):
        new = (VECTORS[0] + draw.normal(0, 0.5, (2, 47))).astype(np.float32)
        ids = world.add([{"content": "new", "metadata": {"topic": topic}} for topic in (0, 1)], vectors=new).ids
        if step:
            step()
        assert recall(world, queries=QUERIES[:5], where=where) >= 0.9
        firsts = [hits[0].id for hits in world.search_many(vectors=new, where=where)]
        assert (firsts[0], firsts[1] == ids[1]) == (ids[0], where is None)


def test_a_batch_gives_what_its_searches_give_alone(large):
    large.world("b").add(["other"] * 3, vectors=QUERIES[:3])
    large.world("b").assert_fact("Ann", "lives_in", "Rome")
    options = [{"world": "a"}, {"world": "b"}, {"world": "none"}, {"world": "a", "where": {"topic": 3}, "k": 3}]
    options += [{"world": "a", "query": "n7"}, {"world": "a", "exact": True}, {"world": "", "include_superseded": True}]
    searches = [each | {"vector": query} for query in QUERIES for each in options]
    alone = [large.world(each["world"]).search(**{n: v for n, v in each.items() if n != "world"}) for each in searches]
    assert large.search_many(searches) == alone
