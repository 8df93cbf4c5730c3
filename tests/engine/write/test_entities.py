"""The resolver's tiers, merges and their undoing, the second look, and `identity`."""

import itertools
import random

import numpy as np
import pytest

import worlddb
from worlddb.text.similarity import differ_in_number, fuzzy_score, parse_name, phonetic_score
from worlddb.write.identity.blocks import BLOCK_READ_MAX
from worlddb.write.identity.resolver import PROPOSALS_MAX


@pytest.fixture
def world(db):
    return db.world("acme")


def proposed(world, status="PENDING"):
    return [(merge.source.name, merge.target.name, merge.tier) for merge in world.merges(status)]


def look(db):
    return db.consolidate().merges_proposed


def values(world, subject, predicate, **times):
    return world.state(subject, predicate, **times).values


class Alike:
    """An embedder to which all names are the same."""

    name, dimensions = "alike", 8

    def embed(self, batch):
        return np.ones((len(batch), 8), np.float32)


def test_an_exact_name_or_alias_reuses_the_entity_and_writes_nothing(db, world):
    orla = world.entity("Orla Venn", kind="person", aliases=["The Captain"])
    head = db.head()
    assert world.entity(" orla  VENN ") == world.entity("the captain", kind="person") == orla
    assert db.head() == head


def test_a_kind_can_be_given_later(world):
    world.assert_fact("Juniper", "colour", "grey")
    cat = world.entity("Juniper", kind="cat")
    assert (world.entity("Juniper"), values(world, cat, "colour")) == (cat, ["grey"])


def test_one_name_with_two_kinds_is_two_entities_and_ambiguous(world):
    cat, cafe = world.entity("Juniper", kind="cat"), world.entity("Juniper", kind="cafe")
    world.assert_fact(cat, "colour", "grey")
    assert cat.id != cafe.id and world.merges(None) == []
    assert world.state("Juniper", "colour").reason == "AMBIGUOUS_ENTITY"
    assert (values(world, cat, "colour"), values(world, cafe, "colour")) == (["grey"], [])
    with pytest.raises(worlddb.InvalidInput, match="fits 2 entities"):
        world.assert_fact("Juniper", "colour", "green")
    with pytest.raises(worlddb.InvalidInput, match="AMBIGUOUS_ENTITY"):
        world.identity("Juniper")


def test_a_transaction_promises_the_ids_that_it_stores(db, world):
    with db.transaction() as tx:
        inside = tx.world("acme")
        first = inside.entity("Juniper", aliases=["Juni"])
        cat, by_alias = inside.entity("juniper", kind="cat"), inside.entity("Juni")
        cafe = inside.entity("Juniper", kind="cafe")
    assert first.id == cat.id == by_alias.id == world.entity("Juniper", kind="cat").id
    assert cafe == world.entity("Juniper", kind="cafe")


@pytest.mark.parametrize(
    ("first", "second", "tier"),
    [
        ("Orla Venn", "Orla Vennn", "fuzzy"),
        ("Orla Venn", "Orla V.", "fuzzy"),
        ("O. Venn", "Orla Venn", "fuzzy"),
        ("Orla Venn", "Venn, Orla", "fuzzy"),
        ("Orla Venn", "Orla M. Venn", "fuzzy"),
        ("Zoë O'Hara", "Zoe OHara", "fuzzy"),
        ("Tarnwick", "Tranwick", "fuzzy"),
        ("AX-41", "ax 41", "fuzzy"),
        ("Pallet 3", "Pallet three", "fuzzy"),
        ("Ирина Соколова", "Ирина Сокалова", "fuzzy"),
        ("सुनीता श्रीवास्तव", "सुनीता श्रीवास्तवा", "fuzzy"),
        ("Catherine Smyth", "Kathryn Smith", "phonetic"),
    ],
)
def test_an_alike_name_is_a_new_entity_with_a_proposal(world, first, second, tier):
    world.assert_fact(first, "seen", True)
    world.entity(second)
    assert proposed(world) == [(second, first, tier)]
    assert values(world, second, "seen") == []


@pytest.mark.parametrize(
    "names",
    [
        ("Orla Venn", "Orla Voss"),
        ("Jennifer Smith", "Jennifer Small"),
        ("Nia", "Noa"),
        ("!!", "??"),
        ("O. V.", "Orla Venn"),
    ],
)
def test_unlike_names_get_no_proposal(world, names):
    assert len({world.entity(name).id for name in names}) == 2
    assert world.merges(None) == []


NUMBERED = [
    ("Pallet 318", "Pallet 319"),
    ("Pallet 318", "Pallet 381"),
    ("Pallet 318", "Pallet"),
    ("AX-41", "AX-42"),
    ("Pallet AX-41", "Pallet AY-41"),
    ("Henry VII", "Henry VIII"),
    ("Henry V", "Henry VI"),
    ("Conveyor sixteen", "Conveyor sixty"),
    ("Fourth Street Depot", "Fifth Street Depot"),
    ("Loading Bay A", "Loading Bay B"),
    ("Loading Bay A", "Loading Bay"),
    ("Row A Seat B", "Row B Seat A"),
    ("Seat 12A", "Seat 12B"),
    ("Level -1", "Level 1"),
    ("Firmware 1.12", "Firmware 11.2"),
    ("東京第三倉庫", "東京第四倉庫"),
]


def test_no_tier_joins_names_that_differ_in_a_number(path):
    with worlddb.open(path, embedder=Alike(), sync=False) as db:
        for place, names in enumerate([*NUMBERED, ("Dock", "Quay")]):
            world = db.world(f"site-{place}")
            ends = [world.entity(name, tiebreaker=None if place % 2 else lambda _, near: near[0]) for name in names]
            assert ends[0].id != ends[1].id
            world.link(ends[0], "refers_to", ends[1])
        look(db)
        assert proposed(db.world("")) == [("Quay", "Dock", "tiebreaker")]


def test_a_shared_alias_is_proposed_unless_the_numbers_differ(world):
    world.entity("Pallet 318", aliases=["the blue one"])
    world.entity("Pallet 319", aliases=["the blue one"])
    world.entity("Robert Hartley", aliases=["Bobby Hartley"])
    world.entity("The Chief", aliases=["Bobby Hartly"])
    assert proposed(world) == [("The Chief", "Robert Hartley", "fuzzy")]


def test_kinds_keep_alike_names_apart(world):
    world.entity("Marlowe", kind="cat")
    world.entity("Marlow", kind="town")
    world.entity("Marlowes")
    assert sorted(proposed(world)) == [("Marlowes", "Marlow", "fuzzy"), ("Marlowes", "Marlowe", "fuzzy")]


def test_the_embedding_tier_finds_what_spelling_does_not(embedded):
    world = embedded.world("acme")
    for name in ("University of Tarnwick", "University of Ostrel", "Tarnwick University", "Pallet 318", "Pallet 319"):
        world.entity(name)
    assert proposed(world) == [("Tarnwick University", "University of Tarnwick", "embedding")]


def test_blocks_find_what_comparing_every_pair_finds(world):
    draw = random.Random(3)
    firsts, lasts = ["Marguerite", "Tobias", "Ingrid", "Caspian"], ["Halloran", "Okafor", "Lindqvist", "Brightwater"]
    names = [f"{first} {last}" for first in firsts for last in lasts]
    for name in names.copy():
        place = draw.choice([i for i in range(2, len(name)) if " " not in name[i - 2 : i + 1]])
        names.append(name[:place] + draw.choice(["", "x", name[place] * 2]) + name[place + 1 :])
    world.assert_facts([{"subject": name, "predicate": "seen", "value": True} for name in names])
    pairs = [(a, b, parse_name(a), parse_name(b)) for a, b in itertools.combinations(names, 2)]
    alike = {
        (b, a) for a, b, x, y in pairs if not differ_in_number(x, y) and (fuzzy_score(y, x) or phonetic_score(y, x))
    }
    assert len(alike) >= 16
    assert {(source, target) for source, target, _ in proposed(world)} == alike


def test_a_new_name_gets_only_a_few_proposals(world):
    for last in ["Vale", "Venn", "Voss", "Virk", "Vuong", "Vries", "Vlad", "Vyse", "Vasquez", "Verdi"]:
        world.entity(f"Orla {last}")
    shown = []
    world.entity("Orla", tiebreaker=lambda _, near: shown.extend(near))
    short = world.entity("Orla V.")
    assert (sum(merge.source == short for merge in world.merges()), len(shown)) == (PROPOSALS_MAX, BLOCK_READ_MAX)


def test_a_tiebreaker_chooses_among_the_candidates_and_may_use_the_store(world):
    robert, calls = world.entity("Robert Hartley", kind="person"), []
    world.entity("Fort Hartley", kind="place")

    def choose(new, candidates):
        calls.append((new, candidates))
        world.add("A write here would wait for ever if the commit's lock were held.")
        return candidates[0]

    bob = world.entity("Bob Hartley", kind="person", tiebreaker=choose)
    assert world.entity("Bob Hartley", tiebreaker=choose) == bob != robert
    world.entity("Nia", tiebreaker=choose)
    world.entity("Robert Hartly", tiebreaker=lambda new, candidates: None)
    assert calls == [(bob, [robert])]
    assert proposed(world) == [("Bob Hartley", "Robert Hartley", "tiebreaker")]


@pytest.mark.parametrize(
    ("tiebreaker", "error"),
    [(lambda *_: 1 / 0, worlddb.Rejected), (lambda new, _: new, worlddb.InvalidInput), ("first", worlddb.InvalidInput)],
)
def test_a_failing_tiebreaker_writes_nothing(db, world, tiebreaker, error):
    world.entity("Orla Venn")
    head = db.head()
    with pytest.raises(error, match="tiebreaker"):
        world.entity("Orla V.", tiebreaker=tiebreaker)
    assert db.head() == head


def test_facts_follow_a_merge_and_return_when_it_is_undone(db, world):
    world.define("lives_in", single=True)
    world.define("manager", single=True)
    world.assert_fact("Orla Venn", "lives_in", "Tarnwick", valid_from="2024")
    world.assert_fact("Orla V.", "lives_in", "Ostrel", valid_from="2025")
    orlas = [world.entity("Orla Venn"), world.entity("Orla V.")]
    before = [world.assert_fact("Nia", "manager", orla, valid_from="2024") for orla in orlas][-1].tx

    def seen(**known):
        periods = world.history("Orla Venn", "lives_in", **known)
        return (
            [values(world, orla.name, "lives_in", **known) for orla in orlas],
            [(period.value, period.valid_to and period.valid_to.year) for period in periods],
            world.state("Nia", "manager", **known).reason,
            len(world.history("Nia", "manager", **known)),
            world.identity("Orla V.", **known).entities,
        )

    apart = ([["Tarnwick"], ["Ostrel"]], [("Tarnwick", None)], "UNRESOLVED_CONFLICT", 2, orlas[1:])
    together = ([["Ostrel"], ["Ostrel"]], [("Tarnwick", 2025), ("Ostrel", None)], None, 1, orlas)
    assert seen() == apart
    (merge,) = world.merges()
    accepted = world.accept_merge(merge.id).tx
    assert (seen(), seen(known_at=before)) == (together, apart)
    assert values(world, "Nia", "manager") in ([orlas[0]], [orlas[1]])
    world.undo_merge(merge.id)
    assert look(db) == 0
    db.rebuild()
    assert (seen(), seen(known_at=accepted)) == (apart, together)
    statuses = [[each.status for each in world.merges(None, known_at=tx)] for tx in (before, accepted, None)]
    assert statuses == [["PENDING"], ["ACCEPTED"], ["UNDONE"]]


def test_a_rejected_pair_is_never_proposed_again_but_can_be_accepted(db, world):
    full, short = world.entity("Orla Venn"), world.entity("Orla V.")
    (merge,) = world.merges()
    world.reject_merge(merge.id)
    world.entity("Orla V.", aliases=["Orla Vennn"])
    world.entity("Orla Venn", aliases=["Orla V"])
    world.link(full, "refers_to", short)
    assert look(db) == 0
    assert [each.status for each in world.merges(None)] == ["REJECTED"]
    world.accept_merge(merge.id)
    assert world.identity(short).entities == [full, short]


def test_a_decision_that_does_not_fit_names_the_right_call(db, world):
    full, _ = world.entity("Orla Venn"), world.entity("Orla V.")
    (merge,) = world.merges()
    with pytest.raises(worlddb.Rejected, match="reject_merge"):
        world.undo_merge(merge.id)
    accepted = world.accept_merge(merge.id)
    assert world.accept_merge(merge.id).tx == accepted.tx
    with pytest.raises(worlddb.Rejected, match="undo_merge"):
        world.reject_merge(merge.id)
    for asker, wrong in ((world, full.id), (world, "00" * 32), (db.world("rival"), merge.id)):
        with pytest.raises(worlddb.NotFound):
            asker.undo_merge(wrong)
    assert db.head().tx == accepted.tx


def test_linking_same_as_proposes_and_unlinking_splits(world):
    orla, captain = world.entity("Orla Venn"), world.entity("The Captain")
    world.assert_fact(orla, "speaks", "Irish")
    world.link(captain, "same_as", orla)
    world.link(orla, "same_as", captain)
    assert (proposed(world), values(world, captain, "speaks")) == ([("The Captain", "Orla Venn", "link")], [])
    world.accept_merge(world.merges()[0].id)
    assert values(world, captain, "speaks") == ["Irish"]
    world.unlink(orla, "same_as", captain)
    assert (len(world.merges("UNDONE")), values(world, captain, "speaks")) == (1, [])
    world.link(captain, "same_as", orla)
    assert (len(world.merges()), values(world, captain, "speaks")) == (1, [])


def test_nothing_is_resolved_across_tenants(db):
    root, said = db.world(""), db.world("").add("Orla is here.").ids
    ends = [db.world(path).entity(name) for path, name in [("a", "Orla Venn"), ("b", "Orla Venn"), ("a/c", "Orla V.")]]
    root.link_many([(said[0], "refers_to", end) for end in ends])
    db.world("b").add("I met Orla Venn.")
    assert len({end.id for end in ends}) == 3
    assert (look(db), root.merges(None), db.world("a").identity(ends[0]).nodes) == (0, [], [])
    with pytest.raises(worlddb.NotFound):
        db.world("b").identity(ends[0])


def test_one_person_is_recognised_across_sessions_and_reopening(path):
    for session, subject in (("monday", "Orla Venn"), ("tuesday", "orla venn"), ("friday", "Orla V.")):
        with worlddb.open(path, embedder=None, sync=False) as db:
            world = db.world("acme")
            world.assert_fact(subject, "came", session, sources=world.add("Hello.", session=session).ids)
            sessions, merges = [node.session for node in world.identity("Orla Venn").sources], proposed(world)
    assert (sessions, merges) == (["monday", "tuesday"], [("Orla V.", "Orla Venn", "fuzzy")])


def share_a_source(world, *names):
    said = world.add("Notes of the meeting.").ids
    world.assert_facts([{"subject": name, "predicate": "said", "value": name, "sources": said} for name in names])


def share_an_entity(world, *names):
    world.assert_facts([{"subject": name, "predicate": "works_at", "value": world.entity("Kestrel")} for name in names])


def share_a_subject(world, *names):
    world.assert_facts([{"subject": "Nia", "predicate": "knows", "value": world.entity(name)} for name in names])


def share_a_literal(world, *names):
    world.assert_facts([{"subject": name, "predicate": "email", "value": "orla@example.org"} for name in names])


def share_an_edge(world, *names):
    world.link_many([(world.entity(name), "instance_of", world.entity("Pilot")) for name in names])


@pytest.mark.parametrize("share", [share_a_source, share_an_entity, share_a_subject, share_a_literal, share_an_edge])
def test_the_second_look_proposes_loosely_alike_neighbours_once(db, world, share):
    for name in ("Orla Venn", "Orla", "Tobias Reyes"):
        world.assert_fact(name, "badge", f"{name}'s")
    assert (look(db), world.merges()) == (0, [])
    share(world, "Orla Venn", "Orla", "Tobias Reyes")
    assert (look(db), proposed(world)) == (1, [("Orla", "Orla Venn", "neighbourhood")])
    head = db.head()
    assert (look(db), db.head()) == (0, head)


def test_the_second_look_resumes_after_reopening_and_skips_what_was_retracted(path):
    with worlddb.open(path, embedder=None, sync=False) as db:
        share_a_source(db.world("a"), "Orla Venn", "Orla Voss", "Orla Hale", "Orla Kerr", "Orla")
        assert look(db) == 4
    with worlddb.open(path, sync=False) as db:
        world = db.world("b")
        share_an_entity(world, "Tobias Reyes", "Tobias")
        world.retract(world.identity("Tobias").nodes[0].id)
        assert look(db) == 0
        share_an_entity(world, "Tobias")
        assert look(db) == 1


def test_identity_pages_through_all_that_refers_to_any_member(world):
    orla = world.entity("Orla Venn", aliases=["Skipper"])
    said = world.add(["She moved.", "We asked Skipper about it.", "A photo.", "Nothing of note."]).ids
    spoken = world.add("Hello.", speaker="Orla V.").ids
    moved = world.assert_fact("Orla V.", "lives_in", "Ostrel", sources=said[:1]).ids
    known = world.assert_fact("Nia", "knows", orla).ids
    world.retract(world.assert_fact(orla, "lives_in", "Mars").ids[0])
    world.link(said[2], "refers_to", orla)
    before = world.accept_merge(world.merges()[0].id).tx - 1
    first = world.identity("skipper", limit=3)
    second = world.identity(orla, limit=3, cursor=first.cursor)
    assert first.names == ["Orla Venn", "Skipper", "Orla V."]
    assert [node.id for node in first.nodes + second.nodes] == said[1:3] + spoken + moved + known
    assert (first.sources, [node.id for node in second.sources], second.cursor) == ([], said[:1], None)
    assert [node.id for node in world.identity(orla, known_at=before).nodes] == said[1:3] + known
    with pytest.raises(worlddb.NotFound, match="Tobias"):
        world.identity("Tobias")
    with pytest.raises(worlddb.InvalidInput, match="cursor"):
        world.identity(orla, cursor="00" * 32)
