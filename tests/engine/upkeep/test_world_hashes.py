"""Which worlds' hashes change, and that a hash depends on nothing but the ledger."""

import random
import struct
from collections import defaultdict
from contextlib import contextmanager, suppress

import pytest
from blake3 import blake3

import worlddb
from worlddb_ledger.log.entries import EdgeEntry, EraseEntry, FactEntry, Kind, Link, NodeEntry, TaskEntry
from worlddb_ledger.log.merkle import TREE
from worlddb_ledger.proofs import world_hashes
from worlddb_ledger.rocks.families import Family

PATHS = ["", "a", "a/x", "a/y", "b", "b/x", "c"]
EMPTY = blake3(b"").hexdigest()


def hashes(db):
    return {path: db.world(path).hash for path in PATHS}


@contextmanager
def changing(db, *paths):
    before = hashes(db)
    yield
    assert {path for path, value in hashes(db).items() if value != before[path]} == {"", *paths}


def store_of(db):
    return db._executor._store


class Plain:
    """The rules of docs/format.md, with nothing cached or indexed."""

    def __init__(self, ledger):
        self.ledger, self.nodes, self.edges, self.erased, self.leaves = ledger, [], set(), set(), defaultdict(list)
        for commit in ledger.commits(0, ledger.durable.tx):
            items = defaultdict(list)
            for raw, entry in zip(commit.entries, commit.decode_entries(), strict=True):
                if not isinstance(entry, TaskEntry):
                    for world, named in self.follow(entry):
                        items[world].append(TREE.leaf(bytes(raw) + named))
            for world, own in items.items():
                self.leaves[world].append(TREE.leaf(struct.pack(">q", commit.recorded_at) + TREE.root_of(own)))

    def containers(self, node):
        if node in self.erased and self.nodes[node].kind is not Kind.WORLD:
            return set()
        return {s for s, link, t in self.edges if (link, t) == (Link.CONTAINS, node)} - self.erased

    def around(self, node):
        outer = ({self.nodes[node].home} | self.containers(node)) - {None}
        return {node}.union(*map(self.around, outer))

    def identity(self, *entities):
        found = set(entities)
        for _ in self.edges:
            found |= {n for s, link, t in self.edges if link == Link.MERGED and found & {s, t} for n in (s, t)}
        return found

    def holding(self, timelines):
        facts = [n for n, e in enumerate(self.nodes) if isinstance(e, FactEntry) and e.timeline in timelines]
        return set().union(*map(self.containers, facts))

    def holding_facts_about(self, entities):
        timelines = {n: e for n, e in enumerate(self.nodes) if e.kind is Kind.TIMELINE and e.about in entities}
        away = {e.home for e in timelines.values() if e.home != self.nodes[e.about].home}
        return self.holding(timelines) | away - self.erased

    def follow(self, entry):
        if isinstance(entry, EdgeEntry):
            ends = entry.source, entry.target
            affected = set(ends if entry.type in (Link.CONTRADICTS, Link.SAME_AS, Link.IMPLIES) else ends[:1])
            if entry.type == Link.MERGED:
                affected = self.identity(*ends) | self.holding_facts_about(self.identity(*ends))
            named = b"".join(self.nodes[end].id for end in ends)
            if entry.type == Link.CONTAINS and self.nodes[entry.target].kind is Kind.WORLD:
                named += TREE.root_of(self.leaves[entry.target])
        else:
            arrives = isinstance(entry, NodeEntry)
            self.nodes += [entry] * arrives
            node = self.nodes[number := len(self.nodes) - 1 if arrives else entry.node]
            affected, named = {number}, b"" if arrives else node.id
            if arrives and node.kind is Kind.ALIAS:
                affected.add(node.about)
            if isinstance(node, FactEntry):
                merged = self.identity(self.nodes[node.timeline].about)
                affected |= self.holding_facts_about(merged) if len(merged) > 1 else self.holding({node.timeline})
        worlds = [n for n in set().union(*map(self.around, affected)) if self.nodes[n].kind is Kind.WORLD]
        if isinstance(entry, EdgeEntry):
            (self.edges.add if entry.linked else self.edges.discard)((entry.source, entry.type, entry.target))
        elif isinstance(entry, EraseEntry):
            self.erased.add(entry.node)
        return [(world, named) for world in worlds]

    def hash(self, world):
        standing = {n: e for n, e in enumerate(self.nodes) if n not in self.erased}
        text = {n: self.ledger.node(n).content().text for n in standing}
        latest = {(e.home, text[n]): n for n, e in standing.items() if e.kind is Kind.DEFINITION}
        outer = set()
        for number, fact in standing.items():
            if isinstance(fact, FactEntry) and world in self.around(number):
                home = fact.home
                while home is not None and (home, text[fact.timeline]) not in latest:
                    home = self.nodes[home].home
                if home is not None and world not in self.around(home):
                    outer.add(self.nodes[latest[home, text[fact.timeline]]].id)
        return blake3(b"\2" + TREE.root_of(self.leaves[world]) + b"".join(sorted(outer))).hexdigest()


def act(db, draw, ids):
    root, world, other = db.world(""), *(db.world(draw.choice(PATHS)) for _ in range(2))
    one, two, year = draw.choice(ids), draw.choice(ids), str(draw.randrange(2000, 2020))
    name, predicate = draw.choice(["Katherine Olsen", "Katharine Olsen"]), draw.choice("pq")
    link = draw.choice([root.link, root.link, root.unlink])
    actions = [
        (3, lambda: ids.extend(world.add(["one", "two"], session=draw.choice([None, "s"])).ids)),
        (6, lambda: ids.extend(world.assert_fact(name, predicate, year, valid_from=year).ids)),
        (1, lambda: root.assert_fact(world.entity(name, aliases=[year]), predicate, year)),
        (2, lambda: world.define(predicate, single=draw.random() < 0.7)),
        (6, lambda: link(draw.choice([world, world, two]), "contains", one)),
        (2, lambda: link(draw.choice([world, one]), "contains", other)),
        (2, lambda: link(one, draw.choice(["refers_to", "supersedes", "contradicts", "implies"]), two)),
        (3, lambda: draw.choice([root.retire, root.retract, root.erase])(one)),
        (1, lambda: ids.extend(root.amend(one, "mended").ids)),
        (3, lambda: [draw.choice([root.accept_merge] * 2 + [root.undo_merge])(m.id) for m in root.merges()[:1]]),
        (0.5, world.erase_all),
    ]
    with suppress(worlddb.NotFound, worlddb.Rejected, worlddb.InvalidInput):
        draw.choices([action for _, action in actions], [weight for weight, _ in actions])[0]()


@pytest.mark.parametrize("seed", range(4))
def test_hashes_are_the_plain_ones_however_they_are_read(seed, path, tmp_path, monkeypatch):
    monkeypatch.setattr(world_hashes, "_SAVE_AFTER", 60)
    draw = random.Random(seed)
    with worlddb.open(path, embedder=None, sync=False) as db, worlddb.open(path, read_only=True) as follower:
        ids, store = list(db.world("a").add("first").ids), store_of(db)
        for _ in range(150):
            act(db, draw, ids)
            if draw.random() < 0.2:
                assert hashes(follower) == hashes(db)
        plain, last = Plain(store.ledger), hashes(db)
        for name, value in last.items():
            place = store.worlds.find(store.ledger, tuple(filter(None, name.split("/"))), len(plain.nodes))
            assert value == (EMPTY if place is None else plain.hash(place.number))
        assert db.verify().problems == []
        db.backup(tmp_path / "copy")
        db.rebuild()
        assert hashes(follower) == hashes(db) == last
    for folder in (path, tmp_path / "copy"):
        with worlddb.open(folder) as db:
            assert hashes(db) == last


def test_a_change_reaches_the_worlds_that_contain_it_and_no_other(db):
    assert set(hashes(db).values()) == {EMPTY}
    root, home = db.world(""), db.world("a/x")
    other = [db.world(path).add("hello").ids[0] for path in PATHS][-1]
    with changing(db, "a", "a/x"):
        (node,) = home.add("one", session="s").ids
    with changing(db, "c"):
        root.link(other, "refers_to", node)
    with changing(db, "b", "b/x"):
        root.link(db.world("b/x"), "contains", node)
    with changing(db, "c"):
        root.link(other, "contains", db.world("b"))
    with changing(db, "a", "a/x", "b", "b/x", "c"):
        (node,) = home.amend(node, "two").ids
    with changing(db, "c"):
        root.erase(other)
    for take_back in (home.retire, home.retract, home.erase):
        with changing(db, "a", "a/x", "b", "b/x"):
            take_back(node)


def test_a_placed_fact_follows_its_definition_its_timeline_and_merges(db):
    root, home = db.world(""), db.world("a/x")
    db.world("a/y").assert_fact("Bo", "likes", "tea")
    (fact,) = home.assert_fact("Katherine Olsen", "lives_in", "Ostrel", valid_from="2020").ids
    root.link(db.world("c"), "contains", fact)
    with changing(db, "a", "a/x", "c"):
        db.world("a").define("lives_in", single=True)
    with changing(db):
        root.define("lives_in", single=False)
    with changing(db, "a", "a/x", "c"):
        home.assert_fact("Katherine Olsen", "lives_in", "Tarnwick", valid_from="2024")
    with changing(db, "a", "a/x"):
        home.assert_fact("Katherine Olsen", "age", 40)
        home.assert_fact("Katharine Olsen", "lives_in", "Vell", valid_from="2022")
    with changing(db, "a", "a/x", "c"):
        home.accept_merge(home.merges()[0].id)


def test_the_deepest_world_reaches_the_root(db):
    worlds = [db.world(("w",) * depth) for depth in (0, 1, 255, 256)]
    worlds[-1].add("one")
    before = [world.hash for world in worlds]
    worlds[-1].add("two")
    assert all(world.hash != earlier for world, earlier in zip(worlds, before, strict=True))


def test_only_a_read_seals_and_verify_finds_a_rewritten_row(db, monkeypatch):
    monkeypatch.setattr(world_hashes, "_SAVE_AFTER", 1)
    db.world("a").add("one")
    ledger = store_of(db).ledger
    assert list(ledger.source.scan(Family.TABLES, b"H")) == []
    before = hashes(db)
    row = ledger.source.get(Family.TABLES, key := b"Hw" + bytes(8))
    ledger.maintain(lambda draft: draft.overlay.put_rows({key: row[:-1] + bytes([row[-1] ^ 1])}))
    assert ["world hashes" in problem for problem in db.verify().problems] == [True]
    db.rebuild()
    assert hashes(db) == before and db.verify().ok


def test_a_save_that_fails_does_not_fail_the_read(db, monkeypatch):
    def refuse(build):
        raise worlddb.Unavailable("The disk is full.")

    monkeypatch.setattr(world_hashes, "_SAVE_AFTER", 1)
    db.world("a").add("one")
    with monkeypatch.context() as patch:
        patch.setattr(store_of(db).ledger, "maintain", refuse)
        before = hashes(db)
    db.world("b").add("two")
    assert db.world("a").hash == before["a"] != EMPTY and db.verify().ok
