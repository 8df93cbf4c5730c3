"""A store refuses to outgrow the 32 bits that number its nodes and passages."""

import pytest

import worlddb
from stores import HashedWords
from worlddb import InvalidInput
from worlddb.core import capacity


def test_the_last_node_that_fits_is_stored_and_erasing_still_works(db, monkeypatch):
    ids = db.world("a").add("first").ids
    # The root and the world are nodes too.
    monkeypatch.setattr(capacity, "NODES_MAX", 5)
    with pytest.raises(InvalidInput, match="Nodes in the store: 6"):
        db.world("a").add(["second", "third", "fourth"])
    db.world("a").add(["second", "third"])
    assert db.world("a").erase(ids).erased == 1
    assert db.world("a").count() == 2 and db.verify().ok


@pytest.mark.parametrize("is_indexed", [False, True])
def test_passages_count_whether_or_not_they_are_indexed_yet(db, monkeypatch, is_indexed):
    monkeypatch.setattr(capacity, "PASSAGES_MAX", 3)
    db.world("a").add(["first", "second"], vectors=[[1, 2], [2, 1]])
    if is_indexed:
        db.stats()
    with pytest.raises(InvalidInput, match="Passages in the store: 4"):
        db.world("a").add(["third", "fourth"], vectors=[[1, 2], [2, 1]])
    db.world("a").add("third", vectors=[1, 1])
    assert db.stats().vectors == 3


def test_a_model_that_would_make_too_many_passages_is_not_switched_to(path, monkeypatch):
    monkeypatch.setattr(capacity, "PASSAGES_MAX", 1)
    with worlddb.open(path, embedder=None) as db:
        db.world("a").add(["first", "second"])
        with pytest.raises(InvalidInput, match="Passages"):
            db.reembed(HashedWords())
        assert (db.stats().embedder, db.world("a").count()) == (None, 2)
