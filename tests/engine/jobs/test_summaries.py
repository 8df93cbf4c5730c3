"""Consolidation's summaries: what they cover, when they stop counting, and what no read may see of them."""

import random
from datetime import UTC, datetime, timedelta

import pytest

import worlddb
from stores import HashedWords
from worlddb.index.cache import Caches
from worlddb.jobs.consolidation import summaries, writing
from worlddb.models.summarizers import ExtractiveSummarizer
from worlddb.read.facts import authority
from worlddb.read.select.selection import Reading
from worlddb.requests import Filter
from worlddb.text.extractive import MOST_CHARACTERS, Said, summarize
from worlddb_ledger.log.moments import Moment
from worlddb_ledger.state.timelines import Timeline


def chat(world, session, month, count=3):
    turns = [
        {
            "content": f"I fired pot {n} of {session} in the Ostrel kiln.",
            "at": f"2026-{month:02}-{n + 1:02}T09:00+02:00",
        }
        for n in range(count)
    ]
    return world.add(turns, speaker="Nia", session=session).ids


def standing(world, **filters):
    return world.list(type="summary", limit=1000, **filters).nodes


def sources(world, summary):
    return [edge.target for edge in world.edges(summary.id, "derived_from")]


@pytest.fixture
def nia(db):
    return db.world("nia")


def test_sessions_are_summarised_and_then_their_summaries(db, nia):
    march, may = chat(nia, "march", 3), chat(nia, "may", 5)
    db.world("ben").add("Ben's secret is zinc.")
    assert db.consolidate() == worlddb.Consolidation(summaries=4)
    first, second, top = standing(nia)
    assert [(each.session, each.metadata["level"]) for each in (first, second, top)] == [
        ("march", 1),
        ("may", 1),
        (None, 2),
    ]
    assert [sources(nia, each) for each in (first, second, top)] == [march, may, [first.id, second.id]]
    assert first.text.splitlines()[0] == "Nia: I fired pot 0 of march in the Ostrel kiln."
    assert [each.at.isoformat() for each in (first, top)] == ["2026-03-03T09:00:00+02:00", "2026-05-03T09:00:00+02:00"]
    assert [each.world for each in standing(db.world("")) if "zinc" in each.text] == ["ben"]
    assert db.verify().ok


def test_a_named_value_is_not_summarised_and_a_summary_is_not_amended(db, nia):
    said = nia.add("I bought a kiln.").ids
    nia.put("door code", "The code is 4711.")
    db.consolidate()
    (summary,) = standing(nia)
    assert sources(nia, summary) == said
    with pytest.raises(worlddb.InvalidInput, match="Amend its sources"):
        nia.amend(summary.id, "Nia sold a kiln.")


def test_with_nothing_new_a_run_writes_nothing(db, nia, path):
    chat(nia, "march", 3), chat(nia, "may", 5)
    db.consolidate()

    def state():
        return db.head(), {file.name: file.stat().st_size for file in (path / "ledger").glob("*.log")}

    before = state()
    assert (db.consolidate(), state(), db.stats().consolidated_tx) == (worlddb.Consolidation(), before, before[0].tx)


def test_a_dry_run_counts_and_writes_nothing(db, nia):
    a, b, c = chat(nia, "march", 3)
    nia.link_many([(a, "causes", b), (b, "causes", c)])
    head = db.head()
    assert (db.consolidate(dry_run=True), db.head()) == (worlddb.Consolidation(summaries=1, edges_inferred=1), head)
    assert db.consolidate() == worlddb.Consolidation(summaries=1, edges_inferred=1)


def test_searches_and_packs_are_as_they_were_unless_summaries_are_asked_for(db, nia):
    chat(nia, "march", 3), chat(nia, "may", 5)
    before = nia.search("kiln pot 1"), nia.recall("Which kiln fired pot 1?").text
    db.consolidate()
    assert (nia.search("kiln pot 1"), nia.recall("Which kiln fired pot 1?").text) == before
    assert [hit.type for hit in nia.search("kiln", type="summary")] == ["summary"] * 3
    assert (nia.count(), nia.count("summary"), len(nia.list().nodes)) == (6, 3, 6)


@pytest.mark.parametrize("change", ["amend", "retire", "retract", "erase"])
def test_a_change_of_a_source_hides_every_summary_above_it_at_once(db, nia, change):
    march, _ = chat(nia, "march", 3), chat(nia, "may", 5)
    db.consolidate()
    earlier, tx = standing(nia), db.head().tx
    getattr(nia, change)(*[march[0], "I glazed a jug."][: 1 + (change == "amend")])
    assert [each.session for each in standing(nia)] == ["may"]
    assert [hit.session for hit in nia.search("kiln", type="summary")] == ["may"]
    assert standing(nia, known_at=tx) == (earlier[1:2] if change == "erase" else earlier)
    assert db.consolidate().summaries == 2
    assert [each.session for each in standing(nia)] == ["may", "march", None]
    assert not any("pot 0 of march" in each.text for each in standing(nia))
    assert ("jug" in standing(nia)[1].text) == (change == "amend")


def test_erasure_reaches_summaries_that_were_replaced(db, nia):
    first, *_ = chat(nia, "march", 3)
    db.consolidate()
    nia.add("And a jug.", session="march")
    assert db.consolidate() == worlddb.Consolidation(summaries=1, summaries_withdrawn=1)
    nia.erase(first)
    assert standing(nia, include_superseded=True) == []


def test_an_as_of_read_sees_nothing_later(db, nia):
    chat(nia, "march", 3), chat(nia, "may", 5)
    tx = db.head().tx
    db.consolidate()
    assert [[each.session for each in standing(nia, valid_at=at)] for at in ("2026-03-02", "2026-04")] == [
        [],
        ["march"],
    ]
    assert standing(nia, known_at=tx) == []
    early = nia.query().prefer_summaries().as_of(valid_at="2026-05-01T12:00Z").run().nodes
    assert [(node.type, node.session) for node in early] == [("summary", "march"), ("event", "may")]


def test_a_summary_of_facts_goes_stale_with_their_timelines_and_with_time(path):
    now = [datetime(2026, 6, 1, tzinfo=UTC)]
    with worlddb.open(path, embedder=None, clock=lambda: now[0]) as db:
        nia = db.world("nia")
        nia.define("lives_in", single=True)
        nia.assert_fact("Nia", "lives_in", "Tarnwick", valid_from="2025")
        nia.assert_fact("Nia", "rents", "a kiln", valid_from="2025", valid_to="2027")
        db.consolidate()
        assert [each.text for each in standing(nia)] == ["Nia lives in: Tarnwick\nNia rents: a kiln"]
        nia.assert_fact("Nia", "lives_in", "Ostrel", valid_from="2026-05")
        assert (len(standing(nia, valid_at="2026-02")), standing(nia)) == (1, [])
        db.consolidate()
        assert [each.text for each in standing(nia)] == ["Nia rents: a kiln\nNia lives in: Ostrel"]
        now[0] += timedelta(365)
        assert standing(nia) == []


def test_a_summary_first_query_starts_at_the_top_and_descends(db, nia):
    march, _ = chat(nia, "march", 3), chat(nia, "may", 5)
    db.consolidate()
    (late,) = nia.add("Not summarised yet.").ids
    first, second, top = standing(nia)
    overview = nia.query().prefer_summaries()
    assert [node.id for node in overview.run().nodes] == [top.id, late]
    assert [node.id for node in overview.traverse("derived_from", keep_start=False).run().nodes] == [
        first.id,
        second.id,
    ]
    assert [node.id for node in nia.query(first.id).run().nodes] == [first.id, *march]
    assert len(nia.query().run().nodes) == 7


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("reread_max", [1, 8])
def test_after_any_changes_each_source_is_under_exactly_one_summary(db, nia, monkeypatch, seed, reread_max):
    monkeypatch.setattr(summaries, "SOURCES_MAX", 3)
    monkeypatch.setattr(summaries, "_REREAD_MAX", reread_max)
    draw, live = random.Random(seed), []
    for step in range(60):
        if (roll := draw.random()) < 0.6 or not live:
            live += nia.add([f"note {step}.{n}" for n in range(draw.randint(1, 4))], session=draw.choice("abc")).ids
        elif roll < 0.8:
            getattr(nia, draw.choice(["retire", "retract", "erase"]))(live.pop(draw.randrange(len(live))))
        else:
            db.consolidate()
            made = standing(nia)
            covered = [source for summary in made for source in sources(nia, summary)]
            assert sorted(covered) == sorted([*live, *(summary.id for summary in made if summary.id in covered)])
            levels = [summary.metadata["level"] for summary in made if summary.id not in covered]
            assert len(levels) == (len(set(levels)) if reread_max == 1 else bool(live))
            assert db.consolidate() == worlddb.Consolidation()


@pytest.mark.long
@pytest.mark.parametrize("seed", range(4))
def test_what_is_remembered_is_what_a_fresh_read_finds(db, nia, seed, monkeypatch):
    draw, store, ids = random.Random(seed), db._executor._store, []
    nia.define("in", single=True)

    def fact(world):
        subject, start = draw.choice(["Jon Smith", "John Smith", "Ada", "Bo"]), str(draw.randint(2001, 2020))
        times = {"valid_from": start, "valid_to": draw.choice([None, None, "2023"])}
        return world.assert_fact(subject, draw.choice(["in", "has"]), draw.choice("abc"), **times).ids

    def seen(crowded, times):
        monkeypatch.setattr(authority, "_CROWDED", crowded)
        return [
            (standing(nia, valid_at=at), nia.list(valid_at=at), nia.state("Ada", "has", valid_at=at)) for at in times
        ]

    changes = [
        *[lambda: ids.extend(fact(nia.world(draw.choice(["", "inner"]))))] * 5,
        lambda: fact(db.world("ben")),
        lambda: ids.extend(nia.add("A note.", session=draw.choice("ab")).ids),
        lambda: ids and getattr(nia, draw.choice(["retire", "retract", "erase"]))(ids.pop(draw.randrange(len(ids)))),
        lambda: nia.define(draw.choice(["in", "has"]), single=draw.random() < 0.5),
        lambda: len(ids) > 1 and nia.link(ids[-1], "contradicts", ids[-2]),
        lambda: [nia.accept_merge(each.id) for each in nia.merges()],
        *[db.consolidate] * 4,
    ]
    for _ in range(120):
        draw.choice(changes)()
        times = [str(draw.randint(2001, 2024)), None]
        remembered, cache = seen(1, times), store._caches
        store._caches = Caches(0)
        assert seen(10**6, times) == remembered
        store._caches = cache


def test_sources_are_not_read_again_after_a_write_that_cannot_end_them(db, nia, monkeypatch):
    nia.assert_fact("Nia", "rents", "a kiln")
    db.consolidate()
    before, read, holding = standing(nia), [], Timeline.holding_within
    monkeypatch.setattr(Timeline, "holding_within", lambda *arguments: read.append(1) or holding(*arguments))
    nia.assert_fact("Ben", "rents", "a boat", sources=nia.add("Ben has a boat.", session="june").ids)
    assert (standing(nia), read) == (before, [])
    nia.assert_fact("Nia", "rents", "a shed")
    assert (standing(nia), read) == (before, [1])


@pytest.mark.parametrize("change", ["erase", "retract"])
def test_a_summary_whose_source_went_while_the_model_worked_is_dropped(db, nia, change):
    (secret, _), calls = nia.add(["The code is zinc.", "A kiln."]).ids, []

    def slow(nodes):
        calls.append(calls or getattr(nia, change)(secret))
        return " ".join(node.text for node in nodes)

    assert db.consolidate(summarizer=slow).proposals_dropped == 1
    assert [each.text for each in standing(nia, include_superseded=True)] == ["A kiln."]


def test_another_summariser_writes_them_again_once_and_the_old_ones_stay_known(db, nia):
    def count(nodes):
        return f"{len(nodes)} things"

    chat(nia, "march", 3), chat(nia, "may", 5)
    db.consolidate()
    earlier, tx = standing(nia), db.head().tx
    assert db.consolidate(summarizer=count) == worlddb.Consolidation(summaries=3, summaries_withdrawn=3)
    assert [each.text for each in standing(nia)] == ["3 things", "3 things", "2 things"]
    assert standing(nia, known_at=tx) == earlier
    assert (db.consolidate(summarizer=count), db.consolidate()) == (worlddb.Consolidation(),) * 2


@pytest.mark.parametrize("reply", [ValueError("no model"), "", 7])
def test_a_summariser_that_fails_is_counted_shown_and_tried_again(db, nia, reply):
    def broken(nodes):
        if isinstance(reply, Exception):
            raise reply
        return reply

    chat(nia, "march", 3)
    assert db.consolidate(summarizer=broken) == worlddb.Consolidation(summaries_failed=1)
    assert "Summarizing failed" in db.stats().consolidation_error
    assert (db.consolidate().summaries, db.stats().consolidation_error) == (1, None)


def test_summaries_are_embedded_exported_and_no_bar_to_retention(path, tmp_path):
    with (
        worlddb.open(path, embedder=HashedWords()) as db,
        worlddb.open(tmp_path / "copy", embedder=HashedWords()) as copy,
    ):
        nia = db.world("nia")
        chat(nia, "march", 3), chat(nia, "may", 5)
        db.consolidate()
        assert len(nia.search("kiln", type="summary", lanes=["vectors"])) == 3
        nia.export(tmp_path / "nia.jsonl")
        copy.world("nia").import_file(tmp_path / "nia.jsonl")
        assert (standing(copy.world("nia")), copy.consolidate()) == (standing(nia), worlddb.Consolidation())
        nia.retain(timedelta(1), events=True)
        assert (db.consolidate().expired, nia.count(), nia.count("summary")) == (9, 0, 0)


def test_an_extractive_summary_keeps_what_is_told_and_is_bounded():
    turns = [
        Said("Hello there! How are you?", "Nia"),
        *[Said("That is a good question. There are many ways to think about it. " * 30, "assistant", True)] * 9,
        Said("Fine. I paid 340 crowns for the Ostrel kiln.", "Nia"),
    ]
    assert "Nia: I paid 340 crowns for the Ostrel kiln." in summarize(turns).splitlines()
    assert summarize(turns).count("good question") <= 1
    assert len(summarize([Said(f"word{n} " * 3000) for n in range(64)])) <= MOST_CHARACTERS
    assert summarize([Said("备用电池放在三号仓库。")]) == "备用电池放在三号仓库。"


def test_small_additions_stand_beside_a_wide_summary_until_there_are_enough(db, nia):
    for number in range(17):
        chat(nia, f"early {number}", 3)
    db.consolidate()
    tops = []
    for number in range(3):
        chat(nia, f"late {number}", 5)
        written = db.consolidate().summaries
        tops.append((written, [len(sources(nia, top)) for top in nia.query().prefer_summaries().run().nodes]))
    assert tops == [(1, [3, 17]), (1, [3, 3, 17]), (2, [20])]


def test_a_run_that_is_cut_short_does_not_forget_those_that_stood_beside(db, nia, monkeypatch):
    for name, value in (("SOURCES_MAX", 8), ("_REREAD_MAX", 2)):
        monkeypatch.setattr(summaries, name, value)
    monkeypatch.setattr(writing, "_JOBS_PER_COMMIT", 1)
    first, *_ = [chat(nia, f"early {number}", 3) for number in range(13)]
    db.consolidate()
    chat(nia, "late 1", 5), chat(nia, "late 2", 5)
    assert db.consolidate().summaries == 2
    nia.retract(first[0])
    calls, summarize = iter(range(2)), ExtractiveSummarizer.__call__

    def twice(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return summarize(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ExtractiveSummarizer, "__call__", twice)
        db.consolidate()
    db.consolidate()
    assert len(nia.query().prefer_summaries().run().nodes) == 1


def test_a_read_on_an_older_view_does_not_take_a_later_reads_verdict(db, nia, monkeypatch):
    monkeypatch.setattr(authority, "_CROWDED", 1)
    nia.assert_fact("Nia", "has", "a kiln", valid_from="2020")
    older = Reading(db._executor._store.snapshot(), Filter(("nia",), valid_at=Moment.of(datetime(2025, 1, 1))))
    nia.assert_fact("Nia", "has", "a kiln", valid_from="2021", valid_to="2022")
    nia.assert_fact("Nia", "has", "a shed", valid_from="2021")
    assert nia.state("Nia", "has", valid_at="2025").values == ["a shed"]
    assert authority.Authority(older).holds(older.scope.members.max())


def test_a_summary_does_not_bring_back_what_a_filter_left_out(db, nia):
    nia.add([{"content": "Tea is good.", "metadata": {"open": 1}}, "A private thing."], session="mixed")
    nia.add("Milk is good.", metadata={"open": 1}, session="open")
    db.consolidate()
    found = nia.query().filter(where={"open": 1}).prefer_summaries().run().nodes
    assert [(each.type, each.text) for each in found] == [("event", "Tea is good."), ("summary", "Milk is good.")]
