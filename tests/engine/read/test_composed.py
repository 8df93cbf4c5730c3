"""Composed embeddings: against a plain recursion, what they may not hold, and what a change costs."""

import random
from contextlib import suppress

import numpy as np
import pytest

import worlddb
from stores import HashedWords
from worlddb.read.composed import pooling

AXES = np.eye(4, dtype=np.float32)


def unit(vector):
    return vector / np.linalg.norm(vector)


def scores(world, vector, **options):
    return {(hit.world, hit.session): hit.score for hit in world.search_worlds(vector=vector, k=1000, **options)}


class Plain:
    """Places are (path, session) and memories are ids. Every answer is computed from nothing."""

    def __init__(self):
        self.homes, self.vectors, self.summaries, self.links = {}, {}, [], set()

    def place(self, path, session=None):
        if path:
            self.homes[path, session] = self.place(path if session else path.rpartition("/")[0])
        return path, session

    def children(self, node):
        homed = {child for child, home in self.homes.items() if home == node}
        return homed | {child for container, child in self.links if container == node}

    def inside(self, node):
        return {each for child in self.children(node) for each in {child} | self.inside(child)}

    def composed(self, node, temperature):
        summary = next((s for s in self.summaries[::-1] if s in self.vectors and self.homes[s] == node), None)
        children = [each for each in self.children(node) if each != summary or self.children(each)]
        content = self.vectors.get(summary or node)
        rows = np.array([row for each in children if (row := self.composed(each, temperature)) is not None])
        if not len(rows):
            return content
        content = unit(rows.sum(axis=0)) if content is None else content
        weights = np.exp(rows @ content / temperature) if temperature else np.ones(len(rows))
        return unit(content + weights @ rows / (weights.sum() if temperature else 1))

    def scores(self, path, query, temperature):
        places = {each: self.composed(each, temperature) for each in self.inside((path, None)) if type(each) is tuple}
        return {place: row @ unit(query) for place, row in places.items() if row is not None}


def change(db, plain, chance):
    paths, root, roll = ["a", "b", "a/x", "a/y", "b/z", "a/x/deep"], db.world(""), chance.random()
    memories = [each for each in plain.homes if type(each) is str]
    if roll < 0.5 or len(memories) < 4:
        path, session, vector = chance.choice(paths), chance.choice([None, "s", "t"]), [chance.random() for _ in AXES]
        kind = "summary" if roll < 0.1 else "event"
        (node,) = db.world(path).add("note", session=session, type=kind, vectors=[vector]).ids
        plain.homes[node], plain.vectors[node] = plain.place(path, session), unit(np.array(vector))
        plain.summaries += [node] * (kind == "summary")
    elif roll < 0.75:
        ends = chance.sample([(path, None) for path in paths if (path, None) in plain.homes] + memories[:4], 2)
        source, target = (end if type(end) is str else db.world(end[0]) for end in ends)
        with suppress(worlddb.Rejected):
            root.link(source, "contains", target)
            plain.links.add(tuple(ends))
    elif roll < 0.8 and plain.links:
        plain.links.remove(ends := chance.choice(sorted(plain.links, key=str)))
        source, target = (end if type(end) is str else db.world(end[0]) for end in ends)
        root.unlink(source, "contains", target)
    elif (node := chance.choice(memories)) in plain.vectors:
        chance.choice([root.retract, root.retire])(node)
        del plain.vectors[node]


@pytest.mark.parametrize(("seed", "temperature", "batch"), [(1, None, 8192), (2, 0.2, 8192), (3, 0.2, 2), (4, None, 2)])
def test_every_state_matches_a_plain_recursion(db, monkeypatch, seed, temperature, batch):
    monkeypatch.setattr(pooling, "BATCH_CHILDREN", batch)
    plain, chance, query, past = Plain(), random.Random(seed), np.array([1, -2, 3, 0.5]), []
    options = {"pooling": "attention", "temperature": temperature} if temperature else {"pooling": "mean"}
    for step in range(70):
        change(db, plain, chance)
        if step == 35:
            db.optimize()
        for path in ("", "a", "b"):
            past.append((path, db.head().tx, expected := plain.scores(path, query, temperature)))
            assert scores(db.world(path), query, **options) == pytest.approx(expected, abs=1e-5)
    for path, tx, expected in chance.sample(past, 40):
        assert scores(db.world(path), query, known_at=tx, **options) == pytest.approx(expected, abs=1e-5)


def test_erasure_holds_at_every_time(db):
    root, nia = db.world(""), db.world("nia")
    said = nia.add(["kept", "secret"], session="chat", vectors=AXES[:2])
    db.world("omar").add("secret", session="chat", vectors=AXES[1:2])
    times = (None, db.head().tx)
    assert all(min(scores(root, AXES[1], known_at=tx).values()) > 0.5 for tx in times)
    nia.erase(said.ids[1])
    db.world("omar").erase_all()
    for tidy in (db.stats, db.optimize, db.rebuild):
        tidy()
        assert all(scores(root, AXES[1], known_at=tx) == {("nia", None): 0, ("nia", "chat"): 0} for tx in times)


def test_a_change_pools_only_its_path_and_reads_only_the_children_there(db, monkeypatch):
    with db.transaction() as tx:
        for tenant in range(40):
            for session in "st":
                tx.world(f"acme/{tenant}").add(["a", "b", "c"], session=session, vectors=AXES[:3])
    pooled, pool = [], pooling.Pooler.pool

    def counting(self, groups):
        pooled.append([len(group.children) for group in groups])
        pool(self, groups)

    def levels():
        pooled.clear()
        db.world("").search_worlds(vector=AXES[3])
        return pooled

    monkeypatch.setattr(pooling.Pooler, "pool", counting)
    assert levels() == [[3] * 80, [2] * 40, [40]]
    assert levels() == []
    added = db.world("acme/7").add("d", session="s", vectors=AXES[3:])
    assert levels() == [[4], [2], [40]]
    db.world("acme/7").erase(added.ids)
    assert levels() == [[3], [2], [40]]


def test_a_long_memory_counts_once_and_a_new_model_starts_afresh(path):
    with worlddb.open(path, embedder=HashedWords(), sync=False) as db:
        db.world("nia").add(["apple " * 5000, "pear"])
        assert db.world("").search_worlds("pear")[0].score == pytest.approx(0.5**0.5, abs=0.01)
        db.reembed(HashedWords("one-bucket", 1))
        assert db.world("").search_worlds("pear")[0].score == pytest.approx(1)


def test_worlds_with_no_vectors_are_left_out(db):
    db.world("words").add("no vector", session="chat")
    assert scores(db.world(""), AXES[0]) == {}
    db.world(("a/b",)).add("one", vectors=AXES[:1])
    assert scores(db.world(""), AXES[0]) == {(("a/b",), None): 1}
    assert scores(db.world("words"), AXES[0]) == scores(db.world("missing"), AXES[0]) == {}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"vector": None}, "nothing to search"),
        ({"vector": None, "query": "tea"}, "no embedder"),
        ({"vector": [1, 0]}, "dimensions"),
        ({"vector": AXES}, "Give one"),
        ({"pooling": "max"}, "pooling"),
        *(({"temperature": each}, "temperature") for each in (0, float("nan"), "1", True)),
    ],
)
def test_bad_input_names_its_cause(db, arguments, message):
    db.world("nia").add("one", vectors=AXES[:1])
    with pytest.raises(worlddb.InvalidInput, match=message):
        db.world("").search_worlds(**{"vector": AXES[0]} | arguments)
