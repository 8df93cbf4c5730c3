"""Exporting a world, and restoring it."""

import json
import random
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

import msgspec
import numpy as np
import pytest

import worlddb
from worlddb import InvalidInput, NotFound, Rejected


class Cites(worlddb.EdgeType):
    pass


def fill(db, name):
    """A world with something of every kind."""
    world = db.world(name)
    inner = db.world(f"{name}/inner".lstrip("/"))
    world.define("lives_in", single=True)
    said = world.add("I moved to Ostrel.", speaker="Nia", at="2026-06-08T09:00+02:00", session="chat", key="k").ids
    first, _, third = world.add(["Yes"] * 3, at="2026-06-09", metadata={"n": 1.0, "é": [2**63]}).ids
    world.add({"role": "assistant", "content": "Calling", "metadata": {"tool_call_ids": ["c"]}}, session="chat")
    note = inner.add(["An undated note", "Another"], key="pair", vectors=np.eye(2, 4)).ids[0]
    world.assert_fact("Nia", "lives_in", "Tarnwick", valid_from="2025-01-10")
    secret = world.assert_fact("Nia", "lives_in", "Quollton", valid_from="2025-06-01", key="secret").ids
    world.assert_fact("Nia", "lives_in", "Ostrel", sources=said)
    late = world.assert_fact("Nia", "lives_in", "Tarnwick", valid_from="2020", valid_to="2021").ids[0]
    jon = world.entity("Jonathan Smith", kind="person", aliases=["Jon"])
    world.entity("Jonathon Smith", kind="person")
    world.entity("Nia", kind="person")
    world.accept_merge(world.merges()[0].id)
    knows = world.assert_fact("Nia", "knows", jon).ids[0]
    world.amend(world.assert_fact("Nia", "born", date(1990, 1, 2)).ids[0], "1991")
    world.amend(third, "No")
    world.retire(knows, at="2090-01-01T00:00+01:00")
    world.retract(late)
    world.put("plan", {"step": 1})
    world.retract(world.put("plan", {"step": 2}).ids[0])
    world.register_edge_type("cites", Cites())
    world.link_many([(said[0], "precedes", first), (note, "cites", first), (first, "contains", inner)])
    world.unlink(first, "contains", inner)
    world.link(note, "supersedes", first)
    world.retain(timedelta(days=90_000))
    world.erase(secret + world.add("A quoll", session="quoll").ids)
    gone = db.world(f"{name}/quoll".lstrip("/"))
    gone.assert_fact("Quoll", "is", "quoll")
    gone.erase_all()
    return world


def seen(world, known_at=None):
    nodes = world.list(known_at=known_at, include_superseded=True).nodes
    facts = [
        (world.history("Nia", predicate, known_at=known_at), world.state("Nia", predicate, known_at=known_at).values)
        for predicate in ("lives_in", "knows", "born")
    ]
    standing = [node.id for node in world.list(known_at=known_at).nodes]
    edges = [sorted(world.edges(node_id, known_at=known_at)) for node_id in standing]
    return [msgspec.structs.replace(node, world="") for node in nodes], standing, facts, edges, world.merges()


def read(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def write(file, lines):
    lines[-1]["lines"] = len(lines) - 2
    file.write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.fixture
def file(tmp_path):
    return tmp_path / "world.jsonl"


@pytest.fixture
def other(tmp_path):
    with worlddb.open(tmp_path / "other.wdb", embedder=None, sync=False) as db:
        yield db


@pytest.mark.parametrize(("source", "target"), [("a/b", "a/b"), ("a", "x/y"), ("", "x"), ("a", ""), ("", "")])
def test_every_past_state_survives(db, other, file, source, target):
    world, restored = fill(db, source), other.world(target)
    exported, first = world.export(file), restored.import_file(file)
    assert exported == first.added + first.entities and first.entities == world.count("entity") > 0
    assert "quoll" not in file.read_text().lower()
    for commit in db.changes():
        assert seen(restored, commit.recorded_at) == seen(world, commit.recorded_at)
    assert other.verify().problems == []
    assert restored.search(vector=np.eye(4)[1], k=1)[0].text == "Another"
    heads = db.head(), other.head()
    assert restored.import_file(file) == world.import_file(file) == worlddb.Imported(0, duplicates=first.added)
    with pytest.raises(Rejected, match="was erased"):
        restored.assert_fact("Nia", "lives_in", "Quollton", key="secret")
    assert restored.entity("Jon").name == "Jonathan Smith"
    assert (db.head(), other.head()) == heads


@pytest.mark.long
@pytest.mark.parametrize("seed", range(4))
def test_a_random_past_survives(db, other, file, seed):
    world, pick = db.world("a"), random.Random(seed).choice
    ids, years = world.add(["One", "Two"]).ids, [str(year) for year in range(2001, 2007)]
    links = [(ids[0], "causes", ids[1])]

    def link():
        links.append((pick(ids), pick(["supersedes", "contradicts", "derived_from", "contains"]), pick(ids)))
        world.link(*links[-1])

    def claim():
        sources = pick([[], [pick(ids)]])
        ids.extend(world.assert_fact("Nia", "lives_in", pick("ABC"), valid_from=pick(years), sources=sources).ids)

    steps = [claim] * 4 + [link] * 2
    steps += [
        lambda: ids.extend(world.add("Said", at=pick([None, *years]), session=pick([None, "s"])).ids),
        lambda: ids.extend(world.amend(pick(ids), pick("ABC")).ids),
        lambda: world.unlink(*pick(links)),
        lambda: db.world(pick(["", "a"])).define("lives_in", single=pick([True, True, False])),
        lambda: world.retire(pick(ids), at=pick(years)),
        lambda: world.retract(pick(ids)),
        lambda: world.erase(pick(ids)),
    ]
    for _ in range(60):
        with suppress(Rejected, NotFound, InvalidInput):
            pick(steps)()
    world.export(file)
    other.world("b").import_file(file)
    for commit in db.changes():
        assert seen(other.world("b"), commit.recorded_at) == seen(world, commit.recorded_at)
    assert other.verify().problems == []


def test_lookup_keys_are_those_that_the_writes_made(db, other, file):
    fill(db, "")
    db.world("").export(file)
    other.world("").import_file(file)
    ours, theirs = (each._executor._store.ledger for each in (db, other))
    compared = set()
    for number in range(theirs.durable.node_count):
        restored = theirs.node(number)
        # Some keys hold node numbers, which part ways after the first node that is left out.
        if ours.number_of(restored.entry.id) == number:
            assert restored == msgspec.structs.replace(ours.node(number), tx=restored.tx)
            compared.add(restored.entry.kind)
    assert len(compared) == 12


def test_nothing_foreign_leaves_and_what_it_did_to_the_world_stays(db, other, file, path, caplog):
    root, world, foreign = db.world(""), db.world("a/b"), db.world("numbat")
    root.define("lives_in", single=False)
    db.world("a").define("lives_in", single=True)
    old, kept = world.add(["Old", "Kept"]).ids
    root.define("lives_in", single=True)
    root.define("lives_in", single=False)
    theirs = foreign.add("A numbat").ids[0]
    world.link(kept, "refers_to", theirs)
    root.link(theirs, "supersedes", old)
    lent = db.world("lender").entity("Ostrel")
    root.link(world, "contains", lent.id)
    world.assert_fact("Nia", "lives_in", "Tarnwick", valid_from="2020")
    world.assert_fact("Nia", "lives_in", lent, valid_from="2021")
    with worlddb.open(path, read_only=True) as follower:
        follower.world("a/b").export(file)
    assert not any(word in file.read_text() for word in ("numbat", "lender", theirs))
    assert read(file)[-1]["edges_left_out"] == 2 and "not in the export: 2" in caplog.text
    other.world("b").import_file(file)
    assert other.world("b").state("Nia", "lives_in").values == [lent]
    assert [node.text for node in other.world("b").list(type="event").nodes] == ["Kept"]
    assert other.verify().problems == []


def test_an_erasure_during_the_export_is_honoured(db, file):
    doomed = db.world("a").add("A quoll").ids
    db.world("a").export(file, progress=lambda *_: db.world("a").erase(doomed))
    assert "quoll" not in file.read_text()


def test_an_interrupted_restore_resumes(db, other, file):
    world, steps = fill(db, "a"), []
    world.export(file)

    def interrupt(step, done, total):
        steps.append(step)
        if steps.count("Restoring") == 20:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        other.world("a").import_file(file, progress=interrupt)
    assert other.head().tx == 20
    assert other.world("a").import_file(file).added > 0
    assert seen(other.world("a")) == seen(world)


def test_a_later_export_adds_only_what_is_new(db, other, file):
    world = fill(db, "a")
    for _ in range(2):
        world.assert_fact("Nia", "lives_in", "Elsewhere")
        world.export(file)
        added = other.world("a").import_file(file).added
    assert added == 1 and seen(other.world("a")) == seen(world)


def test_a_store_with_later_commits_records_it_as_of_now_and_says_so(db, other, file, caplog):
    db.world("a").add(["One", "Two"], at="2020", session="s")
    db.world("a").assert_fact("Nia", "lives_in", "Ostrel")
    db.world("a").export(file)
    before = other.world("a").add("One", at="2020", session="s").recorded_at
    assert other.world("a").import_file(file) == worlddb.Imported(2, duplicates=1, entities=1)
    assert "recorded as of now" in caplog.text
    assert other.world("a").count("event") == 2 and len(other.world("a").list(known_at=before).nodes) == 1
    assert other.world("a").history("Nia", "lives_in") == db.world("a").history("Nia", "lives_in")
    assert other.verify().problems == []


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        (lambda db, file: db.world("a").add("Other", key="k"), "already used"),
        (lambda db, file: db.world("a").entity("NIA"), "another entity"),
        (lambda db, file: db.world("a").add("Anything"), "erased key"),
        (lambda db, file: db.world("b").import_file(file), "under another path"),
        (lambda db, file: (db.world("a").import_file(file), db.world("a").erase_all()), "was erased"),
    ],
)
def test_a_clash_with_the_store_writes_nothing(db, other, file, prepare, cause):
    world = db.world("a")
    world.add("Mine", key="k")
    world.entity("Nia")
    world.erase(world.add("Gone", key="gone").ids)
    world.export(file)
    prepare(other, file)
    head = other.head()
    with pytest.raises(Rejected, match=rf"Line \d+: .*{cause}"):
        other.world("a").import_file(file)
    assert other.head() == head


def cycle(lines):
    edge = lines[-2]
    lines.insert(-1, edge | {"source": edge["target"], "target": edge["source"]})


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (cycle, "Line 9: .*cycle"),
        (lambda lines: lines[3]["content"].update(text="Forged"), "Line 4: .*does not match its id"),
        (lambda lines: lines[3].update(at="2001-01-01T00:00:00Z"), "Line 4: .*does not fit"),
        (lambda lines: lines[3].update(kind="fact"), "Line 4: .*do not fit"),
        (lambda lines: lines[3]["passages"][0].update(vector="AAAA"), "Line 4: A vector"),
        (lambda lines: lines[7].update(target=lines[0]["foreign"]), "Line 8: .*no earlier line"),
        (lambda lines: lines[7].update(type="likes"), "Line 8: .*unknown"),
        (lambda lines: lines[6].update(recorded_at="2001-01-01T00:00:00Z"), "Line 7: .*not later"),
        (lambda lines: lines[0].update(worlddb_export=2), "Line 1: .*Upgrade"),
    ],
)
def test_an_edited_file_is_refused_whole(db, other, file, edit, cause):
    first, second, _ = db.world("a").add(["One", "Two", "Three"], vectors=np.eye(3)).ids
    db.world("a").link(first, "contains", second)
    db.world("a").export(file)
    lines = read(file)
    lines[0]["foreign"] = other.world("b").add("Theirs").ids[0]
    edit(lines)
    write(file, lines)
    with pytest.raises((InvalidInput, Rejected), match=cause):
        other.world("a").import_file(file)
    assert other.head().tx == 1


def test_a_file_that_is_cut_or_joined_is_refused_and_one_that_is_resaved_is_not(db, other, file):
    db.world("a").add(["One", "Two"], at=datetime(1, 1, 1, tzinfo=UTC))
    db.world("a").export(file)
    data = file.read_bytes()
    lines = data.splitlines(keepends=True)
    for bad in (data[:-9], b"".join(lines[1:]), b"".join(lines[:-1]), b"".join(lines[:3] + lines[4:]), data * 2):
        file.write_bytes(bad)
        with pytest.raises(InvalidInput, match=r"Line \d"):
            other.world("a").import_file(file)
    assert other.head().tx == 0
    file.write_bytes(b"\xef\xbb\xbf\r\n" + data.replace(b"\n", b"\r\n\r\n"))
    assert other.world("a").import_file(file).added == 2


def test_vectors_are_kept_embedded_again_or_refused(embedded, other, file, tmp_path):
    embedded.world("a").add(["The kiln is fired on Mondays.", "My dog barks."])
    embedded.world("a").entity("Ostrel")
    embedded.world("a").export(file)
    with pytest.raises(InvalidInput, match="this store has none"):
        other.world("a").import_file(file)
    with worlddb.open(tmp_path / "same") as same:
        same.world("a").import_file(file)
        assert same.world("a").search("puppy") == embedded.world("a").search("puppy")
        # The keys that an entity's vector files it under.
        assert same._executor._store.ledger.node(4) == embedded._executor._store.ledger.node(4)
    with worlddb.open(tmp_path / "own", embedder=lambda texts: [[1.0, len(text)] for text in texts]) as own:
        own.world("a").import_file(file)
        assert (own.stats().vectors, own.stats().dimensions) == (3, 2)
    other.world("b").add("Mine", vectors=np.ones((1, 384)))
    other.world("b").export(file)
    with pytest.raises(InvalidInput, match="came from its caller"):
        embedded.world("b").import_file(file)


def test_a_failed_export_leaves_the_earlier_file(db, file, path):
    file.write_text("earlier")
    with pytest.raises(NotFound):
        db.world("a").export(file)
    db.world("a").add("One")
    for bad in (path / "FORMAT", file.parent, file.parent / "missing" / "x"):
        with pytest.raises(InvalidInput):
            db.world("a").export(bad)
    assert file.read_text() == "earlier"


def test_the_import_command_restores_an_export_from_a_pipe(db, file, tmp_path):
    world = fill(db, "a")
    count = world.export(file)
    command = [sys.executable, "-m", "worlddb.surfaces.cli", "import", tmp_path / "new", "-", "--world", "b", "--json"]
    done = subprocess.run(command, input=b"\xef\xbb\xbf\n" + file.read_bytes(), capture_output=True, check=True)
    assert sum(json.loads(done.stdout)[part] for part in ("added", "entities")) == count
    with worlddb.open(tmp_path / "new") as new:
        assert seen(new.world("b")) == seen(world)


def test_an_export_keeps_its_files_permissions_and_spares_the_files_beside_it(db, file):
    db.world("a").add("Private")
    file.touch(0o600)
    (beside := file.with_name(file.name + ".new")).write_text("Mine")
    db.world("a").export(file)
    assert "Private" in file.read_text()
    assert (file.stat().st_mode & 0o777, beside.read_text()) == (0o600, "Mine")
