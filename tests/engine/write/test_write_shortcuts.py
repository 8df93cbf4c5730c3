"""Each shortcut of the write path, against the plain way to the same result."""

import random
import threading
import zlib
from itertools import product

import numpy as np
import pytest

import worlddb
from worlddb.index.arrays import extend_checksums
from worlddb.index.fields import field_key, metadata_keys
from worlddb.index.tagging import Tagger
from worlddb.index.traits import _has_digit
from worlddb.inputs.values import as_json, as_metadata, as_name, clean_text
from worlddb.text.dates import date_ranges, scan
from worlddb.write.graph import links
from worlddb_ledger.log.records import NONCE_BYTES, nonces
from worlddb_ledger.opening import open_ledger
from worlddb_ledger.state.worlds import Worlds
from worlddb_ledger.system import gil

TEXTS = ["", "east", "é", "a\0b", "a\ud800", "two\nlines", "long " * 20]
SCALARS = [None, True, False, 0, 1, 1.0, -0.0, 2**64 - 1, -(2**63), *TEXTS]


def outcome(call, *arguments):
    try:
        return repr(call(*arguments))
    except worlddb.Error as error:
        return str(error)


def test_flat_metadata_is_checked_as_any_json_is():
    odd = [2**64, -(2**63) - 1, float("nan"), float("inf"), np.int8(3), np.str_("x"), [1], {"a": "\0"}, b"x"]
    for name, value in product([*TEXTS, 3], SCALARS + odd):
        given = {"first": 1, name: value}
        assert outcome(as_metadata, given) == outcome(as_json, given, "metadata", 32)
    given = {"floor": 5}
    assert as_metadata(given) is not given


@pytest.mark.parametrize("text", TEXTS, ids=ascii)
def test_plain_text_and_names_are_checked_as_others_are(text):
    class Other(str):
        pass

    assert clean_text(text) == text.replace("\0", "\ufffd").replace("\ud800", "\ufffd")
    assert outcome(as_name, text, "key") == outcome(as_name, Other(text), "key")


def test_remembered_keys_of_metadata_keep_equal_values_of_other_types_apart():
    for value in [value for value in SCALARS if value != "a\ud800"] * 2:
        assert metadata_keys({"field": value}) == metadata_keys({"field": [value]}) == {field_key("field", value)}


def test_digits_are_found_in_any_script():
    for text in ["", "none", "0", "a 9", "é", "é 3", "٣"]:
        assert _has_digit(text) == any(map(str.isdecimal, text))


def test_a_text_with_no_anchor_and_no_year_has_no_date(monkeypatch):
    chance = random.Random(1)
    words = "in on last next this the of may June 3 3rd 21 '21 2021 5/6/21 13/6/2021 today friday ago years hace ayer"
    texts = [" ".join(chance.choices(words.split(), k=4)) for _ in range(3000)]
    with_shortcut = {text: date_ranges(text, None) for text in texts}
    monkeypatch.setattr(scan, "_has_four_digits", lambda _: True)
    assert {text: date_ranges(text, None) for text in texts} == with_shortcut
    assert any(with_shortcut.values())


def test_a_checksum_in_halves_is_that_of_the_block():
    data = random.Random(2).randbytes(20_000)
    wanted = [zlib.crc32(data[start : start + 8192]) for start in range(0, len(data), 8192)]
    assert np.frombuffer(extend_checksums(b"", 0, np.frombuffer(data, np.uint8)), "<u4").tolist() == wanted


def test_nonces_are_whole_and_differ():
    drawn = nonces(50) + nonces(1) + nonces(0)
    assert [len(nonce) for nonce in set(drawn)] == [NONCE_BYTES] * 51


def test_a_tagger_gives_each_node_what_a_fresh_one_does(db, path):
    choices = product(["a", "a/b"], [None, "Nia"], [None, "user"], [None, "chat"], ["event", "note", "summary"])
    for world, speaker, role, session, type in choices:
        db.world(world).add({"content": "Met Orla.", "role": role}, speaker=speaker, session=session, type=type)
    db.world("a").assert_fact("Nia", "lives_in", "Ostrel")
    db.close()
    ledger = open_ledger(path, clock_us=lambda: 0)
    tagger = Tagger(ledger, Worlds())
    for stored in ledger.nodes(range(ledger.durable.node_count)):
        assert tagger.tags_of(stored, stored.content()) == Tagger(ledger, Worlds()).tags_of(stored, stored.content())
    ledger.close()


@pytest.mark.parametrize("count", [0, 1, 15, 16, 17, 32, 100])
def test_courtesy_keeps_the_items_and_fetches_none_ahead(count, monkeypatch):
    monkeypatch.setattr(gil, "callers", {threading.get_ident() + 1})
    message = {}
    reused = (message.update(number=number) or message for number in range(count))
    assert [each["number"] for each in gil.sharing_gil(reused)] == list(range(count))
    assert list(gil.sharing_gil(list(range(count)))) == list(range(count))


def linking_story(db, seed):
    """Return what each of many batches did, in terms that do not depend on the ids."""
    chance, world, told = random.Random(seed), db.world("a"), []
    own = world.add(list("abcde")).ids + db.world("a/b").add(list("fgh"), session="chat").ids
    placed, foreign = db.world("other").add(["placed", "foreign"]).ids
    db.world("").link(world, "contains", placed)
    world.erase(erased := world.add("erased").ids)
    ids = [*own, placed, foreign, *erased, "0" * 64]
    for _ in range(60):
        pairs = [chance.sample(ids[:9], 2) for _ in range(6)]
        pairs[-1][chance.randrange(2)] = chance.choice(ids)
        triples = [(a, chance.choice(["refers_to", "refers_to", "contradicts", "implies"]), b) for a, b in pairs]
        try:
            with db.transaction() as tx:
                tx.world("a").link(*triples[0])
                tx.world("a").unlink(*triples[0])
                tx.world("a").link_many(chance.choices(triples, k=8))
                tx.world("a").unlink(*triples[0])
            told.append(tx.receipt.duplicates)
        except worlddb.Error as error:
            told.append(type(error))
    edges = [(ids.index(e.source), e.type, ids.index(e.target)) for id in own for e in db.world("").edges(id)]
    assert db.verify().problems == []
    return told, edges


@pytest.mark.parametrize("seed", range(3))
def test_edges_that_are_looked_up_together_are_linked_as_they_are_singly(tmp_path, monkeypatch, seed):
    stories = []
    monkeypatch.setattr(links, "_RUN", 5)
    for look_ahead_from in (1, 100):
        monkeypatch.setattr(links, "_LOOK_AHEAD_FROM", look_ahead_from)
        with worlddb.open(tmp_path / str(look_ahead_from), embedder=None, sync=False) as db:
            stories.append(linking_story(db, seed))
    assert stories[0] == stories[1]
    assert {worlddb.NotFound, worlddb.Rejected, 3} <= set(stories[0][0])
