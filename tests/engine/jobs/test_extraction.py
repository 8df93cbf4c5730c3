"""A supplied extractor: what it sees, what becomes of its proposals, and that its work is never lost or repeated."""

import subprocess
import threading
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest

import worlddb
from stores import HashedWords, every_node, in_threads, python_command, texts
from worlddb.jobs.consolidation import briefing, extraction


class Scripted:
    """Records each call, and answers with `reply(turns, facts)`."""

    def __init__(self, reply=lambda turns, facts: []):
        self.reply, self.calls = reply, []

    def __call__(self, turns, context, facts, predicates):
        self.calls.append(briefing.Briefing(turns, context, facts, predicates))
        return self.reply(turns, facts)


def add(turn, value, subject="Nia", predicate="lives_in", **more):
    return {"action": "add", "subject": subject, "predicate": predicate, "value": value, "sources": [turn.id]} | more


def each_turn(turns, facts):
    return [add(turn, turn.text, predicate="said") for turn in turns]


def failing(error):
    def reply(turns, facts):
        raise error

    return reply


def counts(db):
    stats = db.stats()
    return stats.extractions_pending, stats.extractions_failed, stats.proposals_dropped


def periods(world):
    return [(p.value, p.valid_from.month, p.valid_to and p.valid_to.month) for p in world.history("Nia", "lives_in")]


@pytest.fixture
def opened(path):
    with ExitStack() as stack:

        def open_with(reply=lambda turns, facts: [], embedder=None):
            extractor = Scripted(reply)
            db = stack.enter_context(worlddb.open(path, embedder=embedder, extractor=extractor, sync=False))
            return db, extractor

        yield open_with


@pytest.mark.parametrize("embedder", [None, HashedWords()])
def test_a_fact_has_its_source_and_starts_at_its_date(opened, embedder):
    db, extractor = opened(lambda turns, facts: [add(turns[0], "Ostrel")], embedder)
    world = db.world("nia")
    said = world.add("I live in Ostrel.", speaker="Nia", at="2026-06-08T09:00+02:00", session="chat")
    fact, source = world.state("Nia", "lives_in").evidence
    assert (fact.fact.valid_from.isoformat(), [source.id]) == ("2026-06-08T09:00:00+02:00", said.ids)
    assert (fact.world, fact.session, db.head().tx, counts(db)) == ("nia", None, said.tx + 1, (0, 0, 0))
    world.add("Still in Ostrel.", speaker="Nia")
    assert [node.id for node in extractor.calls[1].facts] == [fact.id]


@pytest.mark.parametrize("single", [None, True, False])
@pytest.mark.parametrize(
    ("month", "expected"),
    [
        (6, [("Tarnwick", 3, 6), ("Ostrel", 6, None)]),
        (1, [("Ostrel", 1, 3), ("Tarnwick", 3, None)]),
        (3, [("Ostrel", 3, None)]),
    ],
)
def test_an_update_follows_precedes_or_corrects(opened, single, month, expected):
    db, _ = opened(
        lambda t, facts: [{"action": "update", "fact": facts[0].id, "value": "Ostrel", "sources": [t[0].id]}]
    )
    world = db.world("nia")
    if single is not None:
        world.define("lives_in", single=single)
    world.assert_fact("Nia", "lives_in", "Tarnwick", valid_from="2020-03")
    world.add("I live in Ostrel.", speaker="Nia", at=f"2020-0{month}")
    assert periods(world) == expected
    assert world.state("Nia", "lives_in").values == [expected[-1][0]]


def test_retracting_an_update_brings_the_old_value_back(opened):
    db, _ = opened(
        lambda t, facts: [{"action": "update", "fact": facts[0].id, "value": "Ostrel", "sources": [t[0].id]}]
    )
    world = db.world("nia")
    world.entity("Nia", kind="boat")
    nia = world.entity("Nia", kind="person")
    world.assert_fact(nia, "lives_in", "Tarnwick", valid_from="2020-03")
    world.add("I left Tarnwick for Ostrel.", speaker="Nia")
    assert world.state(nia, "lives_in").values == ["Ostrel"]
    world.retract(world.state(nia, "lives_in").evidence[0].id)
    assert world.state(nia, "lives_in").values == ["Tarnwick"]


def test_a_retirement_ends_the_fact_at_the_turn(opened):
    db, _ = opened(lambda turns, facts: [{"action": "retire", "fact": facts[0].id, "sources": [turns[0].id]}])
    world = db.world("nia")
    world.assert_fact("Nia", "lives_in", "Tarnwick", valid_from="2020-03")
    world.add("I left Tarnwick.", speaker="Nia", at="2020-01")
    assert (periods(world), counts(db)) == ([("Tarnwick", 3, None)], (0, 0, 1))
    world.add("I left Tarnwick.", speaker="Nia", at="2020-05")
    assert periods(world) == [("Tarnwick", 3, 5)]


def test_unusable_proposals_are_counted_and_the_rest_are_kept(opened):
    db, extractor = opened()
    world, other = db.world("nia"), db.world("other")
    (foreign_turn,), (earlier,) = other.add("Hello.").ids, world.add("Hello.").ids
    (foreign,) = other.assert_fact("Nia", "lives_in", "Elsewhere", valid_from="2020").ids
    for kind in ("cat", "cafe"):
        world.entity("Juniper", kind=kind)

    def reply(turns, facts):
        turn = turns[0]
        return [
            add(turn, "first"),
            *(add(turn, "x", sources=sources) for sources in ([], ["0" * 64], [foreign_turn], [earlier], turn.id)),
            *(add(turn, value) for value in (None, " ", ["x"], float("nan"), 2**70)),
            add(turn, "x", subject=""),
            add(turn, "x", subject="Juniper"),
            add(turn, "x", subject="Ghost", valid_from="2021", valid_to="2020"),
            add(turn, "x", valid_from="soon"),
            add(turn, "x", action="erase"),
            add(turn, "x", world="other"),
            {"action": "retire", "fact": foreign, "sources": [turn.id]},
            {"action": "update", "fact": turn.id, "value": "x", "sources": [turn.id]},
            "add",
            add(turn, "last", sources=[turn.id, "invented", earlier]),
        ]

    extractor.reply = reply
    world.add("Nia lives somewhere.")
    assert sorted(world.state("Nia", "lives_in").values) == ["first", "last"]
    assert (counts(db), world.count("fact"), world.count("entity")) == ((0, 0, 19), 2, 3)
    assert other.state("Nia", "lives_in").values == ["Elsewhere"]


def test_it_sees_only_what_holds_in_that_very_world(opened):
    db, extractor = opened()
    db.world("").define("lives_in", single=True)
    for elsewhere in ("", "other", "nia/inner"):
        db.world(elsewhere).assert_fact("Nia", "secret", "foreign")
        db.world(elsewhere).add("Foreign words.")
    db.world("other").define("foreign", single=True)
    world = db.world("nia")
    world.assert_fact("Nia", "lives_in", "Tarnwick", valid_from="2020")
    world.assert_fact("Nia", "lives_in", "Ostrel", valid_from="2021")
    world.retract(world.assert_fact("Nia", "likes", "tea").ids[0])
    world.add("Another session.", session="b")
    world.retract(world.add("Withdrawn.").ids[0])
    world.add("Before.")
    world.add("Nia has a secret, likes tea, and lives in Tarnwick.")
    _, context, facts, predicates = extractor.calls[-1]
    assert (texts(context), texts(facts)) == (["Before."], ["Nia lives in: Ostrel"])
    assert predicates == {"lives_in": True, "likes": False}


def test_what_it_sees_is_bounded(opened):
    db, extractor = opened()
    world = db.world("nia")
    world.assert_facts({"subject": "Nia", "predicate": f"owns_{i}", "value": "a kite"} for i in range(600))
    long = "A kite flew. " * 2500
    said = [*(f"Kite {i}." for i in range(45)), long]
    world.add(said, speaker="Nia")
    assert [len(call.turns) for call in extractor.calls] == [20, 20, 5, 1, 1, 1]
    assert "".join(turn.text for call in extractor.calls for turn in call.turns) == "".join(said)
    assert texts(extractor.calls[1].context) == said[16:20]
    for turns, context, facts, predicates in extractor.calls:
        assert sum(map(len, texts(turns))) <= extraction.BATCH_BYTES
        assert max(map(len, texts(context)), default=0) <= 1000
        assert (len(facts), len(predicates)) == (briefing.RELATED_FACTS, briefing.PREDICATES)


def test_ten_failures_lose_nothing_and_a_retry_completes_them(opened, caplog):
    db, _ = opened(failing(RuntimeError("out of memory")))
    for i in range(10):
        db.world("nia").add(f"Marker{i} here.")
    assert all(texts(db.world("nia").search(f"marker{i}", k=1)) == [f"Marker{i} here."] for i in range(10))
    assert counts(db) == (0, 10, 0)
    assert caplog.text.count("out of memory") == 10
    db.consolidate()
    head = db.head()
    assert (db.consolidate().extractions_failed, db.head()) == (10, head)
    db.close()

    db, _ = opened(each_turn)
    db.rebuild()
    assert counts(db) == (0, 10, 0)
    assert db.consolidate() == worlddb.Consolidation(extracted=10, summaries=2)
    assert (counts(db), db.world("nia").count("fact")) == ((0, 0, 0), 10)
    head = db.head()
    assert (db.consolidate(), db.head()) == (worlddb.Consolidation(), head)


def test_an_assistants_guess_is_not_a_users_statement(opened):
    def credulous(turns, facts):
        return [add(turn, 30, predicate="age") for turn in turns if "thirty" in turn.text]

    db, extractor = opened(credulous)
    system = {"role": "system", "content": "Be kind."}
    chat = [message for i in range(200) for message in (system, {"role": "user", "content": f"Question {i}?"})]
    guess = {"role": "assistant", "content": "I would guess that you are thirty."}
    assert db.world("nia").add([*chat[:-2], guess, *chat[-2:]]).skipped == 200
    assert {turn.role for call in extractor.calls for turn in call.turns} == {"user", "assistant"}
    extractor.calls.clear()
    db.world("nia").add(guess)
    assert extractor.calls == []
    db.close()

    db, extractor = opened(credulous)
    assert (db.world("nia").state("Nia", "age").reason, counts(db)) == ("NO_EVIDENCE", (0, 0, 1))
    db.world("nia").add({"role": "user", "content": "Yes, thirty."})
    assert extractor.calls[0].context[-1].role == "assistant"
    assert db.world("nia").state("Nia", "age").values == [30]


def test_a_process_that_dies_in_extraction_leaves_it_pending(path, opened):
    script = """
        import os, sys, worlddb
        worlddb.open(sys.argv[1], embedder=None, extractor=lambda *_: os._exit(9)).world("nia").add(["One.", "Two."])
    """
    assert subprocess.run(python_command(script, path), timeout=120).returncode == 9
    with worlddb.open(path) as db:
        assert (db.consolidate().extracted, counts(db)) == (0, (2, 0, 0))
    db, _ = opened(each_turn)
    db.world("nia").retract(every_node(db.world("nia"))[0].id)
    db.consolidate()
    assert (db.world("nia").state("Nia", "said").values, counts(db)) == (["Two."], (0, 0, 0))


def test_a_failed_embedding_stores_no_fact_of_the_batch(opened):
    db, _ = opened(lambda turns, facts: [add(turns[0], "Ostrel"), add(turns[0], "poison")], HashedWords())
    db.world("nia").add("Hello there.")
    assert (db.world("nia").count(), counts(db)) == (1, (0, 1, 0))


@pytest.mark.parametrize("reply", [None, "none", {"proposals": []}, [{}] * 501])
def test_a_reply_that_is_no_list_of_proposals_is_a_failure(opened, reply):
    db, _ = opened(lambda turns, facts: reply)
    db.world("nia").add("Hello.")
    assert counts(db) == (0, 1, 0)


def test_one_turn_that_always_fails_does_not_block_its_batch(opened):
    db, _ = opened(lambda turns, facts: 1 / 0 if "Bad." in texts(turns) else each_turn(turns, facts))
    db.world("nia").add(["One.", "Bad.", "Two."])
    assert db.consolidate() == worlddb.Consolidation(extracted=2, extractions_failed=1, summaries=3)


def test_an_outage_leaves_the_rest_of_a_long_write_pending(opened):
    db, extractor = opened(failing(worlddb.Unavailable("down")))
    db.world("nia").add([f"Turn {i}." for i in range(100)])
    assert (len(extractor.calls), counts(db)) == (3, (40, 60, 0))
    extractor.reply = each_turn
    assert (db.consolidate().extracted, db.world("nia").count("fact")) == (100, 100)


def test_a_transaction_is_extracted_after_its_commit_and_a_duplicate_never(opened):
    db, extractor = opened(each_turn)
    with pytest.raises(ZeroDivisionError), db.transaction() as tx:
        tx.world("a").add("Lost.")
        raise ZeroDivisionError
    with db.transaction() as tx:
        tx.world("a").add("One.", key="k")
        tx.world("b").add("Two.", at=datetime(2020, 1, 1, tzinfo=UTC))
        assert extractor.calls == []
    db.world("a").add("One.", key="k")
    assert [texts(call.turns) for call in extractor.calls] == [["One."], ["Two."]]
    assert db.world("b").state("Nia", "said").values == ["Two."]


def test_extraction_holds_no_lock_and_is_not_repeated_meanwhile(opened):
    entered, release = threading.Event(), threading.Event()

    def slow(turns, facts):
        if texts(turns) == ["Slow."]:
            entered.set()
            assert release.wait(60)
        return each_turn(turns, facts)

    db, extractor = opened(slow)
    writer = threading.Thread(target=db.world("nia").add, args=["Slow."])
    writer.start()
    try:
        assert entered.wait(60)
        db.world("nia").add("Quick.")
        assert (db.consolidate().extracted, counts(db)) == (0, (1, 0, 0))
    finally:
        release.set()
        writer.join()
    assert (len(extractor.calls), db.world("nia").count("fact"), counts(db)) == (2, 2, (0, 0, 0))


def test_threads_extract_each_event_once(opened):
    db, extractor = opened(each_turn)

    def work(worker):
        for i in range(5):
            db.world("nia").add(f"Turn {worker} {i}.")
            db.consolidate()

    in_threads(6, work)
    seen = [turn.id for call in extractor.calls for turn in call.turns]
    assert (len(seen), len(set(seen)), db.world("nia").count("fact"), counts(db)) == (30, 30, 30, (0, 0, 0))


def test_with_no_extractor_nothing_is_owed(db):
    db.world("nia").add("I live in Ostrel.")
    assert (db.consolidate(), counts(db)) == (worlddb.Consolidation(summaries=1), (0, 0, 0))


@pytest.mark.parametrize("extractor", ["a-model-name", worlddb.LLMExtractor])
def test_a_wrong_extractor_is_refused_before_the_store_is_made(path, extractor):
    with pytest.raises(worlddb.InvalidInput, match="LLMExtractor"):
        worlddb.open(path, extractor=extractor)
    assert not path.exists()
