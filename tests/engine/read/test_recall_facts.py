"""`recall` and `search` once there are facts: the entity, state and date lanes, and the authority step."""

import re

import pytest

from worlddb.models.counting import token_counter


@pytest.fixture(params=["db", "embedded"])
def nia(request):
    world = request.getfixturevalue(request.param).world("nia")
    old = world.add("I live in Tarnwick, by the river.", speaker="Nia", at="2025-01-10", key="old")
    new = world.add("I moved to Ostrel last week.", speaker="Nia", at="2026-06-08", key="new")
    world.define("lives_in", single=True)
    world.assert_fact("Nia", "lives_in", "Ostrel", valid_from="2026-06-01", sources=new.ids)
    world.assert_fact("Nia", "lives_in", "Tarnwick", valid_from="2025-01-10", sources=old.ids)
    return world


def values(nodes):
    return [node.fact.value for node in nodes if node.fact]


def test_the_fact_that_holds_comes_with_its_source_and_an_old_source_is_marked(nia):
    recall = nia.recall("Where does Nia live?")
    assert values(recall.evidence) == ["Ostrel"]
    assert {item.key: item.outdated for item in recall.evidence if item.key} == {"new": False, "old": True}
    assert "outdated" in next(line for line in recall.text.splitlines() if "by the river" in line)


def test_valid_at_brings_the_fact_of_that_time_and_hides_what_came_later(nia):
    recall = nia.recall("Where does Nia live?", valid_at="2026-03-15")
    assert values(recall.evidence) == ["Tarnwick"]
    assert "Ostrel" not in recall.text and "outdated" not in recall.text


@pytest.mark.parametrize(
    "question",
    ["Where did Nia live in March 2026?", "When did Nia live in Tarnwick?", "Where did Nia live before Ostrel?"],
)
def test_a_question_about_the_past_gets_both_ends_of_the_change(nia, question):
    facts = {item.fact.value: item.outdated for item in nia.recall(question).evidence if item.fact}
    assert facts == {"Tarnwick": True, "Ostrel": False}


def test_a_matching_name_is_not_evidence(nia):
    nia.assert_fact("Nia", "address", "4 Lantern Street")
    nia.add("Nia's address is 4 Lantern Street.")
    recall = nia.recall("What is Nia's blood type?")
    assert (recall.status, recall.reason, recall.evidence) == ("INSUFFICIENT_EVIDENCE", "NO_EVIDENCE", [])


def test_what_is_known_of_one_person_is_no_answer_about_another(nia):
    nia.assert_fact("Marta", "works_at", "Kestrel Labs")
    nia.assert_fact("Sam", "badge", 4417)
    assert nia.recall("What is Marta's badge number?").reason == "NO_EVIDENCE"
    assert values(nia.recall("Tell me about Marta").evidence)[0] == "Kestrel Labs"
    nia.add("Marta was given badge 5120.")
    assert nia.recall("What is Marta's badge number?").evidence[0].text == "Marta was given badge 5120."


@pytest.mark.parametrize(
    "question", ["Where is Nia's employer headquartered?", "Is any firm headquartered in Berlin? Nia is asking."]
)
def test_a_question_that_names_one_entity_may_be_answered_by_a_fact_of_another(nia, question):
    nia.assert_fact("Nia", "works_at", "Acme")
    nia.assert_fact("Acme", "headquartered_in", "Berlin")
    assert "Berlin" in values(nia.recall(question).evidence)


def test_only_a_question_that_looks_back_gets_what_has_ended_or_its_conflict(nia):
    nia.define("drives", single=True)
    nia.assert_fact("Sam", "drives", "Volvo", valid_from="2018", valid_to="2021")
    assert values(nia.recall("What does Sam drive before work?").evidence) == []
    assert values(nia.recall("What did Sam drive before?").evidence) == ["Volvo"]
    assert values(nia.recall("Where did Nia live before 2026?").evidence)[0] == "Tarnwick"
    nia.assert_fact("Sam", "drives", "Saab", valid_from="2019", valid_to="2022")
    assert nia.recall("What did Sam drive before?").reason == "UNRESOLVED_CONFLICT"


def test_a_long_key_is_left_out_of_the_pack(db):
    db.world("a").add("The kiln is hot.", key="67a1b2c3-0000-4000-8000-123456789abc/67a")
    assert re.fullmatch(r"\[1\] recorded [\d :-]+: The kiln is hot\.", db.world("a").recall("Is the kiln hot?").text)


def test_search_leaves_out_what_a_timeline_has_ended(nia):
    assert "Tarnwick" not in values(nia.search("Tarnwick"))
    assert "Tarnwick" in values(nia.search("Tarnwick", include_superseded=True))


def test_a_conflict_refuses_only_the_question_that_asks_about_it(nia):
    nia.add("My kayak is bright yellow.", speaker="Nia")
    rival = nia.assert_fact("Nia", "lives_in", "Dunmere", valid_from="2026-06-01")
    recall = nia.recall("Where does Nia live?")
    assert (recall.reason, recall.evidence) == ("UNRESOLVED_CONFLICT", [])
    assert sorted(values(recall.conflicts)) == ["Dunmere", "Ostrel"]
    assert nia.recall("Is Nia's kayak yellow?").status == "SUPPORTED"
    nia.retract(rival.ids[0])
    assert values(nia.recall("Where does Nia live?").evidence) == ["Ostrel"]


def test_a_shared_name_is_ambiguous_until_the_question_names_the_kind(nia):
    nia.assert_fact(nia.entity("Juniper", kind="cat"), "sleeps_in", "the laundry basket")
    nia.assert_fact(nia.entity("Juniper", kind="cafe"), "opens_at", "seven")
    assert nia.recall("Where does Juniper sleep?").reason == "AMBIGUOUS_ENTITY"
    assert "the laundry basket" in values(nia.recall("Where does Juniper the cat sleep?").evidence)


def test_a_fact_whose_only_source_is_retracted_is_not_evidence(nia):
    said = nia.add("Teo plays the oboe.")
    nia.assert_fact("Teo", "plays", "oboe", sources=said.ids)
    nia.retract(said.ids[0])
    assert nia.recall("What does Teo play?").reason == "INCOMPLETE_PROVENANCE"


def test_a_set_is_packed_whole_or_not_at_all(nia):
    outcomes = set()
    for budget in range(5, 200, 5):
        recall = nia.recall("Where does Nia live?", max_tokens=budget)
        assert token_counter()(recall.text) <= budget
        outcomes.add(recall.reason)
        assert ("Ostrel" in values(recall.evidence)) == ("new" in {item.key for item in recall.evidence})
    assert outcomes == {None, "OVER_BUDGET"}


def test_of_many_sources_the_earliest_the_latest_and_a_count_are_shown(db):
    world = db.world("a")
    said = world.add(
        [{"content": f"Reading {day}.", "at": f"2026-02-{day:02}", "key": str(day)} for day in range(1, 10)]
    )
    world.assert_fact("pump", "sounds", "rough", sources=said.ids)
    recall = world.recall("How does the pump sound?")
    assert {item.key for item in recall.evidence} == {None, "1", "9"}
    assert " of 9" in recall.text


def test_the_entity_lane_follows_aliases_and_accepted_merges_across_sessions(db):
    world = db.world("a")
    world.add("Lunch with Orla Venn.", session="1", key="name")
    world.add("I saw Beekeeper at the market.", session="2", key="alias")
    world.add("A parcel came for Mrs Ambry.", session="3", key="merged")
    world.add("The gutter leaks.", session="3")
    orla, ambry = world.entity("Orla Venn", aliases=["Beekeeper"]), world.entity("Mrs Ambry")

    def found():
        return {hit.key for hit in world.search("news of orla venn", lanes=["entities"])}

    world.link(ambry, "same_as", orla)
    assert found() == {"name", "alias"}
    world.accept_merge(world.merges()[0].id)
    assert found() == {"name", "alias", "merged"}


def test_yesterday_is_found_by_the_day_that_it_meant(db):
    world = db.world("a")
    world.add("I sold the kayak yesterday.", at="2024-03-01T10:00", key="kayak")
    world.add("I sold the tent yesterday.", at="2024-03-09T10:00")
    world.add("I am painting the shed today.", at="2026-04-02T00:30+09:00", key="shed")
    db.consolidate()
    assert [hit.key for hit in world.search("29 February 2024", lanes=["dates"])] == ["kayak"]
    assert world.search("What was sold on 29 February 2024?")[0].key == "kayak"
    assert [hit.key for hit in world.search("2 April 2026", lanes=["dates"])] == ["shed"]


def test_five_thousand_facts_fit_a_small_budget_and_page_to_the_end(db):
    world = db.world("a")
    world.assert_facts({"subject": "depot", "predicate": "stocks", "value": f"part {n}"} for n in range(5000))
    recall = world.recall("What does the depot stock?", max_tokens=800)
    assert recall.status == "SUPPORTED" and token_counter()(recall.text) <= 800
    assert len(recall.evidence) + recall.omitted == 5000
    seen, cursor = set(), None
    while True:
        nodes, cursor = world.list(type="fact", limit=1700, cursor=cursor)
        seen.update(values(nodes))
        if cursor is None:
            break
    assert len(seen) == 5000


def test_the_one_pose_that_holds_is_found_among_thousands_that_do_not(db):
    world = db.world("a")
    world.define("pose", single=True)
    rows = [{"subject": "rover", "predicate": "pose", "value": n, "valid_from": f"{n:04}"} for n in range(1, 2000)]
    world.assert_facts(rows)
    assert values(world.search("pose", lanes=["words"])) == [1999]


def test_a_conflict_is_not_passed_by_way_of_a_date_or_a_source(db):
    world = db.world("a")
    world.define("lives_in", single=True)
    for town in ("Tarnwick", "Dunmere"):
        world.assert_fact("Nia", "lives_in", town, valid_from="2020", valid_to="2021")
    assert world.recall("Where did Nia live in March 2020?").reason == "UNRESOLVED_CONFLICT"
    world.assert_fact(
        "Nia", "lives_in", "Ostrel", valid_from="2022", sources=world.add("My home is by the harbour.").ids
    )
    world.assert_fact("Nia", "lives_in", "Elsewhere", valid_from="2022")
    assert "<contradicts" in next(
        line for line in world.recall("Whose home is by the harbour?").text.splitlines() if "harbour" in line
    )


def test_a_namesakes_facts_stay_out_and_a_common_word_is_no_ambiguous_name(db):
    world = db.world("a")
    world.assert_fact(world.entity("Juniper", kind="cat"), "colour", "grey")
    world.assert_fact(world.entity("Juniper", kind="cafe"), "opens", "8am")
    assert values(world.recall("What colour is Juniper the cat?").evidence) == ["grey"]
    world.add("The juniper berries are in the spice drawer.")
    assert world.recall("Where are the juniper berries?").status == "SUPPORTED"
    assert world.recall("What colour is juniper?").reason == "AMBIGUOUS_ENTITY"


def test_a_fact_that_ends_with_the_calendar_is_packed_and_a_number_can_be_amended(db):
    world = db.world("a")
    fact = world.assert_fact("Nia", "weighs", 70, valid_from="2020-01-01T00:00+02:00", valid_to="9999-12-31T23:59")
    world.amend(fact.ids[0], 72)
    assert values(world.recall("What does Nia weigh?").evidence) == [72]


def test_a_fact_that_is_stated_again_and_again_has_one_line(db):
    rover = db.world("rover")
    rover.define("is_in", single=True)
    for minute in range(60):
        seen = rover.add("Saw pallet 7 in Bay B.", at=f"2026-02-03T11:{minute:02}")
        rover.assert_fact("pallet 7", "is_in", "Bay B", sources=seen.ids)
    recall = rover.recall("Where is pallet 7?")
    assert values(recall.evidence) == ["Bay B"] and "stated 60 times; from [2][3]>" in recall.text
    assert len(recall.evidence) <= 3 and recall.omitted == 0
