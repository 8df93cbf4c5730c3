"""Models and a history for the tests of batch jobs. Other processes, and Ray's workers, import these by name."""

import os
import re
import sys
from pathlib import Path

import numpy as np

import worlddb

WORLDS, SESSIONS = 6, 5


def fill(path):
    """The vectors are wide enough for most of it to be sealed."""
    draw = np.random.default_rng(0)
    with worlddb.open(path, embedder=None, sync=False, extractor=first_extractor) as db:
        db.world("").define("keeps", single=True)
        for world in range(WORLDS):
            for day in range(SESSIONS):
                turns = [f"I keep pot {world}.{day}.", *(f"Note {n} of day {day} in world {world}." for n in range(3))]
                said = db.world(f"w{world}").add(
                    turns,
                    speaker="Nia",
                    session=f"s{day}",
                    at=f"2026-01-{day + 1:02}",
                    vectors={"wide": draw.random((4, 2560))},
                )
                db.world(f"w{world}").link_many([(said.ids[n], "causes", said.ids[n + 1]) for n in range(3)])


def content_of(path):
    """All that holds, with no ids, which are random."""
    with worlddb.open(path, read_only=True) as db:
        root = db.world("")
        nodes = [*root.list(limit=10_000).nodes, *root.list(type="summary", limit=10_000).nodes]
        assert db.verify().ok and not db.stats().extractions_pending
        return sorted(
            (
                node.world,
                node.text,
                str(node.at),
                [row[:8].tolist() for row in root.get(node.id, vectors=True).vectors.values()],
                sorted((e.type, root.get(e.target).text) for e in root.edges(node.id)),
            )
            for node in nodes
        )


def first_extractor(turns, context, facts, predicates):
    return _proposals(turns, "a pot")


def second_extractor(turns, context, facts, predicates):
    assert all(fact.fact.value != "a pot" for fact in facts)
    _die_if_due()
    return _proposals(turns, None)


def summarizer(sources):
    _die_if_due()
    print(sources[0].text, file=sys.stderr, flush=True)
    return " / ".join(node.text[:30] for node in sources)


def _proposals(turns, value):
    found = ((turn, re.search(r"I keep (.+)\.", turn.text)) for turn in turns)
    row = {"action": "add", "subject": "Nia", "predicate": "keeps"}
    return [row | {"value": value or kept[1], "sources": [turn.id]} for turn, kept in found if kept]


def _die_if_due():
    """The file counts calls down, and the process that brings it to zero is killed, or kills the one named there."""
    fuse = Path(os.environ.get("TEST_FUSE", "no fuse"))
    if fuse.exists():
        with fuse.with_suffix(".calls").open("ab", 0) as calls:
            calls.write(b".")
            count = calls.tell()
        limit, *victim = map(int, fuse.read_text().split())
        if count == limit:
            os.kill(victim[0] if victim else os.getpid(), 9)
