"""Proofs of nodes and of consistency."""

import json

import pytest

import worlddb
from worlddb import InvalidInput, NotFound, Proof, check_proof


def tampered(value):
    """Each value that differs from this one in one place."""
    if isinstance(value, dict):
        yield {**value, "note": "x"}
        for key, inner in value.items():
            yield {name: each for name, each in value.items() if name != key}
            yield from ({**value, key: other} for other in tampered(inner))
    elif isinstance(value, list):
        yield [*value, "0" * 64]
        for i, inner in enumerate(value):
            yield value[:i] + value[i + 1 :]
            yield from ([*value[:i], other, *value[i + 1 :]] for other in tampered(inner))
    elif isinstance(value, int):
        yield from (value + 1, value - 1, -1, 2**70, str(value))
    else:
        yield from (value[:i] + ("1" if value[i] == "0" else "0") + value[i + 1 :] for i in range(len(value)))
        yield from {"left", "right", "", None, value + "0", value.upper(), "\ud800"} - {value}


@pytest.fixture
def history(db):
    heads, ids = [db.head()], []
    for commit in range(7):
        ids += db.world("secret-world").add([f"Café {commit}/{i}" * 40**i for i in range(commit % 3 + 1)]).ids
        heads.append(db.head())
    return heads, ids


def test_a_proof_holds_for_its_head_alone_and_shows_only_its_node(db, history):
    heads, ids = history
    for node_id in ids:
        node = db.world("").get(node_id)
        for head in heads[db.prove(node_id).tx :]:
            proof = db.prove(node_id, head=head)
            text = proof.to_json()
            assert (proof.id, proof.content["text"], proof.recorded_at) == (node.id, node.text, node.recorded_at)
            assert Proof.from_json(text) == proof and proof.head == head
            assert [each for each in heads if check_proof(text, each)] == [head]
            assert [each for each in [*ids, "secret"] if each in text] == [node_id]


def test_any_tampering_fails(db, history):
    heads, ids = history
    for proof in (db.prove(ids[3]), db.prove_consistency(heads[3]), db.prove_consistency(heads[0])):
        fields = json.loads(proof.to_json())
        assert check_proof(proof, heads[-1]) and check_proof(fields, heads[-1])
        assert [bad for bad in tampered(fields) if check_proof(bad, heads[-1])] == []
    assert not check_proof({**fields, "content_json": '{"text":"smuggled"}'}, heads[-1])
    assert not any(check_proof(junk, heads[-1]) for junk in (None, "", b"\xff", "[" * 100_000, object(), {}))


def test_consistency_between_any_two_heads(db, history):
    heads, ids = history
    for i, earlier in enumerate(heads):
        for head in heads[i:]:
            proof = db.prove_consistency(earlier, head=head)
            assert earlier == proof.earlier
            assert [each for each in heads if check_proof(proof, head, earlier=each)] == [earlier]
    assert not check_proof(db.prove(ids[0]), heads[-1], earlier=heads[1])


def test_what_cannot_be_proved_is_refused(db, history):
    heads, ids = history
    kept = db.prove(ids[0])
    db.world("").erase([ids[0]])
    assert check_proof(kept, heads[-1]) and check_proof(db.prove(ids[1]), db.head())
    for node_id, head in ((ids[0], None), (ids[0], heads[-1]), ("0" * 64, None), (ids[-1], heads[1])):
        with pytest.raises(NotFound):
            db.prove(node_id, head=head)
    for foreign in (worlddb.Head(2, heads[3].root), worlddb.Head(99, heads[3].root)):
        with pytest.raises(InvalidInput, match="does not extend"):
            db.prove_consistency(foreign)
    with pytest.raises(InvalidInput, match="Swap"):
        db.prove_consistency(heads[3], head=heads[2])
    with pytest.raises(InvalidInput, match="version 2"):
        Proof.from_json('{"worlddb_proof": 2, "novel": true}')


def test_recall_proves_its_evidence(db):
    world = db.world("a")
    world.assert_fact("Nia", "lives_in", "Ostrel", sources=world.add("Nia lives in Ostrel now.").ids)
    answer = world.recall("Where does Nia live?", proofs=True)
    assert [proof.id for proof in answer.proofs] == [item.id for item in answer.evidence] != []
    assert all(check_proof(proof, db.head()) for proof in answer.proofs)
    assert world.recall("Where does Nia live?").proofs == []
