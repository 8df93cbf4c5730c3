"""Paths and their checks, against the recursive definitions of RFC 6962."""

import hashlib

import pytest
from blake3 import blake3

from worlddb_ledger.log.merkle import Tree


def split(leaves):
    return max(2**power for power in range(16) if 2**power < len(leaves))


def root(hasher, leaves):
    if len(leaves) == 1:
        return leaves[0]
    k = split(leaves)
    return hasher(b"\1" + root(hasher, leaves[:k]) + root(hasher, leaves[k:])).digest()


def inclusion(hasher, index, leaves):
    if len(leaves) == 1:
        return []
    if index < (k := split(leaves)):
        return [*inclusion(hasher, index, leaves[:k]), root(hasher, leaves[k:])]
    return [*inclusion(hasher, index - k, leaves[k:]), root(hasher, leaves[:k])]


def consistency(hasher, earlier, leaves, whole=True):
    if earlier == len(leaves):
        return [] if whole else [root(hasher, leaves)]
    if earlier <= (k := split(leaves)):
        return [*consistency(hasher, earlier, leaves[:k], whole), root(hasher, leaves[k:])]
    return [*consistency(hasher, earlier - k, leaves[k:], False), root(hasher, leaves[:k])]


def mutations(path, spare):
    yield from ([*path, spare], [spare, *path])
    for i in range(len(path)):
        yield from (path[:i] + other + path[i + 1 :] for other in ([], [spare], [path[i] + b"\0"]))


@pytest.mark.parametrize("hasher", [hashlib.sha256, hashlib.sha512, blake3])
def test_paths_are_the_plain_ones_and_no_other_passes(hasher):
    tree = Tree(hasher)
    spare = tree.leaf(b"spare")
    for size in range(1, 20):
        leaves = [tree.leaf(bytes([i])) for i in range(size)]
        subtrees, top = tree.subtrees_of(leaves), root(hasher, leaves)
        for index, leaf in enumerate(leaves):
            path = tree.inclusion_path(subtrees, index, size)
            assert path == inclusion(hasher, index, leaves)
            assert [i for i in range(-1, size + 1) if tree.check_inclusion(leaf, i, size, path, top)] == [index]
            assert not tree.check_inclusion(spare, index, size, path, top)
            assert not any(tree.check_inclusion(leaf, index, size, bad, top) for bad in mutations(path, spare))

            count, old = index + 1, root(hasher, leaves[: index + 1])
            path = tree.consistency_path(subtrees, count, size)
            assert path == consistency(hasher, count, leaves)
            assert [n for n in range(size + 2) if tree.check_consistency(n, old, size, top, path)] == [count]
            assert not tree.check_consistency(count, spare, size, top, path)
            assert not tree.check_consistency(count, old, size, spare, path)
            assert not any(tree.check_consistency(count, old, size, top, bad) for bad in mutations(path, spare))
