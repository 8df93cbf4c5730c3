"""`recall` gives what holds now, keeps to the time that a question names, and shows repeats once."""

from datetime import UTC, datetime, timedelta

import pytest

import worlddb
from worlddb.read.evidence import later
from worlddb.read.rank import candidates

JULY = ["I live in Berlin", "I drive a 2014 Golf", "My manager is Tobias"]
OCTOBER = ["Moved to Stockholm yesterday!", "Sold the Golf", "I report to Linnea now"]
NOW = "2026-12-15T12:00"
START = datetime(2026, 3, 1, tzinfo=UTC)


def said(world, texts, at, **fields):
    return world.add([{"role": "user", "content": text} | fields for text in texts], session=at, at=at).ids


def texts_of(recall):
    return [each.text for each in recall.evidence]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with worlddb.open(tmp_path_factory.mktemp("in_time") / "s.wdb", sync=False) as db:
        said(db.world("ann"), JULY, "2026-07-04")
        said(db.world("ann"), OCTOBER, "2026-10-09")
        yield db


@pytest.fixture(params=[True, False], ids=["the default model", "no embedder"])
def world(request, store, db):
    return (store if request.param else db).world(request.node.name)


@pytest.mark.parametrize(
    ("place", "question"), list(enumerate(["Where do I live?", "What do I drive?", "Who is my manager?"]))
)
def test_an_update_comes_first_and_the_earlier_statement_points_to_it(store, place, question):
    head, found = store.head(), store.world("ann").recall(question, asked_at=NOW)
    assert texts_of(found)[:2] == [OCTOBER[place], JULY[place]]
    assert (found.evidence[1].followed_by, found.evidence[1].outdated, store.head()) == (1, False, head)
    assert f"<see later [1]>: {JULY[place]}" in found.text


@pytest.mark.parametrize(
    ("question", "options", "first"),
    [
        ("Where did I live in August?", {}, JULY[0]),
        ("Where did I live in November?", {}, OCTOBER[0]),
        ("Where did I live before October?", {}, JULY[0]),
        ("Where did I use to live?", {}, JULY[0]),
        ("Where do I live?", {"valid_at": "2026-08-15"}, JULY[0]),
    ],
)
def test_a_question_about_the_past_keeps_its_statement(store, question, options, first):
    assert texts_of(store.world("ann").recall(question, asked_at=NOW, **options))[0] == first


def test_a_later_remark_on_the_same_matter_does_not_come_first(store):
    said(world := store.world("remarks"), ["I keep two goats", "I work in a bakery"], "2026-07-04")
    said(world, ["The goats were noisy this morning", "Sold the Golf"], "2026-10-09")
    assert texts_of(world.recall("What animals do I keep?"))[0] == "I keep two goats"
    assert texts_of(world.recall("Where do I work?"))[0] == "I work in a bakery"


def test_only_the_same_speaker_of_the_same_world_updates_a_statement(store):
    said(store.world("many/a"), JULY[:1], "2026-07-04")
    said(store.world("many/b"), OCTOBER[:1], "2026-10-09")
    said(store.world("many/a"), OCTOBER[:1], "2026-10-10", speaker="Bo")
    first = store.world("many").recall("Where do I live?").evidence[0]
    assert (first.text, first.followed_by) == (JULY[0], None)


def test_a_guessed_update_does_not_take_the_only_line(store):
    assert texts_of(store.world("ann").recall("Where do I live?", max_tokens=70, count_tokens=len)) == JULY[:1]


def test_news_of_somebody_else_does_not_come_first(store):
    said(world := store.world("kin"), JULY[:2], "2026-07-04")
    said(world, ["My brother just moved to Madrid", "My wife bought a new Tesla"], "2026-10-09")
    assert [texts_of(world.recall(each))[0] for each in ("Where do I live?", "What car do I drive?")] == JULY[:2]


@pytest.mark.parametrize(
    ("question", "memory"),
    [
        ("Which pill do I take at 8am?", "I take my blood pressure pill at 8am every day."),
        ("Is the gym open until 10pm?", "The gym is open from 6am to 10pm."),
        ("What do I need to submit before December?", "I need to submit the tax return before December."),
        ("Where did I work before 2019?", "Before 2019 I worked as a teacher in Leeds."),
        ("Did I get married before 2020?", "I got married in 2015, by the sea."),
        ("How much was the last minute flight?", "I booked a last minute flight for 90 euros."),
        ("I have had a rash since Monday, what am I allergic to?", "I am allergic to peanuts."),
        ("Where were the keys at 20:00?", "The keys are on the shelf."),
        ("Where did I live between June and August?", "I live in Berlin."),
    ],
)
def test_a_time_in_a_question_need_not_be_when_its_answer_was_said(world, question, memory):
    said(world, [memory], "2026-05-04T17:00")
    said(world, ["The kettle is broken."], "2026-05-04T20:10")
    assert texts_of(world.recall(question, asked_at=NOW, strictness=0))[0] == memory


def test_search_still_matches_the_words_of_a_time(db):
    db.world("a").add(["Standup at 9:30", "Standup at 11:45", "A last minute flight"], at="2026-05-04")
    for text in ("Standup at 11:45", "last minute"):
        assert text in db.world("a").search(text)[0].text


def test_clock_times_follow_the_memories_and_run_past_midnight(db):
    times = {"14:30": "2026-05-04T14:30+02:00", "16:30": "2026-05-04T16:30+02:00", "01:15": "2026-05-05T01:15+02:00"}
    db.world("a").add([{"content": f"Door opened, entry {n}", "at": at} for n, at in enumerate(times.values())])

    def found(question, **options):
        return [f"{each.at:%H:%M}" for each in db.world("a").recall(question, **options).evidence]

    assert found("What happened between 14:00 and 15:00?") == ["14:30"]
    assert found("What happened between 14:00 and 15:00 on 4 May 2026?") == ["14:30"]
    assert found("Who opened the door since 10pm?", asked_at="2026-05-05T03:00+02:00") == ["01:15"]
    assert found("Any door in the last 9999 hours?", asked_at="0001-01-01T00:00") == []


@pytest.mark.parametrize("count", [80, 2200])
def test_before_a_date_finds_the_one_among_many_later(db, count):
    db.world("a").add([{"content": "Went for a run", "at": START + timedelta(hours=n)} for n in [-9000, *range(count)]])
    (only,) = db.world("a").recall("Did I go for a run before 2026?").evidence
    assert (only.at.year, only.repeats) == (2025, 1)


def sight(world, *runs):
    rooms = [room for room, count in runs for _ in range(count)]
    world.add(
        [{"content": f"Saw red mug in the {room}", "at": START + timedelta(minutes=n)} for n, room in enumerate(rooms)]
    )


@pytest.mark.parametrize("count", [100, 2500])
def test_each_run_of_repeats_has_one_line_and_last_and_first_order_them(world, count):
    sight(world, ("kitchen", count), ("office", 10), ("kitchen", 2), ("hall", 1), ("office", 3))
    world.add([{"content": "Saw blue plate in the garage", "at": START + timedelta(days=9)}])
    last = world.recall("Where did I last see the red mug?")
    mugs = [(each.text.split()[-1], each.repeats) for each in last.evidence if "mug" in each.text]
    assert mugs[:3] == [("office", 3), ("hall", 1), ("kitchen", 2)] and last.evidence[0].repeats == 3
    assert sorted(mugs[3:]) == [("kitchen", count), ("office", 10)]
    assert f"<{count:,} times, 2026-03-01 to 2026-03-0" in last.text
    first = world.recall("Where did I first see the red mug?").evidence[0]
    assert (first.text.split()[-1], first.at, first.repeats) == ("kitchen", START, count)


def test_one_sighting_is_enough_and_the_latest_is_where_a_thing_is(world):
    sight(world, ("kitchen", 1))
    assert world.recall("Where did I last see the red mug?").status == "SUPPORTED"
    sight(world, ("kitchen", 30), ("office", 5))
    assert world.recall("Where is the red mug?").evidence[0].text.endswith("office")


def test_the_same_reply_to_two_questions_is_no_repeat(world):
    turns = [("A", "Do you keep bees?"), ("B", "Yes, I do."), ("A", "Do you sell bees too?"), ("B", "Yes, I do.")]
    world.add(
        [{"speaker": who, "content": text, "at": START + timedelta(minutes=n)} for n, (who, text) in enumerate(turns)]
    )
    assert texts_of(world.recall("Does B keep or sell bees?", strictness=0)).count("Yes, I do.") == 2


@pytest.mark.parametrize(
    ("question", "wanted"),
    [
        ("What did I do last week?", [3, 4]),
        ("What happened yesterday?", [5]),
        ("What did I buy since October?", [2, 4]),
        ("What did I buy between July and October?", [0, 2]),
        ("What did I buy before August?", [0]),
        ("What did I do in the last 3 hours?", []),
        ("What did I buy between 1 and 20 August?", []),
    ],
)
def test_a_period_bounds_the_evidence(world, question, wanted):
    told = {
        "2026-07-02": "I bought a kettle",
        "2026-09-14": "We broke up last weekend",
        "2026-10-20": "I bought a tent",
        "2026-12-08": "Went skating with Ola",
        "2026-12-10": "I bought a lamp",
        "2026-12-14T18:00": "Fixed the fence",
    }
    for at, text in told.items():
        said(world, [text], at)
    found = world.recall(question, asked_at=NOW)
    places = [list(told.values()).index(text) for text in texts_of(found)]
    assert sorted(places[: len(wanted)]) == wanted and bool(places) == bool(wanted)
    assert 1 not in places or "between July" in question


@pytest.mark.parametrize(
    "question", ["What did I see between 14:00 and 15:00?", "What did I see from 2 to 3 pm on 1 March?"]
)
def test_a_time_of_day_bounds_the_evidence_on_the_last_day_that_has_any(world, question):
    world.add([{"content": f"Saw pallet {n}", "at": START + timedelta(minutes=25 * n)} for n in range(57)])
    assert sorted(texts_of(world.recall(question, asked_at="2026-03-09"))) == [f"Saw pallet {n}" for n in (34, 35, 36)]


def test_before_something_that_happened_means_earlier_than_it(world):
    for at, text in enumerate(["I work at the mill", "I had knee surgery", "I work at the library"], 1):
        said(world, [text], f"2026-0{at}-01")
    for word, place in (("before", "mill"), ("after", "library")):
        assert texts_of(world.recall(f"Where did I work {word} the knee surgery?"))[0].endswith(place)


def test_an_update_is_found_in_a_scope_too_large_to_weigh_whole(store, monkeypatch):
    monkeypatch.setattr(candidates, "WHOLE_SCOPE_NODES", 2)
    assert texts_of(store.world("ann").recall("What do I drive?"))[:2] == [OCTOBER[1], JULY[1]]


@pytest.mark.parametrize("is_stored_first", [False, True])
@pytest.mark.parametrize(
    ("crowd", "at"), [("all/ann", "2026-01-01"), ("all/bo", "2026-12-01"), ("all/ann/x", "2026-12-01")]
)
def test_earlier_statements_and_other_worlds_do_not_crowd_an_update_out(db, monkeypatch, crowd, at, is_stored_first):
    monkeypatch.setattr(candidates, "WHOLE_SCOPE_NODES", 2)
    monkeypatch.setattr(later, "_SEARCHED", 4)
    db.world("all/ann").add("An undated note starts when it was recorded.")
    old, new = "I drive a 2014 Golf to Ostrel", "I no longer drive the 2014 Golf, since it broke down last week"
    steps = [([old], "2026-07-04"), ([new, *(f"It rains in bay {number}" for number in range(9))], "2026-10-09")]
    for texts, when in steps[:: -1 if is_stored_first else 1]:
        said(db.world("all/ann"), texts, when)
        said(db.world(crowd), [f"Drive a 2014 Golf, {when[5:7]}{number}" for number in range(9)], at)
    said(db.world("all/ann"), ["It snows"], "2026-12-02")
    pack = db.world("all").recall("Do I drive a 2014 Golf to Ostrel?", asked_at=NOW).evidence
    assert [pack[each.followed_by - 1].text for each in pack if each.text == old] == [new]
