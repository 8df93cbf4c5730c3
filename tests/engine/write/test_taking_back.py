"""`amend`, `retire` and `retract`, on both time axes."""

import pytest

from stores import every_node, texts
from worlddb import InvalidInput, NotFound, Rejected


@pytest.fixture
def world(db):
    db.world("a").define("at", single=True)
    return db.world("a")


def shown(world, word, **filters):
    """What `list` shows with the word, which `search` must agree with."""
    listed = [text for text in texts(every_node(world, **filters)) if word in text]
    assert sorted(texts(world.search(word, **filters))) == sorted(listed)
    return listed


def fact(world, value, start, end=None, **more):
    return world.assert_fact("Nia", "at", value, valid_from=start, valid_to=end, **more).ids[0]


def years(world, **when):
    periods = world.history("Nia", "at", **when)
    return [(each.value, each.valid_from.year, each.valid_to and each.valid_to.year) for each in periods]


@pytest.mark.parametrize("at", [None, "2020", "2999"])
def test_an_amended_event_is_replaced_at_every_valid_time(world, at):
    old = world.add("gate 4", at=at, speaker="Nia", session="s", metadata={"n": 1}, key="k")
    new = world.get(world.amend(old.ids[0], "gate 5").ids[0])
    assert (new.speaker, new.session, new.metadata, new.at) == ("Nia", "s", {"n": 1}, world.get(old.ids[0]).at)
    assert shown(world, "gate") == shown(world, "gate", valid_at="3000") == ["gate 5"]
    assert "gate 4" not in shown(world, "gate", valid_at="2021")
    assert shown(world, "gate", known_at=old.tx) == ["gate 4"]
    assert shown(world, "gate", include_superseded=True) == ["gate 4", "gate 5"]
    with pytest.raises(Rejected, match="already superseded"):
        world.amend(old.ids[0], "gate 6")
    world.retract(new.id)
    assert shown(world, "gate") == ["gate 4"]


def test_retracting_the_middle_of_a_chain_leaves_one_version(world):
    ids = world.add("gate 1").ids
    for text in ("gate 2", "gate 3"):
        ids += world.amend(ids[-1], text).ids
    world.retract(ids[1])
    assert shown(world, "gate") == ["gate 3"]
    world.retract(ids[2])
    assert shown(world, "gate") == ["gate 1"]


def test_a_retired_event_still_held_before(world):
    said = world.add("gate 4", at="2020")
    world.retire(said.ids[0], at="2022")
    world.retire(said.ids[0], at="2024")
    assert shown(world, "gate") == shown(world, "gate", valid_at="2022") == []
    assert shown(world, "gate", valid_at="2021") == shown(world, "gate", known_at=said.tx) == ["gate 4"]
    assert (world.count(), world.get(said.ids[0]).text) == (0, "gate 4")


def test_a_retracted_event_never_held(world):
    said = world.add("gate 4", at="2020")
    world.retract(said.ids[0])
    assert shown(world, "gate") == shown(world, "gate", valid_at="2021") == []
    assert shown(world, "gate", known_at=said.tx) == ["gate 4"]


def test_a_retired_fact_ends_and_brings_nothing_back(db, world):
    fact(world, "dock A", "2010")
    moved, before = fact(world, "dock B", "2015"), db.head().tx
    retired = world.retire(moved)
    assert world.history("Nia", "at")[1].valid_to == retired.recorded_at
    assert (world.state("Nia", "at").reason, shown(world, "dock")) == ("NO_EVIDENCE", [])
    for when in ({"valid_at": "2016"}, {"known_at": before}):
        assert world.state("Nia", "at", **when).values == ["dock B"]
        assert shown(world, "dock", **when) == ["Nia at: dock B"]


def test_a_retracted_fact_gives_way_to_the_one_before(db, world):
    fact(world, "dock A", "2010")
    moved, before = fact(world, "dock B", "2015"), db.head().tx
    world.retract(moved)
    assert (years(world), shown(world, "dock")) == ([("dock A", 2010, None)], ["Nia at: dock A"])
    assert years(world, known_at=before) == [("dock A", 2010, 2015), ("dock B", 2015, None)]
    assert shown(world, "dock", known_at=before) == ["Nia at: dock B"]


def test_retiring_settles_a_conflict_from_then_and_retracting_for_all_time(world):
    fact(world, "A", "2010")
    rival = fact(world, "B", "2010")
    world.retire(rival, at="2015")
    assert world.state("Nia", "at").values == ["A"]
    assert world.state("Nia", "at", valid_at="2012").reason == "UNRESOLVED_CONFLICT"
    world.retract(rival)
    assert world.state("Nia", "at", valid_at="2012").values == ["A"]


def test_an_amended_fact_keeps_its_interval_and_sources(db, world):
    said = world.add("I moved.").ids
    old, before = fact(world, "Ostrell", "2010", "2015", sources=said), db.head().tx
    new = world.amend(old, "Ostrel").ids
    assert years(world) == [("Ostrel", 2010, 2015)]
    assert [node.id for node in world.state("Nia", "at", valid_at="2012").evidence] == new + said
    assert years(world, known_at=before) == [("Ostrell", 2010, 2015)]


def test_amending_a_fact_does_not_end_others_of_its_value(world):
    world.define("at", single=False)
    fact(world, "A", "2010")
    world.amend(fact(world, "A", "2015"), "B")
    assert years(world) == [("A", 2010, None), ("B", 2015, None)]


def test_amending_a_retired_fact_does_not_revive_it(world):
    old = fact(world, "Ostrell", "2010")
    world.retire(old, at="2015")
    world.amend(old, "Ostrel")
    assert years(world) == [("Ostrel", 2010, 2015)]


def test_a_fact_is_refused_once_all_its_sources_are_retracted(world):
    first, second = world.add(["one", "two"]).ids
    stated = fact(world, "A", "2010", sources=[first, second])
    world.retire(second)
    before = world.retract(first).tx
    world.retract(second)
    state = world.state("Nia", "at")
    assert (state.reason, state.values, state.evidence) == ("INCOMPLETE_PROVENANCE", [], [])
    assert [node.id for node in world.state("Nia", "at", known_at=before).evidence] == [stated, second]


@pytest.mark.parametrize("newest_first", [False, True])
def test_pages_pass_over_facts_that_have_ended(world, newest_first):
    ends = [None if number % 7 in (0, 1) else "2011" for number in range(40)]
    claim = {"predicate": "at", "value": "A", "valid_from": "2010"}
    ids = world.assert_facts(claim | {"subject": f"Unit {n}", "valid_to": end} for n, end in enumerate(ends)).ids
    pages = [world.list(type="fact", limit=3, newest_first=newest_first)]
    while pages[-1].cursor:
        pages.append(world.list(type="fact", limit=3, newest_first=newest_first, cursor=pages[-1].cursor))
    holding = [node for node, end in zip(ids, ends, strict=True) if end is None]
    assert [node.id for page in pages for node in page.nodes] == holding[:: -1 if newest_first else 1]
    assert [len(page.nodes) for page in pages] == [3] * 4


def test_a_transaction_can_take_back_what_it_adds(db):
    with db.transaction() as tx:
        world = tx.world("a")
        world.amend(world.amend(world.add("gate 1").ids[0], "gate 2").ids[0], "gate 3")
        world.retire(world.amend(fact(world, "A", "2010"), "B").ids[0], at="2015")
    assert (shown(db.world("a"), "gate"), years(db.world("a"))) == (["gate 3"], [("B", 2010, 2015)])


def test_bad_input_takes_nothing_back(db, world):
    foreign, entity = db.world("b").add("x").ids[0], world.entity("Nia")
    head = db.head()
    for call in (world.retire, world.retract, lambda node: world.amend(node, "y")):
        for node, error in [(foreign, NotFound), ("0" * 64, NotFound), ("nope", InvalidInput)]:
            with pytest.raises(error):
                call(node)
    with pytest.raises(InvalidInput, match="alias"):
        world.amend(entity.id, "Nya")
    with pytest.raises(InvalidInput, match="not a time"):
        world.retire(entity.id, at="soon")
    assert db.head() == head


def test_a_retracted_entity_gives_way_to_a_new_one_of_its_name(db):
    world = db.world("a")
    world.retract(world.entity("Bo").id)
    world.assert_fact("Bo", "likes", "tea")
    assert world.state("Bo", "likes").values == ["tea"]


def test_a_retracted_node_supersedes_nothing_and_cannot_be_amended(db):
    world = db.world("a")
    wrong, right = world.add(["wrong", "right"]).ids
    world.retract(wrong)
    with pytest.raises(Rejected, match="retracted"):
        world.link(wrong, "supersedes", right)
    with pytest.raises(Rejected, match="retracted"):
        world.amend(wrong, "less wrong")


def test_an_amended_event_stays_retired(db):
    world = db.world("a")
    (old,) = world.add("Gate cod 12", at="2020").ids
    world.retire(old, at="2021")
    world.amend(old, "Gate code 12")
    assert world.list().nodes == []
    assert [node.text for node in world.list(valid_at="2020-06").nodes] == ["Gate code 12"]


def test_a_retirement_keeps_its_offset(db):
    world = db.world("a")
    world.retire(world.assert_fact("Bo", "likes", "tea", valid_from="2020").ids[0], at="2021-05-01T09:00+09:00")
    assert world.history("Bo", "likes")[0].valid_to.isoformat() == "2021-05-01T09:00:00+09:00"
