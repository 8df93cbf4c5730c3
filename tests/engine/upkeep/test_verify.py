"""What `verify` finds when a store is rewritten through RocksDB itself, and what `rebuild` puts right."""

import shutil
import threading
from contextlib import closing
from dataclasses import replace as replace_view

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

import worlddb
from golden.story import answers, clock, tell
from stores import flip_bit
from worlddb.index.arrays import Checked
from worlddb.index.columns import Column
from worlddb.index.vectors.spaces import Spaces
from worlddb.upkeep.verify import PROBLEMS_MAX
from worlddb_ledger.log.entries import Kind, Progress, Task, TaskEntry
from worlddb_ledger.log.frozen import frozen_reader
from worlddb_ledger.log.reader import vector_key
from worlddb_ledger.log.records import encode
from worlddb_ledger.proofs import table_audit
from worlddb_ledger.rocks.families import Family
from worlddb_ledger.rocks.storage import Storage
from worlddb_ledger.state.tables import pack


@pytest.fixture(scope="module")
def told(tmp_path_factory):
    path = tmp_path_factory.mktemp("told") / "store"
    with worlddb.open(path, embedder=None, sync=False, clock=clock) as db:
        tell(db)
        return path, answers(db)


@pytest.fixture
def db(told, path):
    shutil.copytree(told[0], path)
    with worlddb.open(path, sync=False, clock=clock) as db:
        yield db


def store_of(db):
    return db._executor._store


def put(db, family, rows):
    store_of(db).ledger.storage.write({family: rows})


def first(ledger, kind, erased=False):
    nodes = enumerate(ledger.nodes(range(ledger.durable.node_count)))
    return next((n, each) for n, each in nodes if each.entry.kind is kind and (each.body is None) == erased)


def rows_of(db):
    return {key: value for key, value in store_of(db).ledger.source.scan(Family.TABLES) if key[:1] != b"H"}


def assert_names(report, *words):
    assert not report.ok
    assert any(all(word in problem for word in words) for problem in report.problems), report.problems


def test_a_sound_store_passes_in_its_owner_and_in_a_follower(db, path):
    steps = []
    assert db.verify(db.head(), progress=lambda *step: steps.append(step)) == worlddb.Report(True, [])
    assert {"log", "tables", "vectors", "projections"} <= {step for step, done, total in steps if done == total}
    with worlddb.open(path, read_only=True) as follower:
        db.world("new").add("later")
        assert follower.verify(db.head()).problems == []
        with pytest.raises(worlddb.InvalidInput, match="read_only"):
            follower.rebuild()


def test_an_empty_store_passes(path):
    with worlddb.open(path, embedder=None) as db:
        db.rebuild()
        assert db.verify(db.head()).ok


@pytest.mark.parametrize(
    ("kind", "change", "words"),
    [
        (Kind.EVENT, lambda node: {"body": node.body.replace(b"Ostrel", b"Astrel")}, "does not match its id"),
        (Kind.EVENT, lambda node: {"entry": replace(node.entry, at=0)}, "does not match its entry"),
        (Kind.EVENT, lambda node: {"recorded_at": 0}, "does not match its entry"),
        (Kind.EVENT, lambda node: {"body": None, "marks": []}, "no commit erased it"),
        (Kind.EVENT, lambda node: {"groups": [bytes(16)]}, "groups"),
        (Kind.SESSION, lambda node: {"marks": [bytes(16)]}, "marks"),
        (Kind.TIMELINE, lambda node: {"marks": []}, "marks"),
        (Kind.ENTITY, lambda node: {"groups": node.groups[1:]}, "groups"),
        (Kind.FACT, lambda node: {"value_key": bytes(16)}, "value key"),
    ],
)
def test_a_rewritten_node_is_named_and_nothing_is_rebuilt_from_it(db, kind, change, words):
    number, node = first(store_of(db).ledger, kind)
    put(db, Family.NODES, {pack(number): encode(replace(node, **change(node)))})
    report, rows = db.verify(), rows_of(db)
    assert_names(report, node.entry.id.hex(), words)
    with pytest.raises(worlddb.StoreCorrupt, match=words):
        db.rebuild()
    assert rows_of(db) == rows


def test_a_body_or_a_vector_that_outlives_its_erasure_is_named(db):
    ledger = store_of(db).ledger
    (node_id,) = db.world("a").add("secret", vectors=[1, 2, 3, 4]).ids
    number = ledger.number_of(bytes.fromhex(node_id))
    node, (vector,) = ledger.node(number), ledger.vectors(0, [number])
    db.world("a").erase(node_id)
    db.optimize()
    put(db, Family.VECTORS, {vector_key(0, number): vector})
    assert_names(db.verify(), node_id, "vectors are still stored")
    put(db, Family.NODES, {pack(number): encode(node)})
    assert_names(db.verify(), node_id, "body is still stored")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda row: row[:-1], "malformed"),
        (lambda row: row[:-4] + np.float32("nan").tobytes(), "malformed"),
        (lambda row: row[:4] + b"\xff" * 4 + row[8:], "malformed"),
        (lambda row: row[:-4] + np.float32(7).tobytes(), "vectors of the space 'default' differ"),
        (lambda row: None, "spans of the space 'default' differ"),
    ],
)
def test_a_rewritten_vector_is_found(db, change, words):
    db.world("late").add("Not sealed yet.", vectors=[1, 2, 3, 4])
    assert db.verify().ok
    key, row = next(store_of(db).ledger.source.scan(Family.VECTORS))
    put(db, Family.VECTORS, {key: change(row)})
    assert_names(db.verify(), words)


@pytest.mark.parametrize(
    "change",
    [
        lambda commit: encode(replace(commit, recorded_at=commit.recorded_at - 5)),
        lambda commit: encode(replace(commit, recorded_at=2**64 - 1)),
        lambda commit: encode(replace(commit, tx=-1)),
        lambda commit: encode(replace(commit, entries=commit.entries[:-1])),
        lambda commit: encode(replace(commit, entries=[*commit.entries, msgspec.Raw(encode([4, 0]))])),
        lambda commit: encode(replace(commit, entries=[*commit.entries, msgspec.Raw(encode([6, -1]))])),
        lambda commit: b"junk",
        lambda commit: None,
    ],
)
def test_a_rewritten_commit_is_named(db, change):
    put(db, Family.LOG, {pack(5): change(store_of(db).ledger.commit(5))})
    report = db.verify()
    assert_names(report, "Commit 5 ")
    assert len(report.problems) < 8


@pytest.mark.parametrize(
    "change",
    [
        {"subtrees": []},
        {"subtrees": [bytes(32)] * 3},
        {"recorded_at": 0},
        {"node_count": 1},
        {"erased": 1},
        {"erased_places": 1},
    ],
)
def test_a_rewritten_head_is_named(db, change):
    head = db.head()
    put(db, Family.HEADS, {pack(4): encode(replace(store_of(db).ledger.tip(4), **change))})
    assert_names(db.verify(head), "ommit 4 ")


def test_a_log_that_is_wholly_rewritten_or_rolled_back_fails_only_against_a_kept_head(db, told, tmp_path):
    kept = db.head()
    with worlddb.open(tmp_path / "forged", embedder=None, sync=False, clock=clock) as forged:
        tell(forged)
        assert forged.head().tx == kept.tx
        assert forged.verify().ok
        assert_names(forged.verify(kept), "does not extend")
    db.world("a").add("later")
    assert db.verify(kept).ok
    with worlddb.open(told[0], read_only=True) as rolled_back:
        assert rolled_back.verify().ok
        assert_names(rolled_back.verify(db.head()), "ends at commit")


def test_any_value_rewritten_at_random_is_reported_and_never_raises(db):
    ledger, random = store_of(db).ledger, np.random.default_rng(4)
    for family in (Family.LOG, Family.NODES, Family.TABLES):
        rows = list(rows_of(db).items() if family is Family.TABLES else ledger.source.scan(family))
        if family is Family.NODES:
            rows = [(key, ledger.source.get(family, key)) for key in map(pack, range(ledger.durable.node_count))]
        for place in random.choice(len(rows), 12, replace=False):
            key, value = rows[place]
            changed = bytearray(value or b"\0")
            changed[random.integers(len(changed))] ^= 1 << random.integers(8)
            put(db, family, {key: bytes(changed)})
            assert not db.verify().ok, (family, key)
            put(db, family, {key: value})
    assert db.verify().ok


def test_rows_of_every_table_are_named_and_rebuilt(db, told):
    store_of(db).commit(lambda draft: draft.record(TaskEntry(Task.EXTRACT, 4, Progress.FAILED, dropped=2)))
    sound = rows_of(db)
    samples = {key[:1]: key for key in sound}
    assert b"".join(sorted(samples)) == b"abdegimnortxy"
    for fault, damage in [
        ("is missing", dict.fromkeys(samples.values())),
        ("is wrong", dict.fromkeys(samples.values(), b"\7")),
        ("should not exist", {key + b"\0": sound[key] for key in samples.values()}),
    ]:
        put(db, Family.TABLES, damage)
        report = db.verify()
        for key in damage:
            assert_names(report, key[1:].hex(), repr(key[:1].decode()), fault)
        db.rebuild()
        assert rows_of(db) == sound
    assert db.verify().ok


def test_a_store_that_lost_all_its_tables_and_projections_answers_as_before_once_rebuilt(told, path):
    shutil.copytree(told[0], path, ignore=shutil.ignore_patterns("index"))
    with closing(Storage(path / "ledger")) as storage:
        storage.write({Family.TABLES: {key: None for key, _ in storage.scan(Family.TABLES)}})
    with worlddb.open(path, clock=clock) as db:
        report = db.verify()
        assert len(report.problems) == PROBLEMS_MAX + 1
        assert "more problems" in report.problems[-1]
        db.rebuild()
        assert db.verify().ok
        assert answers(db) == told[1]


def test_a_repair_does_not_undo_what_was_committed_since_its_snapshot(db, path, monkeypatch):
    store, nia = store_of(db), db.world("acme/nia")
    store.commit(lambda draft: draft.record(TaskEntry(Task.EXTRACT, 5, Progress.PENDING)))
    ids = [*nia.add("dated", at="2026").ids, *nia.assert_fact("Nia", "likes", "figs").ids]
    put(db, Family.TABLES, {key: None for key in rows_of(db) if key[:1] in b"agt"})
    monkeypatch.setattr(table_audit, "_BATCH_ROWS", 7)
    with frozen_reader(path / "ledger") as earlier:
        nia.erase(ids)
        store.commit(lambda draft: draft.record(TaskEntry(Task.EXTRACT, 5, Progress.DONE)))
        table_audit.repair_tables(store.ledger, earlier)
    assert db.verify().problems == []


def test_a_block_that_was_damaged_after_it_was_read_is_named(db, path):
    assert db.verify().ok
    (file,) = (path / "index").glob("times-*")
    with file.open("r+b") as opened:
        opened.write(b"\xaa")
    assert_names(db.verify(), file.name)
    db.rebuild()
    assert db.verify().ok


def test_damage_to_the_ledgers_files_is_found_though_the_cache_hides_it(db, path):
    assert db.verify().ok
    flip_bit(max((path / "ledger").glob("*.sst"), key=lambda file: file.stat().st_size), 0.1)
    assert_names(db.verify(), "checksum")


@pytest.mark.parametrize("name", ["times", "lengths", "placements", "endings"])
def test_a_column_that_is_wrong_under_a_valid_checksum_is_named(db, name):
    index = store_of(db).index
    rows = index.view.columns[name].whole().copy()
    rows[0] = np.ones((), rows.dtype) if name != "lengths" else 99
    index.view = replace_view(index.view, columns=index.view.columns | {name: Column.empty(rows.dtype).extended(rows)})
    assert_names(db.verify(), name, "differ")
    db.rebuild()
    assert db.verify().ok


def test_erasures_that_are_wrong_are_named(db):
    index = store_of(db).index
    index.view = replace_view(index.view, erasures=index.view.erasures[1:])
    assert_names(db.verify(), "erasures", "differ")


@pytest.mark.parametrize("name", ["words", "tags", "fields"])
def test_postings_that_are_wrong_under_a_valid_checksum_are_named(db, name):
    db.rebuild()
    index = store_of(db).index
    (segment,) = index.view.segments
    table = getattr(segment, name)
    docs = table.docs.whole().copy()
    # Either way, the postings stay in order and in range.
    place, step = (-1, 1) if docs[-1] + 1 < segment.end else (0, -1)
    docs[place] = int(docs[place]) + step
    wrong = segment._replace(saved=None, **{name: table._replace(docs=Checked(docs))})
    index.view = replace_view(index.view, segments=(wrong,))
    assert_names(db.verify(), name, "differ")


def test_several_chunks_pass_and_a_wrong_code_is_named(db):
    world = db.world("many")
    ids = world.add([f"n{n}" for n in range(4200)], vectors=np.random.default_rng(0).normal(size=(4200, 4))).ids
    index = store_of(db).index
    db.optimize()
    world.erase(ids[::1000])
    assert db.verify().problems == []
    codes = index.view.spaces.default.codes
    wrong = codes.column.whole().copy()
    wrong[-1, 0] ^= 0xFF
    space = replace_view(index.view.spaces.default, codes=replace_view(codes, column=Column.over(Checked(wrong))))
    sound, index.view = index.view, replace_view(index.view, spaces=Spaces({"default": space}))
    assert_names(db.verify(), "codes", "nodes 4096 to")
    index.view = sound


def test_writes_erasures_and_compactions_raise_no_false_alarm(db, path):
    def churn(*_):
        world = db.world("churn")
        said = world.add("Pia is here.", session="s", at="2026", vectors=[1, 2, 3, 4])
        world.assert_fact("Pia", "is", "here", sources=said.ids)
        world.erase_all()

    def keep_churning():
        while not stop.is_set():
            churn()
            db.optimize()
            rounds.append(1)

    assert db.verify(progress=churn).problems == []
    stop, rounds = threading.Event(), []
    thread = threading.Thread(target=keep_churning)
    thread.start()
    try:
        while len(rounds) < 5 and thread.is_alive():
            assert db.verify().problems == []
            db.rebuild()
    finally:
        stop.set()
        thread.join()
    assert len(rounds) >= 5
    assert db.verify().problems == []
