"""`facts`, `profile` and `changes_since`, and the questions to `recall` that they answer."""

from datetime import UTC, datetime

import pytest

import worlddb
from worlddb.read.overview import weighing
from worlddb.text.broad_questions import read_broad
from worlddb_ledger import Moment

NOW = "2026-12-15T12:00"
JULY = ["I live in Berlin", "I drive a 2014 Golf", "My manager is Tobias", "I'm allergic to hazelnuts"]
OCTOBER = ["Moved to Stockholm yesterday!", "Sold the Golf", "I report to Linnea now"]
CHATTER = ["Hi there!", "Thanks, that helps a lot.", "Can you explain how a heat pump works?"]
GUESS = "I think that you live in Paris and work as a chef."


def chat(world, texts, at):
    turns = [{"role": "user", "content": text} for text in texts]
    return world.add([*turns, {"role": "assistant", "content": GUESS}], session=at, at=at)


def texts_of(recall):
    return [each.text for each in recall.evidence]


def triples(page):
    return [(node.fact.subject, node.fact.predicate, node.fact.value) for node in page.nodes]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with worlddb.open(tmp_path_factory.mktemp("overviews") / "s.wdb", sync=False) as db:
        yield db


@pytest.fixture(params=[True, False], ids=["the default model", "no embedder"])
def world(request, store, db):
    return (store if request.param else db).world(request.node.name)


@pytest.fixture(scope="module")
def ann(store):
    chat(store.world("ann"), CHATTER + JULY, "2026-07-04")
    chat(store.world("ann"), OCTOBER + CHATTER, "2026-10-09")
    chat(store.world("ben"), ["I live in Quito", "I have just quit my job"], "2026-11-01")
    return store.world("ann")


@pytest.fixture
def nia(db):
    world = db.world("nia")
    world.define("lives_in", single=True)
    world.assert_fact("Nia", "lives_in", "Tarnwick", valid_from="2023")
    said = world.add("I moved to Ostrel.", speaker="Nia", at="2024-06-01")
    world.assert_fact("Nia", "lives_in", "Ostrel", sources=said.ids)
    world.assert_facts(
        {"subject": "Nia", "predicate": "plays", "value": v, "valid_from": "2020"} for v in ("oboe", "go")
    )
    world.assert_fact("Teo", "works_at", "Kestrel", valid_from="2021", valid_to="2099", metadata={"by": "hr"})
    db.world("other").assert_fact("Nia", "lives_in", "Elsewhere")
    return world


def test_facts_are_what_holds_at_the_two_times(db, nia):
    now = [("Nia", "lives_in", "Ostrel"), ("Nia", "plays", "oboe"), ("Nia", "plays", "go")]
    assert triples(nia.facts("nia")) == triples(nia.facts(nia.entity("Nia"))) == now
    assert triples(nia.facts()) == [*now, ("Teo", "works_at", "Kestrel")]
    assert triples(nia.facts("Nia", valid_at="2023-06"))[0] == ("Nia", "lives_in", "Tarnwick")
    assert triples(nia.facts(known_at=2)) == [("Nia", "lives_in", "Tarnwick")]
    assert triples(nia.facts(where={"by": "hr"})) == [("Teo", "works_at", "Kestrel")]
    assert nia.facts("Nobody") == db.world("empty").facts() == worlddb.Page([], None)
    with pytest.raises(worlddb.InvalidInput, match="fits 2 entities"):
        db.world("").facts("Nia")


def test_facts_agree_with_state(nia):
    nia.assert_fact("Nia", "plays", "oboe", valid_from="2022")
    nia.retire(nia.state("Nia", "plays").evidence[0].id, at="2025")
    nia.retract(nia.list(type="event").nodes[0].id)
    assert nia.state("Nia", "lives_in").reason == "INCOMPLETE_PROVENANCE"
    assert [value for *_, value in triples(nia.facts("Nia"))] == nia.state("Nia", "plays").values == ["oboe"]


def test_pages_of_facts_skip_and_repeat_nothing(db):
    world = db.world("w")
    world.define("count", single=True)
    rows = [
        {"subject": f"s{n % 7}", "predicate": predicate, "value": n // step, "valid_from": str(1900 + n)}
        for n in range(70)
        for predicate, step in (("count", 1), ("saw", 30))
    ]
    world.assert_facts(rows)
    paged, page = [], world.facts(limit=4)
    while page.cursor:
        paged += triples(page)
        page = world.facts(limit=4, cursor=page.cursor)
    assert paged + triples(page) == triples(world.facts())
    assert len(set(paged + triples(page))) == len(world.facts().nodes) == 7 + 7 * 3
    with pytest.raises(worlddb.InvalidInput, match="cursor"):
        db.world("other").facts(cursor=page.nodes[0].id)


def test_a_profile_has_the_facts_that_hold_with_their_sources(db, nia):
    profile = nia.profile("Nia")
    assert {each.fact.value for each in profile.evidence if each.fact} == {"Ostrel", "oboe", "go"}
    assert "I moved to Ostrel." in texts_of(profile) and "Kestrel" in nia.profile().text
    assert "Tarnwick" in nia.profile("Nia", valid_at="2023-06").text
    nia.assert_fact("Nia", "lives_in", "Velmar", valid_from="2024-06-01")
    assert nia.profile("Nia").text.count("contradicts") >= 2
    assert db.world("").profile("Nia").reason == "AMBIGUOUS_ENTITY"
    assert nia.profile("Nobody").reason == db.world("empty").profile().reason == "NO_EVIDENCE"
    assert nia.profile(max_tokens=5).reason == "OVER_BUDGET"


def test_one_long_list_does_not_crowd_out_other_facts_or_what_was_said(world):
    world.assert_fact("user", "blood_type", "AB")
    world.assert_facts({"subject": "user", "predicate": "read", "value": f"book {n}"} for n in range(300))
    chat(world, ["I live in Berlin"], "2026-07-04")
    profile = world.profile(max_tokens=900, count_tokens=len)
    assert "AB" in profile.text and "Berlin" in profile.text and len(profile.text) <= 900 and profile.omitted


def test_a_profile_of_chat_is_what_the_user_said_of_themselves(ann):
    profile = ann.profile()
    assert set(texts_of(profile)) == {*JULY, *OCTOBER}
    cited = {each.text: each for each in profile.evidence}
    assert [cited[old].followed_by for old in JULY[:2]] == [cited[new].citation for new in OCTOBER[:2]]
    assert set(texts_of(ann.profile(valid_at="2026-08"))) == set(JULY)


@pytest.mark.parametrize("max_tokens", range(20, 160, 10))
def test_no_budget_shows_an_outdated_statement_alone(ann, max_tokens):
    profile = ann.profile(max_tokens=max_tokens)
    assert profile.tokens <= max_tokens
    assert all(new in profile.text for old, new in zip(JULY, OCTOBER, strict=False) if old in profile.text)


def test_a_short_profile_covers_different_matters(store):
    world = store.world("matters")
    dogs = [f"My dog {name} is a {breed}." for name in ("Bo", "Kip", "Lu") for breed in ("collie", "pug", "beagle")]
    chat(world, ["I teach chemistry at a college.", *dogs, "I have two teenage sons."], "2026-07-04")
    profile = world.profile(max_tokens=100).text
    assert "chemistry" in profile and "sons" in profile and "dog" in profile


def test_a_named_profile_is_theirs_and_not_that_of_who_addresses_them(world):
    turns = [("Nia Okafor", "I work as a vet in Leeds."), ("Teo", "Nia, I have a new job at the bank.")]
    world.add([{"speaker": who, "content": text} for who, text in turns], session="s", at="2026-03-01")
    world.add("Nia is allergic to shellfish.")
    expected = {"I work as a vet in Leeds.", "Nia is allergic to shellfish."}
    assert set(texts_of(world.profile("Nia"))) == set(texts_of(world.recall("Tell me about Nia"))) == expected


def test_a_short_reply_comes_with_its_question(store):
    world = store.world("reply")
    world.add([{"role": "assistant", "content": "Any allergies?"}, {"role": "user", "content": "Allergic to latex."}])
    assert texts_of(world.profile()) == ["Allergic to latex.", "Any allergies?"]


def test_statements_that_no_probe_knows_still_make_a_profile(world):
    said = ["Ich wohne in Leipzig.", "Meine Tochter heißt Juli.", "Collecting bottle caps since 1999."]
    chat(world, [*said, "Wie spät ist es?", "lol"], "2026-07-04")
    assert set(texts_of(world.profile())) == set(said)


def test_what_is_taken_back_leaves_the_profile(world):
    kept, erased, retired, retracted = chat(world, JULY, "2026-07-04").ids[:4]
    world.erase(erased), world.retire(retired), world.retract(retracted)
    assert [each.id for each in world.profile().evidence] == [kept]


def test_a_large_world_is_not_read_through(world, monkeypatch):
    for name, count in (("_WEIGHED_WHOLE", 30), ("_NEWEST", 5), ("_FOR_EACH_MATTER", 1), ("_FOR_NEWS", 3)):
        monkeypatch.setattr(weighing, name, count)
    chat(world, JULY, "2026-07-04")
    chat(world, [f"Translate paragraph {n}, please." for n in range(60)], "2026-08-04")
    assert "hazelnuts" in world.profile(max_tokens=200).text


def test_changes_of_facts_show_both_ends(nia):
    nia.retire(nia.facts("Nia").nodes[-1].id, at="2025-02")
    nia.assert_fact("Nia", "plays", "oboe", valid_from="2025")
    nia.assert_fact("Teo", "chairs", "the club", valid_from="2019", valid_to="2025-03")

    def changed(*arguments, **options):
        return {
            (each.fact.value, each.outdated) for each in nia.changes_since(*arguments, **options).evidence if each.fact
        }

    assert changed("2024", "Nia") == {("Ostrel", False), ("Tarnwick", True), ("go", True)}
    assert changed("2025") == {("go", True), ("the club", True)}
    assert changed("2024", until="2025") == {("Ostrel", False), ("Tarnwick", True)}
    assert nia.changes_since("2026").reason == "NO_EVIDENCE"


def test_changes_have_what_was_retired_or_replaced(db):
    world = db.world("w")
    world.retire(world.add("The gate code is 4471.", at="2020").ids[0], at="2025")
    world.add("The shed is green.", at="2020")
    world.put("plan", "Walk."), world.put("plan", "Ride.")
    found = {each.text: each.outdated for each in world.changes_since("2024").evidence}
    assert found == {"The gate code is 4471.": True, "Walk.": True, "Ride.": False}


def test_changes_in_chat_are_the_news_with_what_it_updates(ann):
    changes = ann.changes_since("2026-08")
    assert {*OCTOBER, *JULY[:2]} <= set(texts_of(changes)) <= {*OCTOBER, *JULY[:3]}
    assert ann.changes_since("2026-11").reason == "NO_EVIDENCE"


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [((None,), {}, "Give a time"), (("soon",), {}, "not a time"), (("2026",), {"until": "2025"}, "Swap")],
)
def test_a_bad_period_is_named(db, arguments, options, words):
    with pytest.raises(worlddb.InvalidInput, match=words):
        db.world("w").changes_since(*arguments, **options)


def test_recall_gives_the_profile_and_the_changes_of_a_chat(world):
    chat(world, JULY, "2026-07-04"), chat(world, OCTOBER, "2026-10-09")
    profile = world.recall("What do you know about me?", proofs=True)
    assert set(JULY) <= set(texts_of(profile)) and GUESS not in profile.text and profile.trace["overview"] == "profile"
    assert len(profile.proofs) == len(profile.evidence)
    for question in ("What changed since August?", "What's new?"):
        changes = world.recall(question, asked_at=NOW)
        assert set(OCTOBER) <= set(texts_of(changes)) and JULY[3] not in changes.text
    assert world.recall("What has changed since November?", asked_at=NOW).reason == "NO_EVIDENCE"
    assert not set(texts_of(world.recall("Who am I?", since="2026-08"))) & set(JULY)


def test_a_topic_is_searched_for_as_ever(ann):
    assert "overview" not in ann.recall("Tell me about hazelnuts").trace
    assert "Tobias" in ann.recall("Tell me about Tobias").text
    assert ann.recall("Tell me about Zoltan").reason == "NO_EVIDENCE"


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        *[
            (question, ("profile", None))
            for question in (
                "What do you know about me?",
                "what do you remember about me so far",
                "Tell me everything you know about me.",
                "Tell me about myself",
                "Who am I?",
                "Do you know who I am?",
                "Do you remember me?",
                "What have I told you about myself?",
                "What information do you have on me?",
                "Describe me",
                "What's in my profile?",
                "What are the most important things you know about me?",
                "Show me my profile",
                "What kind of person am I?",
                "Summarize what you know about the user",
                "What do you remember?",
                "What do you know about me from our past conversations?",
            )
        ],
        *[
            (question, ("profile", "nia"))
            for question in (
                "Tell me about Nia",
                "Who is Nia?",
                "Tell me a bit about Nia",
                "What's Nia like?",
                "What can you tell me about Nia, please?",
                "Give me an overview of Nia",
                "What is Nia’s background?",
            )
        ],
        *[
            (question, ("changes", None))
            for question in (
                "What changed since August?",
                "What's changed in my life since last summer?",
                "Has anything changed in the last three months?",
                "What is new since 2026-08-01?",
                "Any updates?",
                "What is different now compared to August?",
                "Catch me up",
                "What's different since we last spoke?",
                "What changed between July and October?",
            )
        ],
        ("What's new with Nia?", ("changes", "nia")),
        ("How has Nia changed since March?", ("changes", "nia")),
        ("What changed in Nia's life last year?", ("changes", "nia")),
        *[
            (question, None)
            for question in (
                "Where do I live?",
                "What does Nia know?",
                "What does Teo think about Nia?",
                "What do I like about Nia?",
                "What do I like?",
                "What did I tell you about Nia?",
                "When did I change my password?",
                "Who changed the tyres?",
                "Which new restaurant did I try?",
                "What changed after the accident?",
            )
        ],
    ],
)
def test_broad_questions_are_told_from_the_rest(question, expected):
    found = read_broad(question, Moment.of(datetime(2026, 12, 15, tzinfo=UTC)))
    assert (found and found[:2]) == expected
