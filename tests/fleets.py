"""What the tests of syncing write, and how they compare two worlds."""

from stores import every_node


def day(number):
    return f"2020-01-{number:02}"


def saw(world, place, when, key=None, thing="red mug"):
    world.define("is_in", single=True)
    seen = world.add(f"Saw the {thing} in the {place}.", at=day(when), key=key).ids
    return seen[0], world.assert_fact(thing, "is_in", place, sources=seen).ids[0]


def places(world, thing="red mug"):
    return [period.value for period in world.history(thing, "is_in")]


def picture(world):
    """All that a world says, but when it learnt it."""
    nodes = [node for node in every_node(world, include_superseded=True) if node.type != "entity"]
    ids, top = {node.id for node in nodes}, len(world.path)
    return {
        "nodes": {n.id: (n.text, n.world[top:], n.session, n.at, n.key, n.metadata, n.status) for n in nodes},
        "edges": {
            (edge.type, *(sorted if edge.type == "contradicts" else list)(edge[::2]))
            for node in nodes
            for edge in world.edges(node.id)
            if edge.target in ids and not (node.fact and edge.type in ("supersedes", "contradicts"))
        },
        "history": {
            thing: sorted(
                (p.valid_from, getattr(p.value, "name", p.value), str(p.valid_to), sorted(p.ids))
                for p in world.history(thing, "is_in")
            )
            for thing in ("red mug", "keys")
        },
    }
