"""Other products' files and plain text, through `import_file`. All of them are invented."""

import json
import zipfile

import pytest

import worlddb
from worlddb import limits


@pytest.fixture
def load(db, tmp_path):
    def load(content, **options):
        (tmp_path / "file").write_text(content if isinstance(content, str) else json.dumps(content))
        return db.world("w").import_file(tmp_path / "file", **options)

    return load


def said(db, path="w"):
    return [(node.role, node.text) for node in db.world(path).list(type="event").nodes]


def node(parent, role, *parts, kind="text", **more):
    content = {"content_type": kind, "parts": list(parts)}
    return {"parent": parent, "message": {"author": {"role": role}, "content": content} | more}


def chatgpt(title="Kilns", last="e", **more):
    voice = {"content_type": "audio_transcription", "text": "How hot?"}
    mapping = {
        "e": node("d", "assistant", "1,200 degrees.", create_time=1683554160.5),
        "root": {},
        "a": node("root", "user", "I am 40.", kind="user_editable_context"),
        "h": node("a", "user", "Hidden.", metadata={"is_visually_hidden_from_conversation": True}),
        "b": node("h", "user", {"content_type": "image_asset_pointer"}, voice, kind="multimodal_text"),
        "d": node("b", "assistant", "Let me think.", kind="thoughts"),
        "old": node("b", "assistant", "900 degrees."),
    }
    return {"id": "c1", "title": title, "current_node": last, "mapping": mapping | more}


def test_chatgpt_gives_the_branch_that_was_shown(db, load):
    report = load([chatgpt(), {"title": "Empty", "create_time": 1.0}])
    assert said(db) == [("user", "[image]\nHow hot?"), ("assistant", "1,200 degrees.")]
    assert list(report.reasons.values()) == [3, 1, 1]
    first, last = db.world("w").list(session="c1").nodes
    assert (first.at, first.key, first.metadata) == (None, "c1/b", {"title": "Kilns"})
    assert last.at.isoformat() == "2023-05-08T13:56:00.500000+00:00"


def test_a_later_export_adds_only_new_messages_though_the_title_changed(db, load):
    load([chatgpt()])
    later = [chatgpt("Pottery", "f", f=node("e", "user", "Thanks."))]
    assert [(each.added, each.duplicates) for each in (load(later), load(later))] == [(1, 2), (0, 3)]


def test_with_no_current_node_the_last_branch_is_taken(db, load):
    load([chatgpt(last=None)])
    assert said(db)[-1] == ("assistant", "900 degrees.")


@pytest.mark.parametrize(("broken", "cause"), [({"root": {"parent": "e"}}, "loop"), ({"b": []}, "Expected `object`")])
def test_a_bad_conversation_is_named(db, load, broken, cause):
    file = [chatgpt() | {"id": "c0"}, chatgpt("Glazes", **broken)]
    with pytest.raises(worlddb.InvalidInput, match=rf"^Conversation 2 \('Glazes'\): .*{cause}.*--skip-bad"):
        load(file)
    assert said(db) == []
    assert load(file, skip_bad=True).added == 2


def test_an_archive_is_read_part_by_part_and_within_its_limit(db, tmp_path, monkeypatch):
    path, world = tmp_path / "export.zip", db.world("w")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("user.json", "{}")
    with pytest.raises(worlddb.InvalidInput, match=r"no conversations\.json"):
        world.import_file(path)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        for part in range(2):
            archive.writestr(f"export/conversations-00{part}.json", json.dumps([chatgpt() | {"id": f"c{part}"}]))
    report = world.import_file(path)
    assert (report.added, report.reasons["other files in the archive"]) == (4, 1)
    monkeypatch.setattr(limits, "ARCHIVE_BYTES", 1000)
    with pytest.raises(worlddb.InvalidInput, match="over the limit of 1,000"):
        world.import_file(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(worlddb.InvalidInput, match="Download it again"):
        world.import_file(path)


def test_claude_text_is_read_once_and_a_tool_result_is_not_the_assistants(db, load):
    blocks = [
        {"type": "thinking", "thinking": "Hm."},
        {"type": "tool_use", "id": None, "name": "book", "input": {"seat": "14C"}},
        {"type": "tool_result", "content": [{"type": "text", "text": "Booked."}]},
    ]
    ticket = {"file_name": "trip.txt", "extracted_content": "To Ostrel."}
    messages = [
        {"uuid": "m1", "sender": "human", "text": "Book it.", "content": [{"type": "text", "text": "Book it."}]},
        {"uuid": "m2", "sender": "assistant", "text": "Ignored.", "content": blocks},
        {"uuid": "m3", "sender": "human", "text": "Here.", "content": [], "attachments": [ticket], "files": [ticket]},
    ]
    file = [{"uuid": "c", "name": "Trip", "chat_messages": messages}, {"uuid": "d", "name": "", "chat_messages": []}]
    assert load(file).reasons == {"empty conversations": 1}
    assert said(db) == [
        ("user", "Book it."),
        ("assistant", 'book(seat="14C")'),
        ("tool", "Booked."),
        ("user", "Here.\n[file: trip.txt]\nTo Ostrel."),
    ]
    assert load(file).added == 0


def test_sharegpt_conversations_stay_apart(db, load):
    turns = [[("system", "Be brief."), ("human", "Hi"), ("gpt", answer)] for answer in ("Hello", "Yes?")]
    file = [{"conversations": [{"from": who, "value": text} for who, text in each]} for each in turns]
    assert load(file).added == 4
    assert said(db)[:2] == [("user", "Hi"), ("assistant", "Hello")]
    assert len({each.session for each in db.world("w").list().nodes}) == 2
    assert load("\n".join(map(json.dumps, file[::-1]))).added == 0


def test_mem0_users_get_worlds_and_an_update_is_dated_by_itself(db, load):
    tea = {"id": "1", "memory": "Likes tea", "hash": "x", "user_id": "nia", "created_at": "2026-01-01T00:00:00-08:00"}
    knows = {"source": "nia", "relationship": "knows", "target": "ben"}
    load({"results": [tea, tea | {"id": "2", "user_id": "a/b", "metadata": {"n": 1}}], "relations": [knows]})
    assert db.world(("w", "user", "a/b")).list().nodes[0].metadata["n"] == 1
    assert db.world("w").state("nia", "knows").values[0].name == "ben"
    later = {"results": [tea | {"memory": "Likes coffee", "updated_at": "2026-03-01"}]}
    assert [load(later).added, load(later).added] == [1, 0]
    found = [(each.text, each.at.month) for each in db.world("w/user/nia").list().nodes]
    assert found == [("Likes tea", 1), ("Likes coffee", 3)]


def test_the_relations_of_one_mem0_user_are_erased_with_her(db, load):
    knows = {"source": "nia", "relationship": "knows", "target": "ben"}
    file = {"results": [{"id": "1", "memory": "Likes tea", "user_id": "nia"}], "relations": [knows]}
    assert [load(file).added, load(file).added] == [2, 0]
    assert db.world("w/user/nia").state("nia", "knows").values[0].name == "ben"
    db.world("w/user/nia").erase_all()
    assert db.world("w").list(include_superseded=True).nodes == []


def test_the_mcp_servers_graph_becomes_entities_and_facts(db, load):
    rows = [
        {"type": "relation", "from": "Nia", "to": "Ostrel Kilns", "relationType": "works_at"},
        {"type": "entity", "name": "Nia", "entityType": "person", "observations": ["Likes tea", "Sings"]},
        {"type": "entity", "name": "Ostrel Kilns", "entityType": "company", "observations": []},
    ]
    file, world = "\n".join(map(json.dumps, rows)), db.world("w")
    assert [load(file), load(file)] == [worlddb.Imported(3, entities=2), worlddb.Imported(0, 3)]
    assert world.state("Nia", "observation").values == ["Likes tea", "Sings"]
    assert [(each.name, each.kind) for each in world.state("Nia", "works_at").values] == [("Ostrel Kilns", "company")]


def test_markdown_keeps_headings_and_code_together(db, load):
    code = '```\n# not a heading\n\n{"content": "x"}\n```'
    file = f"# Kiln\n\nIt is blue,\nand old.\n\n{code}\n## Repairs\nNew door.\n\n\n# Wheel\n"
    assert [load(file).added, load(file).added] == [4, 0]
    assert [(each.text, each.metadata["heading"]) for each in db.world("w").list().nodes] == [
        ("# Kiln\nIt is blue,\nand old.", "Kiln"),
        (code, "Kiln"),
        ("## Repairs\nNew door.", "Kiln > Repairs"),
        ("# Wheel", "Wheel"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "Hello, world\nGoodbye, world",
        "[Home](a.md) is near.",
        '"Yes," she said.',
        "[09:00] Up.",
        "Content",
        "[[Nia]] moved.",
    ],
)
def test_text_that_resembles_another_format_is_text(db, load, text):
    load(text)
    assert said(db) == [(None, text)]


def test_a_long_list_is_divided_and_loses_no_line(db, load):
    lines = [f"Sensor {n} was read" for n in range(1000)]
    assert load("\n".join(lines)).added > 5
    assert [line for _, text in said(db) for line in text.splitlines()] == lines


def test_an_export_is_restored(db, tmp_path):
    db.world("a").add("The kiln is blue.")
    db.world("a").export(tmp_path / "a.jsonl")
    with worlddb.open(tmp_path / "other.wdb", embedder=None) as other:
        with pytest.raises(worlddb.InvalidInput, match="restored as it is"):
            other.world("w").import_file(tmp_path / "a.jsonl", speaker="Nia")
        assert other.world("w").import_file(tmp_path / "a.jsonl").added == 1


def test_json_in_a_fence_is_not_taken_for_notes(load):
    with pytest.raises(worlddb.InvalidInput, match="--format text"):
        load('```json\n{"content": "x"}\n```')
    assert load('```json\n{"content": "x"}\n```', format="text").added == 1


@pytest.mark.parametrize(
    "middle", ["Agenda: venue, speaker, content", "| Speaker | Content |\n|---|---|\n| Nia | Hi |"]
)
def test_notes_that_name_a_tables_columns_are_notes(db, load, middle):
    load(f"Monday\n\n{middle}\n\nThe key is in the shed.")
    assert [text for _, text in said(db)] == ["Monday", middle, "The key is in the shed."]


def test_a_text_with_no_line_ends_is_divided(db, load):
    assert load("The kiln is blue. " * 10_000).added == 91


def test_the_same_answer_in_another_chat_is_another_message(db, load):
    chats = [[{"role": "user", "content": text}, {"role": "assistant", "content": "Yes"}] for text in ("On?", "Off?")]
    assert [load(chat).added for chat in (*chats, chats[0] + chats[1][:1])] == [2, 2, 1]


def test_attachments_of_one_name_are_all_kept(db, load):
    files = [{"file_name": "paste.txt", "extracted_content": text} for text in ("First", "Second")]
    load([{"chat_messages": [{"sender": "human", "text": "", "attachments": files}]}])
    assert said(db) == [("user", "[file: paste.txt]\nFirst\n[file: paste.txt]\nSecond")]


def test_a_mem0_memory_is_in_each_of_its_scopes_and_stays_erased(db, load):
    both, own = {"id": "1", "memory": "Tea", "user_id": 7, "agent_id": "bot"}, {"memory": "Terse", "agent_id": "bot"}
    file = {"results": [both, both | {"id": "2", "memory": "Milk"}, own]}
    load(file)
    assert [db.world(path).count() for path in ("w/user/7", "w/agent/bot")] == [2, 3]
    db.world("w").erase(db.world("w").search("tea")[0].id)
    head = db.head()
    assert (load(file).added, db.head()) == (0, head)


def test_entities_are_told_apart_as_the_file_does_and_survive_a_change_of_kind(db, load):
    kinds = [("Apple", "company"), ("apple", "fruit"), ("Nia", "person")]
    entities = [{"name": name, "entityType": kind, "observations": [kind]} for name, kind in kinds]
    file = {"entities": entities, "relations": [{"from": "Nia", "to": "apple", "relationType": "likes"}]}
    assert load(file) == worlddb.Imported(4, entities=3)
    assert db.world("w").state("Nia", "likes").values[0].kind == "fruit"
    entities[2]["entityType"] = "user"
    assert load(file) == worlddb.Imported(0, 4)


def test_facts_as_json_keep_their_types(db, load):
    load([{"subject": "Nia", "predicate": "floor", "value": value, "valid_from": 2020} for value in (5, "5")])
    assert set(db.world("w").state("Nia", "floor").values) == {5, "5"}


def zipped(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path


@pytest.mark.parametrize("name", ["a/b/conversations.json", "A/Conversations.JSON", "a\\conversations.json"])
def test_an_archive_may_have_been_zipped_again(db, tmp_path, name):
    files = {name: json.dumps([chatgpt()]), "__MACOSX/a/._conversations.json": "\0\5\26\7"}
    report = db.world("w").import_file(zipped(tmp_path / "export.zip", files))
    assert (report.added, report.reasons["other files in the archive"]) == (2, 1)


def test_an_archives_conversations_are_never_taken_for_notes(db, tmp_path):
    path = zipped(tmp_path / "export.zip", {"conversations.json": "<html>Sign in</html>"})
    with pytest.raises(worlddb.InvalidInput, match=r"conversations\.json: This is not valid JSON"):
        db.world("w").import_file(path)


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
@pytest.mark.parametrize("place", [100, -3], ids=["data", "directory"])
def test_a_damaged_archive_is_blamed(db, tmp_path, method, place):
    path = zipped(tmp_path / "export.zip", {"conversations.json": json.dumps([chatgpt()])}, method)
    data = bytearray(path.read_bytes())
    data[place] ^= 0xFF
    path.write_bytes(data)
    with pytest.raises(worlddb.InvalidInput, match="Download it again"):
        db.world("w").import_file(path)
