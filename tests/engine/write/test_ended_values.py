"""Erasure and retention never bring back what had ended, and retention never changes what holds."""

from datetime import timedelta
from itertools import pairwise

import pytest

import worlddb
from stores import every_node, texts
from worlddb import Rejected


@pytest.fixture
def world(db):
    return db.world("a")


def merge(world, one, other):
    world.link(one := world.entity(one), "same_as", world.entity(other))
    (proposal,) = (each for each in world.merges() if one in (each.source, each.target))
    world.accept_merge(proposal.id)
    return proposal.id


def restored(world, tmp_path):
    world.export(tmp_path / "out.jsonl")
    copy = worlddb.open(tmp_path / "copy", embedder=None, sync=False)
    copy.world("b").import_file(tmp_path / "out.jsonl")
    return copy


@pytest.fixture
def moved(world):
    world.define("lives_in", single=True)
    world.assert_fact("Orla Venn", "lives_in", "Tarnwick", valid_from="2020")
    (ostrel,) = world.assert_fact("Orla V.", "lives_in", "Ostrel", valid_from="2021").ids
    return ostrel, merge(world, "Orla V.", "Orla Venn")


@pytest.mark.parametrize("what", ["fact", "entity"])
def test_an_erased_fact_still_ends_a_merged_subjects_value(db, world, moved, what, tmp_path):
    merged_at = db.head().tx
    world.erase(moved[0] if what == "fact" else world.entity("Orla V.").id)
    db.optimize()
    with restored(world, tmp_path) as copy:
        for each in (world, copy.world("b")):
            assert each.state("Orla Venn", "lives_in").reason == "NO_EVIDENCE"
            assert each.state("Orla Venn", "lives_in", valid_at="2020-06").values == ["Tarnwick"]
    assert world.state("Orla Venn", "lives_in", known_at=merged_at).reason == "NO_EVIDENCE"
    assert db.verify().ok
    world.undo_merge(moved[1])
    assert world.state("Orla Venn", "lives_in").values == ["Tarnwick"]


def test_merged_names_go_with_the_last_fact_about_any_of_them(world, moved):
    world.erase([node.id for node in every_node(world, type="fact", include_superseded=True)])
    assert world.count(include_superseded=True) == 0


@pytest.mark.parametrize("end", ["retired", "stated"])
def test_an_erased_fact_still_ends_its_own_value_for_a_merged_subject(world, end):
    world.assert_fact("Orla Venn", "likes", "tea", valid_from="2020")
    world.assert_fact("Orla Venn", "likes", "cocoa", valid_from="2020")
    (fact,) = world.assert_fact(
        "Orla V.", "likes", "tea", valid_from="2020", valid_to="2022" if end == "stated" else None
    ).ids
    merge(world, "Orla V.", "Orla Venn")
    if end == "retired":
        world.retire(fact, at="2022")
    world.erase(fact)
    assert world.state("Orla Venn", "likes").values == ["cocoa"]


def test_a_fact_erased_in_an_outer_world_still_ends_the_inner_one_there_alone(db, world):
    root = db.world()
    root.define("plan", single=True)
    world.assert_fact("Nia", "plan", "gold", valid_from="2020")
    root.erase(root.assert_fact(world.entity("Nia"), "plan", "silver", valid_from="2021").ids)
    assert (root.state("Nia", "plan").values, world.state("Nia", "plan").values) == ([], ["gold"])


def test_retention_keeps_merges_and_aliases(db, world, moved):
    world.assert_fact("Ravi", "plays", "oboe", valid_from="2020", valid_to="2021")
    world.assert_fact("Unit 7", "is_in", "Bay A", valid_from="2020", valid_to="2021")
    world.entity("Ravi", aliases=["The Oboist"])
    world.retain(timedelta(days=90))
    db.optimize()
    assert [each.id for each in world.merges("ACCEPTED")] == [moved[1]]
    assert world.state("Orla Venn", "lives_in").values == ["Ostrel"]
    assert world.identity("The Oboist").names == ["Ravi", "The Oboist"]
    assert texts(every_node(world, type="entity")) == ["Orla Venn", "Orla V.", "Ravi"]


@pytest.mark.parametrize("is_placed", [False, True])
def test_retention_keeps_a_fact_that_holds_in_any_world(db, world, is_placed):
    root = db.world()
    root.define("plan", single=True)
    gold_home, silver_home = (db.world("c"), db.world("c/d")) if is_placed else (world, root)
    nia = (silver_home if is_placed else gold_home).entity("Nia")
    (gold,) = gold_home.assert_fact(nia, "plan", "gold", valid_from="2020").ids
    silver_home.assert_fact(nia, "plan", "bronze", valid_from="2019")
    silver_home.assert_fact(nia, "plan", "silver", valid_from="2021")
    if is_placed:
        root.link(world, "contains", gold)
    root.retain(timedelta(days=90))
    db.optimize()
    assert texts(every_node(world, type="fact")) == ["Nia plan: gold"]
    assert texts(every_node(root, type="fact", include_superseded=True)) == ["Nia plan: gold", "Nia plan: silver"]


def test_retention_keeps_whatever_a_fact_rests_on(db, world):
    world.add(["I take the ferry.", "It leaves at noon."], at="2020", session="s", speaker="Nia")
    db.consolidate()
    (summary,) = world.list(type="summary").nodes
    world.assert_fact("Nia", "takes", "ferry", sources=[summary.id])
    wrong, premise, rival, _ = world.add(["wrong", "premise", "rival", "unused"], at="2020").ids
    world.link(premise, "implies", world.assert_fact("Nia", "is", "early", sources=[wrong]).ids[0])
    world.retract(wrong)
    world.link(rival, "contradicts", world.assert_fact("Nia", "likes", "tea").ids[0])
    before = [world.state("Nia", predicate) for predicate in ("takes", "is", "likes")]
    world.retain(timedelta(days=90), events=True)
    db.optimize()
    assert [world.state("Nia", predicate) for predicate in ("takes", "is", "likes")] == before
    assert "unused" not in texts(every_node(world))


def test_a_fact_that_cites_a_summary_stands_for_as_long_as_the_turns_beneath_it(db, world):
    turns = world.add(["I take the ferry.", "It leaves at noon."], session="s", speaker="Nia").ids
    db.consolidate()
    world.assert_fact("Nia", "takes", "ferry", sources=[world.list(type="summary").nodes[0].id])
    world.add("I bring my bike.", session="s", speaker="Nia")
    db.consolidate()
    assert world.state("Nia", "takes").values == ["ferry"]
    world.retract(turns[0])
    assert world.state("Nia", "takes").reason == "INCOMPLETE_PROVENANCE"


def test_a_summary_cannot_be_parted_from_what_it_quotes(db, world):
    turns = world.add(["My code is 4471.", "Keep it safe."], session="s", speaker="Nia").ids
    db.consolidate()
    with pytest.raises(Rejected, match="may quote"):
        world.unlink(world.list(type="summary").nodes[0].id, "derived_from", turns[0])


def test_a_conflict_that_a_merge_made_goes_and_comes_with_it(db, world):
    world.assert_fact("Orla Venn", "likes", "tea")
    world.assert_fact("Orla V.", "does_not_like", "tea")
    merged = merge(world, "Orla V.", "Orla Venn")
    assert db.consolidate().contradictions == 1
    world.undo_merge(merged)
    assert world.state("Orla Venn", "likes").values == ["tea"]
    world.accept_merge(merged)
    assert world.state("Orla Venn", "likes").reason == "UNRESOLVED_CONFLICT"


@pytest.mark.parametrize("loss", ["retract", "erase", "unplace", None])
def test_a_restored_fact_has_lost_a_source_in_another_world_if_the_original_has(db, world, loss, tmp_path):
    (said,) = db.world("other").add("Nia likes tea.").ids
    db.world().link(world, "contains", said)
    fact = world.assert_fact("Nia", "likes", "tea", sources=[said])
    if loss == "unplace":
        world.unlink(world, "contains", said)
    elif loss:
        getattr(db.world("other"), loss)(said)
    db.world("other").add("later")
    with restored(world, tmp_path) as copy:
        assert copy.world("b").state("Nia", "likes").reason == world.state("Nia", "likes").reason
        if loss != "erase":
            assert copy.world("b").state("Nia", "likes", known_at=fact.recorded_at).values == ["tea"]


@pytest.mark.parametrize("key", [None, "k"])
def test_a_later_export_brings_nothing_back_of_what_was_erased_in_the_copy(db, world, key, tmp_path):
    (said,) = world.add("My cousin Zibbleworth keeps bees.", session="s", speaker="Nia", key=key).ids
    world.assert_fact("Nia", "has", "a cousin", sources=[said])
    with restored(world, tmp_path) as copy:
        copy.world("b").erase(said)
        world.assert_fact("Zibbleworth", "keeps", "bees", sources=[said])
        (kept,) = world.add("The ferry leaves at noon.", session="s", speaker="Nia").ids
        world.assert_fact("Nia", "has", "a ticket", sources=[kept])
        world.assert_fact("Ravi", "knows", world.entity("Nia"))
        db.consolidate()
        world.amend(said, "My cousin Zibbleworth keeps wasps.")
        world.export(tmp_path / "later.jsonl")
        assert copy.world("b").import_file(tmp_path / "later.jsonl").reasons.keys() == {"erased"}
        head = copy.head()
        assert (copy.world("b").import_file(tmp_path / "later.jsonl").added, copy.head()) == (0, head)
        assert copy.world("b").state("Nia", "has").values == ["a ticket"]
        assert copy.world("b").state("Ravi", "knows").values == [copy.world("b").entity("Nia")]
        assert texts(copy.world("b").list(session="s").nodes) == ["The ferry leaves at noon."]
        assert copy.verify().problems == []
        copy.optimize()
    assert not [file for file in (tmp_path / "copy").rglob("*") if file.is_file() and b"Zibble" in file.read_bytes()]


@pytest.mark.parametrize("subject", ["Orla Venn", "Orla V."])
def test_an_erased_fact_still_ends_one_of_many_values(world, subject):
    world.assert_fact("Orla Venn", "likes", "tea", valid_from="2020")
    ended = world.assert_fact(subject, "likes", "tea", valid_from="2021", valid_to="2022")
    merge(world, "Orla V.", "Orla Venn")
    world.erase(ended.ids)
    assert world.state("Orla Venn", "likes").reason == "NO_EVIDENCE"
    assert world.state("Orla Venn", "likes", valid_at="2021-06").values == ["tea"]


def test_values_stay_ended_when_the_world_that_defined_them_is_erased(db, world, tmp_path):
    one, other = world.world("one"), world.world("other")
    one.assert_fact("Unit 1", "lives_in", "Velmar", valid_from="2022")
    one.define("lives_in", single=True)
    other.assert_fact("Unit 2", "lives_in", "Tarnwick", valid_from="2020")
    world.link(one.entity("Unit 1"), "same_as", other.entity("Unit 2"))
    world.accept_merge(world.merges()[0].id)
    one.erase_all()
    with restored(world, tmp_path) as copy:
        assert [each.state("Unit 2", "lives_in").reason for each in (world, copy.world("b"))] == ["NO_EVIDENCE"] * 2
    assert db.verify().ok


@pytest.mark.parametrize("by", ["erase", "retention"])
def test_an_old_wordings_edges_outlast_it(db, world, by):
    old = frost, crack, leak = world.add(["Frost", "A crack", "A leak"]).ids
    world.link_many([(frost, "causes", crack), (crack, "causes", leak)])
    world.amend(world.amend(crack, "A cracked pipe").ids[0], "A burst pipe")
    world.amend(leak, "A flood")
    if by == "erase":
        world.erase(old[1:])
    else:
        world.retain(timedelta(0))
        db.optimize()
    assert "A crack" not in texts(every_node(world, include_superseded=True))
    assert texts(world.query(frost).traverse("causes", depth=2).run().nodes) == ["Frost", "A burst pipe", "A flood"]


def test_an_edge_leads_past_a_wording_that_retention_took_from_the_middle(db, world):
    frost, crack, leak = world.add(["Frost", "A crack", "A leak"]).ids
    world.link_many([(frost, "causes", crack), (crack, "causes", leak)])
    world.link(world.add("A report").ids[0], "derived_from", crack)
    world.amend(world.amend(crack, "A cracked pipe").ids[0], "A burst pipe")
    world.retain(timedelta(0))
    db.optimize()
    assert {"A crack", "A cracked pipe"} & set(texts(every_node(world, include_superseded=True))) == {"A crack"}
    assert texts(world.query(frost).traverse("causes", depth=2).run().nodes) == ["Frost", "A burst pipe", "A leak"]


def test_a_handler_is_given_the_wordings_that_stand_for_erased_ones(db, world):
    class Reads(worlddb.EdgeType):
        def on_query_rewrite(self, edge, reached, context):
            seen.append([context.get(id).text for id in (edge.source, edge.target, reached)])

    seen, old = [], world.add(["A patch", "A leak"], at="2020").ids
    world.register_edge_type("fixes", Reads())
    world.link(old[0], "fixes", old[1])
    (weld,), _ = world.amend(old[0], "A weld").ids, world.amend(old[1], "A flood")
    world.erase(old)
    db.optimize()
    db.rebuild()
    assert texts(world.query(weld).as_of(valid_at="2021").traverse("fixes").run().nodes) == ["A weld", "A flood"]
    assert seen == [["A weld", "A flood", "A flood"]]


def test_an_edge_to_an_expired_fact_still_leads_to_what_holds(db, world):
    world.define("lives_in", single=True)
    (old,), (job,) = world.assert_fact("Orla", "lives_in", "Tarnwick", valid_from="2020").ids, world.add("A job").ids
    world.assert_fact("Orla", "lives_in", "Ostrel", valid_from="2021")
    world.link(job, "causes", old)
    world.retain(timedelta(0))
    db.optimize()
    assert len(world.history("Orla", "lives_in")) == 1
    assert texts(world.query(job).traverse("causes").run().nodes) == ["A job", "Orla lives in: Ostrel"]


def test_a_name_gives_its_newest_version_that_holds_before_and_after_retention(db, world):
    (old,), (new,) = (world.put("plan", value).ids for value in ("gold", "silver"))
    world.unlink(new, "supersedes", old)
    world.retire(new)
    assert world.get(name="plan").id == old
    world.retain(timedelta(0))
    db.optimize()
    assert [each.id for each in world.versions("plan")] == [world.get(name="plan").id] == [old]


@pytest.mark.parametrize("container", ["node", "world", "node in a node"])
@pytest.mark.parametrize("is_unlinked", [False, True])
def test_what_an_erased_container_showed_still_ends_a_value(db, world, container, is_unlinked, tmp_path):
    root, other, inner = db.world(), db.world("other"), db.world("a/inner")
    root.define("plan", single=True)
    world.assert_fact("Nia", "plan", "gold", valid_from="2020")
    other.assert_fact("N. Okoro", "plan", "silver", valid_from="2021")
    root.link(world.entity("Nia"), "same_as", other.entity("N. Okoro"))
    root.accept_merge(root.merges()[0].id)
    folder, shelf = world.add("A folder").ids[0], db.world("hall").add("A shelf").ids[0]
    way = {"node": [folder, other], "world": [inner, other], "node in a node": [folder, shelf, other]}[container]
    root.link_many([(one, "contains", next_one) for one, next_one in pairwise(way)])
    shown_at = db.head().tx
    assert world.state("Nia", "plan").values == ["silver"]
    if is_unlinked:
        root.unlink(way[0], "contains", way[1])
    inner.erase_all()
    root.erase([folder, shelf])
    other.assert_fact("N. Okoro", "plan", "bronze", valid_from="2023")
    world.assert_fact("Nia", "plan", "copper", valid_from="2022")
    db.optimize()
    assert [each.valid_to.year for each in world.history("Nia", "plan", known_at=shown_at)] == [2021]
    with restored(root, tmp_path) as copy:
        for each in (world, copy.world("b/a")):
            periods = [
                (period.value, period.valid_to and period.valid_to.year) for period in each.history("Nia", "plan")
            ]
            assert periods == [("gold", 2022 if is_unlinked else 2021), ("copper", None)]
            assert each.state("Nia", "plan", valid_at="2021-06").values == ["gold"] * is_unlinked
            assert "Okoro" not in repr([each.identity("Nia"), each.recall("Nia's plan"), every_node(each)])


def test_a_query_drops_a_conflict_that_only_a_merge_made(db, world):
    (likes,) = world.assert_fact("Orla Venn", "likes", "tea").ids
    world.assert_fact("Orla V.", "does_not_like", "tea")
    proposal = merge(world, "Orla V.", "Orla Venn")
    db.consolidate()
    assert len(world.query(likes).run().nodes) == 2
    world.undo_merge(proposal)
    assert texts(world.query(likes).traverse("contradicts").run().nodes) == ["Orla Venn likes: tea"]


def test_another_worlds_reference_does_not_pass_to_a_successor(db, world):
    (old,), (note,) = world.add("Public").ids, db.world("b").add("See there").ids
    db.world("b").link(note, "refers_to", old)
    world.amend(old, "Private")
    world.erase(old)
    assert texts(db.world("b").query(note).traverse("refers_to", leave_scope=True).run().nodes) == ["See there"]


def test_a_restore_keeps_the_rest_of_a_keyed_list_whose_first_item_is_erased(world, tmp_path):
    world.erase(world.add(["One", "Two"], key="both").ids[0])
    with restored(world, tmp_path) as copy:
        assert texts(every_node(copy.world("b"))) == ["Two"]


@pytest.mark.parametrize("kind", ["event", "fact"])
def test_an_amendment_stays_out_of_a_copy_after_retention_took_what_the_copy_erased(db, world, kind, tmp_path):
    (old,) = (world.add("A secret") if kind == "event" else world.assert_fact("Nia", "has", "a secret")).ids
    with restored(world, tmp_path) as copy:
        copy.world("b").erase(old)
        world.amend(world.amend(old, metadata={"seen": 1}).ids[0], metadata={"seen": 2})
        world.retain(timedelta(0))
        db.optimize()
        world.export(tmp_path / "later.jsonl")
        assert copy.world("b").import_file(tmp_path / "later.jsonl").skipped == 1
        assert every_node(copy.world("b"), include_superseded=True) == []


def test_a_retracted_entitys_facts_do_not_hide_those_of_one_it_was_merged_with(world, moved):
    world.retire(moved[0], at="2022")
    world.retract(world.entity("Orla V.").id)
    assert world.state("Orla Venn", "lives_in").values == ["Tarnwick"]
    assert texts(every_node(world, type="fact")) == ["Orla Venn lives in: Tarnwick"]
    assert world.count("fact") == 1


def test_an_erased_end_outlasts_the_erasure_of_its_subject_after_a_merge(world):
    world.assert_fact("Orla V.", "owns", "a boat", valid_from="2018")
    world.erase(world.assert_fact("Orla V.", "owns", "a boat", valid_from="2020", valid_to="2022").ids)
    world.assert_fact("Orla Venn", "owns", "a boat", valid_from="2019")
    merge(world, "Orla V.", "Orla Venn")
    assert world.state("Orla Venn", "owns").values == []
    world.erase(world.entity("Orla V.").id)
    assert world.state("Orla Venn", "owns").values == []


def test_an_erasure_in_another_world_leaves_this_ones_answer(db, world):
    root, nia = db.world(), world.entity("Nia")
    world.define("lives_in", single=True)
    elsewhere = db.world("b").assert_fact("N.", "lives_in", "Selk", valid_from="2010").ids
    root.link(nia, "same_as", db.world("b").entity("N."))
    root.accept_merge(root.merges()[0].id)
    world.erase(world.assert_fact(nia, "lives_in", "Ostrel", valid_from="2021").ids)
    world.assert_fact(nia, "lives_in", "Tarnwick", valid_from="2020")
    before = world.state(nia, "lives_in").values
    root.erase(elsewhere)
    assert world.state(nia, "lives_in").values == before


def test_a_source_that_has_ended_disputes_nothing_in_a_query(world):
    (old,) = world.assert_fact("Nia", "owns", "a boat", valid_from="2018", valid_to="2020").ids
    (new,) = world.assert_fact("Nia", "owns", "no boat", valid_from="2020", sources=[old]).ids
    world.link(new, "contradicts", old)
    assert [edge.type for edge in world.query(new).traverse("contradicts").run().edges] == ["derived_from"]
