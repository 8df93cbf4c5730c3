"""Importing messages as JSON into a real store, and what all formats share."""

import io
import json
import tracemalloc

import pytest

import worlddb
from worlddb import Imported, limits
from worlddb.importers import driver, json_text
from worlddb.importers.driver import stage
from worlddb.importers.records import NO_TEXT, Settings

MESSAGES = [
    {"key": "a", "at": "2023-05-08T13:56:00", "speaker": "Zoë", "content": "The kiln is fired on Mondays."},
    {"at": "2023-05-09", "content": "Yes"},
    {"at": "2023-05-09", "content": "Yes"},
    {"content": "No", "metadata": {"Floor": 1, "site": "east"}},
    {"content": "No", "metadata": {"site": "east", "Floor": 1}},
    "A bare string",
    {"session": "s", "tools": [], "messages": [{"role": "system", "content": "Be brief."}, "Hi", "Hello"]},
]


def lines(*messages):
    return "".join(json.dumps(message, ensure_ascii=False) + "\n" for message in messages).encode()


def events_of(data):
    with stage(io.BytesIO(data)) as staged:
        return [event for batch in staged._batches() for record in batch for event in record.events]


def run_import(world, data, progress=None, **settings):
    with stage(io.BytesIO(data), Settings(**settings), progress) as staged:
        return staged.write(world._run, world._path)


@pytest.fixture
def world(tmp_path, monkeypatch):
    # Equal events and reused keys then fall in different commits.
    monkeypatch.setattr(driver, "COMMIT_ITEMS", 2)
    with worlddb.open(tmp_path / "s.wdb", embedder=None) as database:
        yield database.world("w")


def test_equal_events_are_all_kept_and_a_second_import_adds_nothing(world):
    assert run_import(world, lines(*MESSAGES)) == Imported(added=8, duplicates=0, skipped=1, reasons={NO_TEXT: 1})
    assert run_import(world, lines(*reversed(MESSAGES))) == Imported(
        added=0, duplicates=8, skipped=1, reasons={NO_TEXT: 1}
    )
    texts = [node.text for node in world.list().nodes]
    assert texts == [MESSAGES[0]["content"], "Yes", "Yes", "No", "No", "A bare string", "Hi", "Hello"]


def test_a_file_that_has_grown_adds_only_its_new_lines(world):
    run_import(world, lines(*MESSAGES))
    assert run_import(world, lines(*MESSAGES, *MESSAGES[:4])) == Imported(
        added=3, duplicates=9, skipped=1, reasons={NO_TEXT: 1}
    )


def test_made_keys_stay_the_same_between_releases(world):
    run_import(world, lines("Hello"))
    assert world.list().nodes[0].key == "import-24bd0ac211c8ef1bcf8a4281-0"


@pytest.mark.parametrize(
    ("last", "error", "message"),
    [
        (b'{"content": "cut', worlddb.InvalidInput, "not valid JSON"),
        (lines({"content": "x", "at": "2023-02-30"}), worlddb.InvalidInput, "day .*range"),
        (lines({"key": "a", "content": "other"}), worlddb.Rejected, "'a' was used for other content at line 1"),
        (lines({"key": "stored", "content": "other"}), worlddb.Rejected, "stored"),
    ],
)
def test_a_bad_last_line_is_named_and_nothing_is_written(world, last, error, message):
    world.add("Here first", key="stored")
    with pytest.raises(error, match=f"^Line 8: .*{message}"):
        run_import(world, lines(*MESSAGES) + last)
    assert world.count() == 1
    report = run_import(world, lines(*MESSAGES) + last.strip() + b"\n" + lines("After it"), skip_bad=True)
    assert (report.added, report.reasons["bad"], report.bad[0][:8]) == (9, 1, "Line 8: ")


def test_long_text_is_written_in_smaller_commits(world, monkeypatch):
    monkeypatch.setattr(driver, "COMMIT_ITEMS", 1000)
    commits = []
    long = "word " * (driver.COMMIT_CHARACTERS // 10)
    run_import(
        world, lines(*({"content": text} for text in (long, long, long, "short"))), lambda *step: commits.append(step)
    )
    assert commits[-2:] == [("storing", 2, 4), ("storing", 4, 4)]


def test_a_failure_midway_says_what_was_stored_and_a_second_import_finishes(tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "COMMIT_ITEMS", 2)
    database = worlddb.open(tmp_path / "s.wdb", embedder=None)
    with pytest.raises(worlddb.Error) as raised:
        run_import(database.world("w"), lines(*MESSAGES), lambda step, *_: step == "storing" and database.close())
    assert "The 2 items before it are stored" in str(raised.value)
    with worlddb.open(tmp_path / "s.wdb") as database:
        assert run_import(database.world("w"), lines(*MESSAGES)) == Imported(
            added=6, duplicates=2, skipped=1, reasons={NO_TEXT: 1}
        )


@pytest.mark.parametrize("around", ["{}", "[{}]", '{{"count": 1000, "results": [{}]}}'])
def test_the_file_is_not_held_in_memory(around):
    records = [json.dumps({"content": f"{number} " + "x" * 20_000}) for number in range(1000)]
    data = io.BytesIO(around.format(("\n" if around == "{}" else ",").join(records)).encode())
    tracemalloc.start()
    try:
        with stage(data) as staged:
            peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert staged._size == 1000
    assert peak < 3_000_000


def test_an_array_may_be_cut_into_chunks_anywhere(monkeypatch):
    items = [{"a": [True, None, -1.5e10], "b": 'é"\\🙂'}, 1234.5678e-3, "x" * 70, [], {}]
    for chunk in range(1, 100):
        monkeypatch.setattr(json_text, "_CHUNK", chunk)
        for text in (json.dumps(items, indent=2), json.dumps({"results": items, "count": 123456})):
            assert [value for _, value in json_text.json_values(io.StringIO(text), text, 1)] == items


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: b"Chats of May\n\n" + data,
        lambda data: json.dumps(MESSAGES).encode(),
        lambda data: b"Chats of May\n" + json.dumps(MESSAGES, indent=1).encode(),
        lambda data: "\n".join(json.dumps(each, indent=1) for each in MESSAGES).encode(),
        lambda data: b"\n" + data.replace(b"\n", b"\n \n").rstrip(),
        lambda data: data.replace(b'"content"', b'"Content"').replace(b'"at"', b'"AT"').replace(b'"mess', b'"Mess'),
        lambda data: data.replace(b'{"at"', b'{"speaker": "", "at"'),
    ],
)
def test_a_file_saved_another_way_gives_the_same_events(resave):
    assert events_of(resave(lines(*MESSAGES))) == events_of(lines(*MESSAGES))


@pytest.mark.parametrize(
    ("spelling", "time"),
    [
        ("2023/05/08 13:56", "2023-05-08T13:56"),
        ("2023-5-8 1:56:07.5 PM", "2023-05-08T13:56:07.5"),
        ("2023-05-08 13:56:00 UTC", "2023-05-08T13:56"),
        ("8 May 2023", "2023-05-08"),
        ("08-May-2023", "2023-05-08"),
        ("May 8th, 2023 at 12:05 am", "2023-05-08T00:05"),
        ("1:56 pm on 8 May, 2023", "2023-05-08T13:56"),
        ("Mon, 08 May 2023 13:56:00 -0700", "2023-05-08T13:56-07:00"),
        ("25.05.2023", "2023-05-25"),
        ("5/25/2023 13:56", "2023-05-25T13:56"),
        ("05/05/2023", "2023-05-05"),
        ("2023年5月8日", "2023-05-08"),
        (1683554160, "2023-05-08T13:56"),
        ("1683554160.5", "2023-05-08T13:56:00.5"),
        (1683554160000, "2023-05-08T13:56"),
    ],
)
def test_an_unambiguous_time_is_read(spelling, time):
    assert events_of(lines({"content": "x", "at": spelling})) == events_of(lines({"content": "x", "at": time}))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lines({"content": "x", "at": "03/04/2026"}), "'03/04/2026' is ambiguous"),
        (lines({"content": "x", "at": "8 May 23"}), "ambiguous: its year"),
        (lines({"content": "x", "at": "2023-05-08 13:56 CST"}), "not a time"),
        (lines({"content": "x", "at": 45054}), "not a likely count of seconds"),
        (lines({"content": "x", "Content": "y"}), "given twice"),
        (lines({"content": "x", "at": "202305081356"}), "is a number"),
        (lines({"title": "Kiln", "text": "It is blue."}), "Unknown field"),
        (b'content": "x"}\n' + lines(*MESSAGES), "not valid JSON"),
        (b'{"content": "x",\n' + lines(*MESSAGES), "not valid JSON.*--skip-bad"),
        (lines({"messages": ["x"], "sesion": "y"}), "Rename it to 'session'"),
        (lines({"messages": ["x", {"txt": "y"}]}), "Item 1: Unknown field 'txt'"),
        (b'{"content": "x", "metadata": {"a": NaN}}', "metadata.a is nan"),
        (json.dumps(MESSAGES).encode()[:-1], "cut short"),
        (b'[{"content": "x"} {"content": "y"}]', "stands where ','"),
        (b'[{"content": x}]', "expecting value"),
        ('{"content": "Zoë"}'.encode("latin-1"), "not UTF-8"),
        (b"[" * 50_000 + b"{", "too deep"),
        (b'{"a":' * 100_000, "too deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_gets_its_cause(data, message):
    with pytest.raises(worlddb.InvalidInput, match=f"^Line 1: .*{message}"):
        events_of(data)


def test_half_a_surrogate_pair_in_a_file_is_replaced():
    assert events_of(rb'"cut \ud83d"')[0].text == "cut \ufffd"


@pytest.mark.parametrize("opening", [b'{"content": "', b'[{"content": "', b"Plain "])
def test_a_record_past_the_limit_is_refused_without_reading_it_all(monkeypatch, opening):
    monkeypatch.setattr(limits, "RECORD_CHARACTERS", 100)
    file = io.BytesIO(opening + b"x" * 1_000_000)
    with pytest.raises(worlddb.InvalidInput, match=r"Line 1: .*limit of 100"), stage(file):
        pass
    assert file.tell() < 100_000
