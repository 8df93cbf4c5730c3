"""A short history that uses every kind of entry that needs no model, and the questions that are asked of it."""

from datetime import UTC, datetime, timedelta

import msgspec

import worlddb

WORLDS = ["", "acme", "acme/nia", "acme/shared"]
ERASED = "The door code is 4471."


def clock():
    return datetime(2026, 7, 1, tzinfo=UTC)


class Mentors(worlddb.EdgeType):
    pass


def tell(db):
    nia, shared = db.world("acme/nia"), db.world("acme/shared")
    said = nia.add(
        ["I moved to Ostrel last week.", "The ferry leaves at nine. " * 30],
        speaker="Nia",
        at="2026-06-08T09:00+02:00",
        session="chat-41",
        metadata={"floor": 5},
        vectors=[[1, 0, 0, 0], [0, 1, 0, 0]],
    ).ids
    note = nia.add(["Héllo from the harbour.", "It rained."], key="k1", vectors=[[0, 0, 1, 0], [0, 1, 1, 0]]).ids
    secret = nia.add(ERASED, at="2026-06-09", session="chat-42", vectors=[0, 0, 0, 1]).ids
    nia.define("lives_in", single=True)
    nia.assert_fact("Nia", "lives_in", "Ostrel", valid_from="2026-06-01", sources=said[:1])
    nia.assert_fact("Nia", "lives_in", "Tarnwick", valid_from="2025-01-10", key="late")
    nia.assert_fact("Nia", "door_code", 4471, sources=secret)
    nia.retract(nia.assert_fact("Nia", "lives_in", "Elsewhere", valid_from="2025-09-01").ids[0])
    yard = nia.entity("Harrow Yard", kind="company", aliases=["the Yard"])
    nia.assert_fact("Nia", "works_at", yard, valid_from="2025-02-01", valid_to="2026-01-01")
    nia.retire(nia.assert_fact("Nia", "owns", "a bicycle", valid_from="2025-03-01").ids[0], at="2026-02-01")
    first, second = nia.entity("Ravi Okonkwo"), nia.entity("R. O.")
    nia.assert_fact(second, "plays", "cello", valid_from="2024")
    nia.link(first.id, "same_as", second.id)
    nia.accept_merge(nia.merges()[0].id)
    nia.register_edge_type("mentors", Mentors())
    nia.link_many([(first.id, "mentors", yard.id), (said[0], "causes", note[0]), (said[1], "refers_to", note[0])])
    nia.unlink(said[1], "refers_to", note[0])
    shared.add("The office opens at eight.", vectors=[1, 1, 0, 0])
    db.world("acme").link(shared, "contains", note[0])
    nia.amend(note[1], "It snowed.")
    nia.put("profile", {"tea": "green"})
    nia.put("profile", {"tea": "black"})
    shared.retain(timedelta(days=365_000))
    db.world("acme/gone").add("Nothing of this stays.", session="once")
    db.world("acme/gone").erase_all()
    nia.erase(secret)
    nia.put("route", {"stops": [1, 2]}, text="The way to the quay.")
    nia.link(note[0], "causes", said[1])
    db.consolidate()


def answers(db):
    """Plain JSON. Ranking may improve between releases, so only a search whose order cannot change is asked."""
    nia, head = db.world("acme/nia"), db.head()
    nodes = nia.list(limit=100).nodes
    found = {
        "head": head,
        "hashes": {path: db.world(path).hash for path in WORLDS},
        "counts": [nia.count(known_at=tx, include_superseded=True) for tx in range(1, head.tx + 1)],
        "nodes": [[each.id, each.type, each.text, each.session, each.at, each.key, each.metadata] for each in nodes],
        "edges": [[edge.source, edge.type, edge.target] for node in nodes for edge in nia.edges(node.id)],
        "placed": [node.text for node in db.world("acme/shared").list().nodes],
        "lives_in": [nia.state("Nia", "lives_in", valid_at=at).values for at in ("2024", "2025-10", "2026-06-02")],
        "history": [
            [predicate, getattr(each.value, "name", each.value), each.valid_from, each.valid_to, each.ids]
            for predicate in ("lives_in", "works_at", "owns", "door_code")
            for each in nia.history("Nia", predicate)
        ],
        "merged": nia.state("Ravi Okonkwo", "plays").values,
        "profile": [each.value for each in nia.versions("profile")],
        "route": nia.get(name="route").value,
        "summaries": [[each.id, each.text, each.metadata] for each in nia.list(type="summary").nodes],
        "floor": nia.count(where={"floor": 5}),
        "by_word": nia.search("ferry", k=1)[0].id,
        "by_vector": nia.search(vector=[0.9, 0, 0.1, 0], k=1, exact=True)[0].id,
    }
    return msgspec.json.decode(msgspec.json.encode(found))
