"""Strings and each library's messages become the same events."""

import itertools
from types import SimpleNamespace

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ChatMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    messages_to_dict,
)

from worlddb import limits
from worlddb.inputs.messages import read_items
from worlddb_ledger.errors import InvalidInput

PIXELS = "iVBORw0KGgoAAAANSUhEUg=="
DATA_URL = f"data:image/png;base64,{PIXELS}"
CALL = {"name": "book", "arguments": '{"seat": "14C"}'}
TOOL_USE = {"type": "tool_use", "id": "c1", "name": "book", "input": {"seat": "14C"}}

LANGCHAIN = [
    SystemMessage("Be brief."),
    HumanMessage([{"type": "text", "text": "This one"}, {"type": "image", "base64": PIXELS, "mime_type": "image/png"}]),
    AIMessage([TOOL_USE], tool_calls=[{"id": "c1", "name": "book", "args": {"seat": "14C"}}]),
    ToolMessage("Booked", tool_call_id="c1"),
]
BOOKINGS = {
    "openai chat": [
        {"role": "system", "content": "Be brief."},
        {
            "role": "user",
            "content": [{"type": "text", "text": "This one"}, {"type": "image_url", "image_url": {"url": DATA_URL}}],
        },
        {
            "role": "assistant",
            "content": None,
            "refusal": None,
            "annotations": [],
            "tool_calls": [{"id": "c1", "type": "function", "function": CALL}],
        },
        {"role": "tool", "tool_call_id": "c1", "content": "Booked"},
    ],
    "openai responses": [
        {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hmm"}]},
        {
            "type": "message",
            "role": "user",
            "content": [{"type": "input_text", "text": "This one"}, {"type": "input_image", "image_url": DATA_URL}],
        },
        {"type": "function_call", "id": "fc_1", "call_id": "c1", "status": "completed", **CALL},
        {"type": "function_call_output", "call_id": "c1", "output": "Booked"},
    ],
    "anthropic": [
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hmm", "signature": PIXELS}]},
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "This one", "cache_control": {"type": "ephemeral"}},
                {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXELS}},
            ],
        },
        SimpleNamespace(type="message", id="m", role="assistant", content=[SimpleNamespace(**TOOL_USE)], usage=None),
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "Booked"}]},
    ],
    "langchain objects": LANGCHAIN,
    "langchain messages_to_dict": messages_to_dict(LANGCHAIN),
    "langchain model_dump": [message.model_dump() for message in LANGCHAIN],
    "langchain dumpd": [dumpd(message) for message in LANGCHAIN],
}


def one(item, **keywords):
    (event,) = read_items(item, **keywords).events
    return event


@pytest.mark.parametrize("shape", BOOKINGS)
def test_an_image_a_call_and_its_result_are_three_linked_events(shape):
    parsed = read_items(BOOKINGS[shape])
    assert [(event.type, event.role, event.text, event.metadata) for event in parsed.events] == [
        ("event", "user", "This one\n[image]", {}),
        ("event", "assistant", 'book(seat="14C")', {"tool_call_ids": ["c1"]}),
        ("event", "tool", "Booked", {"tool_call_id": "c1"}),
    ]
    assert (parsed.origins, parsed.item_count, parsed.skipped) == ([1, 2, 3], 4, 1)


def test_a_repeated_system_prompt_is_skipped_and_a_guess_is_the_assistants():
    turn = [{"role": "Developer", "content": "Be brief."}, {"role": "assistant", "content": "You must be 30."}]
    parsed = read_items(turn * 200)
    assert parsed.skipped == 200
    assert [event.role for event in parsed.events] == ["assistant"] * 200


@pytest.mark.parametrize("item", ["", " \n", {"content": ""}, {"content": None}, {"role": "assistant"}, AIMessage("")])
def test_an_empty_message_is_skipped(item):
    parsed = read_items(item)
    assert (parsed.events, parsed.item_count, parsed.skipped) == ([], 1, 1)


@pytest.mark.parametrize("wrap", [str, lambda text: {"content": text}, HumanMessage])
def test_only_what_cannot_be_stored_is_replaced(wrap):
    assert one(wrap("<|endoftext|> a\ud83d b\0")).text == "<|endoftext|> a\ufffd b\ufffd"


def test_a_plain_dict_reads_as_it_would_by_the_general_path():
    choices = {
        "content": ["Hello", " ", "a\0"],
        "role": [None, "Human", "system", "tool", "Robot"],
        "key": [None, "k", 7],
        "speaker": [None, "Nia"],
        "metadata": [None, {"a": 1}],
    }
    for values in itertools.product(*choices.values()):
        message = dict(zip(choices, values, strict=True))
        keywords = {"speaker": "Teo", "metadata": {"b": 2}, "at": "2026-01-02", "key": "call"}
        assert read_items(message, **keywords) == read_items({**message, "type": "event"}, **keywords)


def test_a_messages_own_values_win_and_metadata_is_merged():
    keywords = {"speaker": "Teo", "session": "s", "at": "2026", "type": "note", "metadata": {"a": 1, "b": 1}}
    event = one({"content": "Hi", "name": "Nia", "at": "2025", "metadata": {"b": 2}}, **keywords)
    assert (event.speaker, event.session, event.type, event.metadata) == ("Nia", "s", "note", {"a": 1, "b": 2})
    assert event.at.to_datetime().year == 2025


@pytest.mark.parametrize(
    ("item", "role"),
    [
        (HumanMessage("x"), "user"),
        (AIMessageChunk("x"), "assistant"),
        (ChatMessage("x", role="Critic"), "critic"),
        ({"type": "ai", "content": "x"}, "assistant"),
        ({"role": "function", "name": "f", "content": "x"}, "tool"),
    ],
)
def test_roles_are_normalised(item, role):
    assert (one(item).role, one(item).type) == (role, "event")


@pytest.mark.parametrize("kind", ["system", "tool", "message", "reasoning", "phone_call"])
def test_a_node_type_may_be_a_word_that_a_library_uses(kind):
    event = one({"type": kind, "content": "Battery low"})
    assert (event.type, event.role, event.text) == (kind, None, "Battery low")


def test_keys_number_the_events_that_share_them():
    results = [{"type": "tool_result", "tool_use_id": name, "content": name, "is_error": name == "b"} for name in "ab"]
    turn = {"role": "user", "name": "Nia", "key": "own", "content": [*results, {"type": "text", "text": "Go on"}]}
    parsed = read_items(iter(["first", turn, "last"]), key="call")
    assert [(event.text, event.speaker, event.key, event.part) for event in parsed.events] == [
        ("first", None, "call", (0, 2)),
        ("a", None, "own", (0, 3)),
        ("b", None, "own", (1, 3)),
        ("Go on", "Nia", "own", (2, 3)),
        ("last", None, "call", (1, 2)),
    ]
    assert parsed.origins == [0, 1, 1, 1, 2]
    assert parsed.events[2].metadata == {"tool_call_id": "b", "is_error": True}


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ('{"note": "\\ucc3d\\uace0", "n": [1]}', 'f(note="창고", n=[1])'),
        ('{"cut": "sho', 'f({"cut": "sho)'),
        ("", "f()"),
        (f'{{"photo": "{DATA_URL}"}}', 'f(photo="[data]")'),
    ],
)
def test_arguments_are_rendered_as_readable_text(arguments, text):
    call = {"id": "c", "function": {"name": "f", "arguments": arguments}}
    assert one({"role": "assistant", "tool_calls": [call]}).text == text


def test_readable_attachments_and_results_are_kept_without_their_bytes():
    found = [{"type": "web_search_result", "title": "Tides", "encrypted_content": PIXELS}]
    content = [
        {"type": "document", "title": "Notes", "source": {"type": "text", "data": "High water at six"}},
        {"type": "file", "file": {"filename": "plan.pdf", "file_data": DATA_URL}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": found},
    ]
    assert [event.text for event in read_items({"role": "assistant", "content": content}).events] == [
        "[file: Notes]\nHigh water at six\n[file: plan.pdf]",
        '{"type": "web_search_result", "title": "Tides"}',
    ]


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ({"content": "x", "speeker": "Nia"}, "'speeker'. Rename it to 'speaker'"),
        ({"role": "user", "content": "x", "timestamp": 1}, "Rename it to 'at'"),
        ({"type": "human", "content": "x", "sesion": "s"}, "Rename it to 'session'"),
        ({"text": "x"}, "Rename it to 'content'"),
        ({"content": "x", "id": 5}, "Rename it to 'key'"),
        ({"content": "x", "colour": "red"}, "Move it into 'metadata'"),
        ({"content": "x", "tool_call_id": "c"}, "'tool_call_id' belongs on"),
        ({"speaker": "Nia"}, "no 'content'"),
        ({"messages": []}, "Pass the list"),
        ({"content": 5}, "content holds int"),
        ({"content": {"weight": 5}}, "content holds dict"),
        ({"content": "x", "at": "soon"}, "not a time"),
        ({"content": "x", "metadata": []}, "must be a dict"),
        (None, "not NoneType"),
        (b"x", "not bytes"),
        (["x"], "not list"),
    ],
)
def test_a_bad_item_is_named_with_its_fix(item, message):
    with pytest.raises(InvalidInput, match=f"^Item 1: .*{message}"):
        read_items(["fine", item])


def test_a_call_is_bounded(monkeypatch):
    with pytest.raises(InvalidInput, match="Items in one call"):
        read_items(itertools.repeat(""))
    monkeypatch.setattr(limits, "BATCH_CHARACTERS", 100)
    with pytest.raises(InvalidInput, match="Characters in one call"):
        read_items(itertools.repeat("ten chars."))


def test_content_that_contains_itself_is_refused():
    part = {"type": "tool_result"}
    part["content"] = [part]
    with pytest.raises(InvalidInput, match="nested past the limit"):
        read_items({"role": "user", "content": [part]})
