"""Keys, duplicates, and what `add` makes of the text and messages that it is given."""

import pytest

import worlddb
from stores import HashedWords, every_node, in_threads, texts


def test_workers_that_send_one_key_at_once_and_after_a_restart_store_one_event(path):
    receipts = []
    for _ in range(2):
        with worlddb.open(path, embedder=None) as db:
            receipts += in_threads(8, lambda _: db.world("a").add("Valve replaced.", key="k-77"))
            assert (db.world().count(), db.head().tx) == (1, 1)
    assert len({(*receipt.ids, receipt.tx, receipt.recorded_at) for receipt in receipts}) == 1
    assert sum(receipt.duplicates for receipt in receipts) == 15


@pytest.mark.parametrize("other", [["one"], ["one", "three"], ["two", "one"], ["one", "two", "three"]])
def test_a_key_names_all_the_items_of_its_call(db, other):
    world = db.world("a")
    first = world.add(["one", "two"], key="k")
    assert world.add(["one", "two"], key="k").ids == first.ids
    with pytest.raises(worlddb.Rejected, match="'k'"):
        world.add(other, key="k")
    assert world.count() == 2


@pytest.mark.parametrize("change", [{"speaker": "Nia"}, {"at": "2026"}, {"session": "s"}, {"metadata": {"a": 1}}])
def test_a_key_with_other_content_rejects_the_whole_call(db, change):
    db.world("a").add("one", key="k")
    with pytest.raises(worlddb.Rejected):
        db.world("a").add([{"content": "fresh", "session": "new"}, {"content": "one", "key": "k", **change}])
    assert (db.head().tx, db.stats().nodes, db.stats().sessions) == (1, 1, 0)


def test_keys_and_duplicates_are_matched_within_one_world(db):
    for options in ({"key": "k"}, {"at": "2026"}):
        assert len({db.world(name).add("same", **options).ids[0] for name in ("", "a", "a/b", "b")}) == 4


def test_add_matches_by_key_alone_and_an_import_by_content(db, tmp_path):
    world, file = db.world("a"), tmp_path / "chat.jsonl"
    receipts = [world.add("yes", at="2026-06-08") for _ in range(5)] + [world.add(["yes"] * 6, at="2026-06-08")]
    assert ([each.duplicates for each in receipts], world.count()) == ([0] * 6, 11)
    file.write_text('{"content": "yes", "at": "2026-06-08"}\n' * 12)
    assert world.import_file(file) == worlddb.Imported(1, duplicates=11)
    assert world.import_file(file) == worlddb.Imported(0, duplicates=12)
    assert db.verify().ok


def test_undated_items_with_no_key_are_always_distinct(db):
    assert len({id for _ in range(2) for id in db.world("a").add(["ok", "ok"]).ids}) == 4


def test_duplicates_are_not_embedded_again(path):
    model = HashedWords()
    with worlddb.open(path, embedder=model) as db:
        db.world().add("one", key="1")
        db.world().add([{"content": "one", "key": "1"}, "two"])
    assert model.seen == ["one", "two"]


def test_an_embedder_that_fails_on_one_message_stores_none(path):
    with worlddb.open(path, embedder=HashedWords()) as db:
        with pytest.raises(worlddb.Unavailable, match="out of memory"):
            db.world("a").add(["first", "poison", "third"])
        assert (db.head().tx, db.stats().worlds) == (0, 0)
        assert db.world("a").add(["first", "third"]).tx == 1


@pytest.mark.parametrize(("query", "found"), [("电池", "备用电池放在三号仓库"), ("鍵", "予備の鍵は倉庫にある")])
def test_text_without_spaces_is_found_with_no_embedder(db, query, found):
    db.world().add(["备用电池放在三号仓库", "予備の鍵は倉庫にある", "spare keys"])
    assert texts(db.world().search(query)) == [found]


def test_end_markers_half_surrogates_and_nuls_are_stored_and_searchable(embedded):
    world = embedded.world("a")
    (id,) = world.add("kettle <|endoftext|> [SEP] \ud83d descaled\x00today").ids
    assert world.get(id).text == "kettle <|endoftext|> [SEP] \ufffd descaled\ufffdtoday"
    for lane in ("words", "vectors"):
        assert world.search("descaled \ud83d\x00 <|endoftext|>", lanes=[lane])[0].id == id


def test_a_tool_call_and_its_result_are_linked_and_image_bytes_are_not_indexed(db):
    urls = ["data:image/png;base64,QUJDREVGRw", "https://example.invalid/seat.png"]
    images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    call = {"id": "c1", "type": "function", "function": {"name": "book", "arguments": '{"seat": "14C"}'}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "This one, please."}, *images]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Confirmed."},
    ]
    world = db.world("a")
    _, called, answered = map(world.get, world.add(messages).ids)
    assert called.metadata["tool_call_ids"] == [answered.metadata["tool_call_id"]]
    assert texts(world.search("14C")) == ['book(seat="14C")']
    assert world.search("QUJDREVGRw base64") == []


def test_system_prompts_are_skipped_and_a_guess_stays_the_assistants(db):
    system = {"role": "system", "content": "You are a helpful concierge."}
    turns = [message for turn in range(200) for message in (system, {"role": "user", "content": f"Turn {turn}"})]
    receipt = db.world().add([*turns, {"role": "assistant", "content": "I guess your age is 40."}])
    assert (receipt.skipped, len(receipt.ids)) == (200, 201)
    assert db.world().search("concierge") == []
    assert "assistant" in db.world().recall("age").text
    assert [node.role for node in every_node(db.world()) if "age" in node.text] == ["assistant"]
