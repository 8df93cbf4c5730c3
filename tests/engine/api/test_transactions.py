"""`db.transaction()`: several writes in one commit, or none."""

import pytest

import worlddb
from stores import HashedWords, in_threads, texts
from worlddb import Edge, InvalidInput, NotFound, Rejected


@pytest.mark.parametrize("embedder", [None, HashedWords()])
def test_later_writes_use_earlier_ids(path, embedder):
    with worlddb.open(path, embedder=embedder, sync=False) as db:
        with db.transaction() as tx:
            world = tx.world("a")
            (said,) = world.add("I moved").ids
            nia, town = world.entity("Nia"), world.entity("Ostrel")
            (fact,) = world.assert_fact(nia, "lives_in", town, sources=[said]).ids
            (other,) = tx.world("b").add("elsewhere").ids
            (edge,) = world.link(said, "refers_to", other).ids
            assert db.head().tx == 0
        assert (tx.receipt.ids, tx.receipt.tx) == ([said, nia.id, town.id, fact, other, edge], 1)
        state = db.world("a").state("Nia", "lives_in")
        assert (state.values, {each.id for each in state.evidence}) == ([town], {fact, said})


def test_a_key_that_matches_gives_the_first_id(db):
    stored = db.world().add("one", key="1").ids
    with db.transaction() as tx:
        assert tx.world().add("one", key="1").ids == stored
        fresh = tx.world().add("two", key="2").ids
        assert tx.world().add("two", key="2").ids == fresh
    assert (tx.receipt.ids, tx.receipt.duplicates) == (stored + fresh + fresh, 2)


def test_a_promised_id_follows_a_match_that_another_commit_stored_first(db):
    world = db.world()
    with db.transaction() as tx:
        (promised,) = tx.world().add("one", key="1").ids
        nia, town = tx.world().entity("Nia"), tx.world().entity("Ostrel")
        (fact,) = tx.world().assert_fact(nia, "lives_in", town, sources=[promised]).ids
        tx.world().link(fact, "refers_to", promised)
        (said,), real_town = world.add("one", key="1").ids, world.entity("Ostrel")
    assert (tx.receipt.ids[0], tx.receipt.ids[2]) == (said, real_town.id)
    assert world.state(nia, "lives_in").values == [real_town]
    assert world.edges(said, "refers_to", direction="in") == [Edge(tx.receipt.ids[3], "refers_to", said)]


def test_an_entity_is_one_however_it_is_named_in_the_transaction(db):
    with db.transaction() as tx:
        world = tx.world()
        world.assert_fact("Nia", "keeps", "bees")
        nia = world.entity("nia")
        assert world.entity("NIA") == nia
        world.assert_fact(nia, "keeps", "hens")
    assert db.world().count("entity") == 1
    assert db.world().state("Nia", "keeps").values == ["bees", "hens"]


def test_amending_and_retiring_what_the_transaction_added(db):
    with db.transaction() as tx:
        world = tx.world()
        typo, gone = world.add(["teh", "gone"]).ids
        (fixed,) = world.amend(typo, "the").ids
        world.link(fixed, "refers_to", gone)
        world.retire(gone)
    assert texts(db.world().list().nodes) == ["the"]
    assert db.world().edges(tx.receipt.ids[2], "refers_to")[0].target == gone


@pytest.mark.parametrize(
    "read",
    [
        lambda world, id: world.get(id),
        lambda world, id: world.search("x"),
        lambda world, id: world.count(),
        lambda world, id: world.state("Nia", "keeps"),
        lambda world, id: world.edges(id),
        lambda world, id: world.query(id).run(),
    ],
)
def test_reads_are_refused(db, read):
    with db.transaction() as tx, pytest.raises(InvalidInput, match="only writes"):
        read(tx.world(), tx.world().add("x").ids[0])


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda world, id: 1 / 0, ZeroDivisionError),
        (lambda world, id: world.link(id, "causes", id), Rejected),
        (lambda world, id: world.add("other content", key="k"), Rejected),
        (lambda world, id: world.link(id, "unknown", id), InvalidInput),
        (lambda world, id: world.assert_fact("Nia", "keeps", "bees", sources=["0" * 64]), NotFound),
        (lambda world, id: world.world("inner").retire(id), NotFound),
    ],
)
def test_all_or_nothing(db, spoil, error):
    with pytest.raises(error), db.transaction() as tx:
        tx.world("b").define("at", single=True)
        spoil(tx.world("a"), tx.world("a").add("x", key="k").ids[0])
    assert (db.head().tx, db.stats().worlds) == (0, 0)
    with pytest.raises(InvalidInput, match="not committed"):
        _ = tx.receipt
    with pytest.raises(InvalidInput, match="used once"), tx:
        pass
    assert db.world("a").add("y", key="k").duplicates == 0


def test_writes_outside_the_block_are_refused_and_an_empty_one_commits_nothing(db):
    tx = db.transaction()
    with pytest.raises(InvalidInput, match="not open"):
        tx.world().add("early")
    with tx:
        world = tx.world()
    with pytest.raises(InvalidInput, match="not open"):
        world.add("late")
    assert (tx.receipt.ids, db.head().tx) == ([], 0)


def test_transactions_in_threads_are_whole_and_share_keys_and_entities(db):
    def work(number):
        with db.transaction() as tx:
            shared, own = tx.world().add("shared", key="k").ids + tx.world().add(str(number)).ids
            tx.world().link(own, "refers_to", shared)
            tx.world().assert_fact(tx.world().entity("Nia"), "counts", number, sources=[own])
        assert db.world().count("event", known_at=tx.receipt.tx) == 1 + tx.receipt.tx
        return tx.receipt.ids[0]

    (shared,) = set(in_threads(8, work))
    assert len(db.world().edges(shared, direction="in")) == 8
    assert sorted(db.world().state("Nia", "counts").values) == list(range(8))


def test_threads_may_share_one_transaction(db):
    with db.transaction() as tx:
        ids = in_threads(8, lambda number: tx.world().add(str(number % 4), key=str(number % 4)).ids[0])
    assert sorted(ids) == sorted(tx.receipt.ids)
    assert (db.world().count(), db.head().tx) == (4, 1)


def test_an_entity_that_an_earlier_fact_implies_gets_the_id_that_is_stored(db):
    with db.transaction() as tx:
        tx.world("a").assert_fact("Bo", "likes", "tea")
        bo = tx.world("a").entity("Bo")
    assert db.world("a").get(bo.id).text == "Bo"
