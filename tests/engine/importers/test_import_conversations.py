"""Branches, markup, training sets and coding agents' transcripts. All of the files are invented."""

import json

import pytest

from worlddb.importers.branches import OFF_BRANCH
from worlddb.importers.markup import MARKS, Cleaner

ASKED, ANSWER = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}


@pytest.fixture
def load(db, tmp_path):
    def load(*lines):
        (tmp_path / "file.jsonl").write_text("\n".join(map(json.dumps, lines)))
        return db.world("w").import_file(tmp_path / "file.jsonl")

    return load


def nodes(db, path="w"):
    return db.world(path).list(type="event", limit=1000).nodes


def said(db):
    return [(node.role, node.text) for node in nodes(db)]


def test_mem0_in_camel_case_keeps_every_field(db, load):
    tea = {"id": "1", "memory": "Tea", "userId": "nia", "createdAt": "2026-01-02", "metadata": {"user_id": "x"}}
    load({"results": [tea | {"attributedTo": "user"}]})
    (node,) = nodes(db, "w/user/nia")
    assert (node.at.day, node.metadata["attributed_to"], node.metadata["other_user_id"]) == (2, "user", "x")


def test_a_mem0_memory_whose_metadata_differs_is_not_doubled(load):
    versions = [
        {"id": "1", "memory": text, "updated_at": at} for text, at in (("A", "2025"), ("B", "2026"), ("C", None))
    ]
    versions[2]["id"] = "2"
    assert [load(each).added for each in versions] == [1, 1, 1]
    assert [load(each | {"hash": "f"}).duplicates for each in versions] == [1, 1, 1]


def test_an_edit_in_claude_ends_the_branch_before_it(db, load):
    def chat(leaf, *texts):
        first = {"sender": "human", "parent_message_uuid": "00000000-0000-4000-8000-000000000000", "index": 1}
        messages = [first | {"uuid": text, "text": text} for text in texts]
        return {"uuid": "c", "chat_messages": messages, "current_leaf_message_uuid": leaf}

    assert load(chat("walnuts", "walnuts")).unread == {"chat_messages.index": 1}
    for leaf, shown in ((None, "hazelnuts"), ("walnuts", "walnuts"), ("hazelnuts", "hazelnuts")):
        edited = chat(leaf, "walnuts", "hazelnuts")
        report = load(edited)
        assert (report.added, report.superseded, report.reasons) == (1, 1, {OFF_BRANCH: 1})
        assert (load(edited).added, said(db)) == (0, [("user", shown)])


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("Hot. \ue200cite\ue202turn0search3\ue202turn0news1\ue201 Yes", "Hot. Yes"),
        ("\ue203Hot.\ue204\ue206【3†source】", "Hot."),
        ('In \ue200entity\ue202["city","Ostrel","port"]\ue201.', "In Ostrel."),
        ("See \ue200url\ue202it\ue202https://example.org\ue201", "See it (https://example.org)"),
        ("Cut \ue200cite\ue202turn0 short 【kept】", "Cut short 【kept】"),
    ],
)
def test_chatgpts_marks(text, clean):
    assert Cleaner().chatgpt(text) == clean


def test_chatgpts_thoughts_in_a_tools_message_are_skipped(db, load):
    def node(parent, role, text, **metadata):
        return {
            "parent": parent,
            "message": {"author": {"role": role}, "content": {"parts": [text]}, "metadata": metadata},
        }

    tree = {
        "a": node(None, "tool", "Hm", initial_text="Thinking"),
        "b": node("a", "assistant", "Hot\ue206", model_slug="o"),
    }
    report = load({"id": "c", "mapping": tree})
    assert (said(db), report.reasons[MARKS], report.unread) == (
        [("assistant", "Hot")],
        1,
        {"message.metadata.model_slug": 1},
    )


@pytest.mark.parametrize("field", ["conversations", "messages"])
def test_conversations_that_open_alike_stay_apart_across_files_and_as_they_grow(db, load, field):
    def chat(*texts):
        return {field: [ASKED, ANSWER, *({"role": "user", "content": text} for text in texts)]}

    file = [chat("a"), chat(), chat("b"), chat("b"), chat("b"), chat("a", "c")]
    assert [load(*file).added, load(*file[::-1]).added] == [18, 0]
    assert load(chat("d")).added == 3
    assert load(chat("d", "e")).added == 1
    assert len({node.session for node in nodes(db)}) == 7


def test_sharegpt_as_the_first_release_stored_it_is_not_doubled(db, load):
    db.world("w").add(
        [ASKED | {"key": "import-d37102bc4a803fed8fb66246-0"}, ANSWER | {"key": "import-a2f6829893995e028ab18e33-0"}],
        session="chat-eca92684d4a94f84",
    )
    turns = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello", "weight": 1}]
    report = load({"conversations": turns, "source": "web"})
    assert (report.added, report.duplicates) == (0, 2)
    db.world("w").erase(nodes(db)[0].id)
    report = load({"conversations": turns})
    assert (report.added, report.reasons["erased"], said(db)) == (0, 1, [("assistant", "Hello")])


@pytest.mark.parametrize(
    "example",
    [
        {
            "messages": [
                ASKED | {"loss_weight": 0},
                {"role": "assistant", "content": [{"type": "text", "value": "Hello"}]},
            ]
        },
        {"messages": [ASKED], "chosen": ANSWER, "rejected": {"role": "assistant", "content": "No"}},
        {"conversations": [{"from": "human", "value": "Hi"}], "chosen": {"from": "gpt", "value": "Hello"}},
        {"prompt": "Hi", "chosen": [ASKED, ANSWER], "rejected": [ASKED]},
        {"chosen": "\n\nHuman: Hi\n\nAssistant: Hello"},
        {"prompt": [ASKED], "completion": "Hello"},
        {"instruction": "Hi", "input": "", "output": "Hello"},
        {"input": {"messages": [ASKED]}, "preferred_output": [ANSWER]},
    ],
)
def test_training_sets(db, load, example):
    report = load(example | {"label": False, "images": ["a.png"], "pixels": "x" * 5000})
    assert said(db) == [("user", "Hi"), ("assistant", "Hello")]
    assert nodes(db)[1].metadata == {"label": False, "images": ["a.png"]}
    assert (report.unread, report.reasons.get("rejected answers", 0)) == ({"pixels": 1}, "rejected" in example)


def test_a_memory_servers_marker_is_passed_over(load):
    entity = {"type": "entity", "name": "Nia", "entityType": "person", "observations": ["Sings"], "version": 2}
    report = load({"type": "_aim", "source": "a-server"}, entity)
    assert (report.added, report.skipped, report.unread) == (1, 1, {"version": 1})


def test_claude_code(db, load, tmp_path):
    def line(name, parent, role, content, **more):
        own = {"sessionId": "s", "timestamp": "2026-03-04T10:00:00Z", "cwd": "/kiln", "version": "2"}
        return (
            {"parentUuid": parent, "uuid": name, "type": role, "message": {"role": role, "content": content}}
            | own
            | more
        )

    def call(name):
        return [{"type": "tool_use", "id": name, "name": "Read", "input": {"file": name}}]

    def result(name):
        return [{"type": "tool_result", "tool_use_id": name, "content": "Read.\n<system-reminder>x</system-reminder>"}]

    lines = [
        {"type": "file-history-snapshot", "snapshot": {}},
        line("m", None, "user", "Caveat", isMeta=True),
        line("a", "m", "user", "<system-reminder>\nBe good.\n</system-reminder>\nFix it."),
        line("b", "a", "assistant", call("x")),
        line("c", "b", "assistant", call("y")),
        line("d", "b", "user", result("x")),
        line("e", "c", "user", result("y")),
        line("f", "e", "user", "Use tabs."),
        line("g", "f", "assistant", [{"type": "text", "text": "Tabs it is."}]),
    ]
    assert load(*lines).unread == {"version": 7}
    report = load(*lines, line("h", "e", "user", "Use spaces."))
    assert (report.added, report.superseded) == (1, 2)
    calls = [("assistant", f'Read(file="{name}")') for name in "xy"]
    assert said(db) == [("user", "Fix it."), *calls, ("tool", "Read."), ("tool", "Read."), ("user", "Use spaces.")]
    assert (nodes(db)[0].session, nodes(db)[0].at.hour, nodes(db)[0].metadata) == ("s", 10, {"cwd": "/kiln"})
    (tmp_path / "project").mkdir()
    (tmp_path / "file.jsonl").rename(tmp_path / "project/s.jsonl")
    assert db.world("w").import_file(tmp_path / "project").duplicates == 6


@pytest.mark.parametrize("is_early", [False, True])
def test_codex(db, load, is_early):
    def line(kind, **payload):
        return payload if is_early else {"timestamp": "2026-03-04T10:00:00Z", "type": kind, "payload": payload}

    def user(text):
        return line("response_item", type="message", role="user", content=[{"type": "input_text", "text": text}])

    failed = json.dumps({"output": "No such file", "metadata": {"exit_code": 1}})
    lines = [
        line("session_meta", id="s", timestamp="2026-03-04", instructions=None, git={"branch": "main"}),
        user("# AGENTS.md instructions for /kiln\n<INSTRUCTIONS>Be good.</INSTRUCTIONS>"),
        user("<environment_context>\n<cwd>/kiln</cwd>\n</environment_context>"),
        user("List it."),
        line("response_item", type="reasoning", encrypted_content="x"),
        line("response_item", type="function_call", name="shell", arguments='{"command": "ls"}', call_id="c"),
        line("response_item", type="function_call_output", call_id="c", output=failed),
    ]
    undone = [
        user("Oops."),
        line("event_msg", type="user_message"),
        line("event_msg", type="thread_rolled_back", num_turns=1),
    ]
    assert [load(*lines).added, load(*lines, *([] if is_early else undone)).added] == [3, 0]
    assert said(db) == [("user", "List it."), ("assistant", 'shell(command="ls")'), ("tool", "No such file")]
    assert nodes(db)[2].metadata == {"git_branch": "main", "tool_call_id": "c", "is_error": True}
