"""The Merkle log against RFC 6962's own definition, and the bodies of nodes."""

import hashlib
import struct
from contextlib import closing

import pytest
from blake3 import blake3
from msgspec.structs import replace

import worlddb
from worlddb_ledger.log.entries import Kind, NodeEntry
from worlddb_ledger.log.merkle import Tree
from worlddb_ledger.log.records import Body, Content, Stored
from worlddb_ledger.opening import open_ledger


def plain_root(leaves, hasher=blake3):
    if len(leaves) < 2:
        return hasher(b"\x00" + leaves[0] if leaves else b"").digest()
    split = 1 << (len(leaves) - 1).bit_length() - 1
    return hasher(b"\x01" + plain_root(leaves[:split], hasher) + plain_root(leaves[split:], hasher)).digest()


def stored(body):
    return Stored(1, 0, NodeEntry(body.id, Kind.EVENT, 0), body.packed)


@pytest.mark.parametrize("hasher", [blake3, hashlib.sha256])
def test_a_tree_of_each_size_has_the_root_of_the_recursive_definition(hasher):
    tree, peaks, leaves = Tree(hasher), [], []
    for size in range(70):
        assert tree.fold(peaks) == tree.root_of(map(tree.leaf, leaves)) == plain_root(leaves, hasher)
        leaves.append(b"leaf %d" % size)
        peaks, _ = tree.append(peaks, size, tree.leaf(leaves[-1]))


def test_each_head_is_the_root_over_the_commits_so_far_across_reopening(path):
    heads = []
    for commits in (0, 7, 1, 13):
        with worlddb.open(path, embedder=None, sync=False) as db:
            heads.append(db.head())
            for count in range(commits):
                db.world("a").add(["note"] * (1 + count % 5))
                heads.append(db.head())
    with closing(open_ledger(path, clock_us=int)) as ledger:
        leaves = [
            struct.pack(">Qq", commit.tx, commit.recorded_at) + plain_root([bytes(e) for e in commit.entries])
            for commit in ledger.commits(0, 21)
        ]
        assert heads[-1].tx == 21
        for head in heads:
            assert head.root == ledger.root(head.tx).hex() == plain_root(leaves[: head.tx]).hex()


def test_a_long_body_is_compressed_and_a_short_one_is_not():
    short, long = Content("event", "A short note."), Content("event", "The same sentence again. " * 400)
    assert b"A short note." in Body.of(short).packed
    assert len(Body.of(long).packed) < 500
    assert [stored(Body.of(content)).content() for content in (short, long)] == [short, long]


def test_equal_content_gets_ids_that_cannot_be_guessed_from_it():
    first, second = (Body.of(Content("event", "secret")) for _ in range(2))
    assert first.id != second.id
    assert first.fingerprint == second.fingerprint


@pytest.mark.parametrize("text", ["A short note.", "The same sentence again. " * 400], ids=["plain", "compressed"])
def test_an_altered_body_is_reported(text):
    node = stored(Body.of(Content("event", text)))
    with pytest.raises(worlddb.StoreCorrupt):
        replace(node, body=node.body[:-4] + bytes([node.body[-4] ^ 1]) + node.body[-3:]).content()
