"""The compiled Merkle hashes against the library's."""

import random

import pytest

from worlddb_ledger.log import hashing, merkle
from worlddb_ledger.log.merkle import TREE, Leaves


def test_a_leaf_of_every_length_up_to_a_chunk():
    messages = [random.Random(size).randbytes(size) for size in range(hashing.CHUNK_BYTES)]
    assert [row.tobytes() for row in hashing.leaves(messages)] == list(map(TREE.leaf, messages))


@pytest.mark.parametrize("longest", [80, 2000])
def test_the_root_over_any_runs(monkeypatch, longest):
    monkeypatch.setattr(merkle, "_COMPILED_FROM_LEAVES", 1)
    draw = random.Random(0)
    messages = [draw.randbytes(draw.randrange(longest)) for _ in range(70)]
    leaves, plain = Leaves(messages), list(map(TREE.leaf, messages))
    assert leaves.root() == TREE.root_of(plain)
    for size in range(1, 40):
        assert leaves.roots([[range(size), range(50, 53)], [range(7, 8)]]) == [
            TREE.root_of(plain[:size] + plain[50:53]),
            plain[7],
        ]
