"""The random writes. Each works alone and inside a transaction, and checks that what it was promised is stored."""

from contextlib import suppress

import worlddb
from model.episode import REFUSALS, WORLDS, Known, own_tokens, tokens_in
from model.plain_timelines import DAYS, Assertion, Definition, Merging, Retirement, Retraction, Thing, is_inside
from model.questions import Question, entity_of

HOMES = [("a", "b"), ("a", "b"), ("a",), ("c",)]
EDGES = ["supersedes", "contradicts", "derived_from", "implies", "causes", "refers_to", "instance_of"]
_STORING = {"add": "event", "put": "document", "assert_fact": "fact", "amend": None}


def write(episode, path, verb, *arguments, refusals=REFUSALS, **options):
    """Return what the call did, or None if it was refused in one of the ways allowed. Then it must store nothing."""
    episode.note(call := Question(path, verb, arguments, options))
    before = None if episode.transaction or episode.is_plain else episode.db.head().tx
    refusals = () if episode.is_plain else refusals
    try:
        result = getattr(episode.world(path), verb)(*arguments, **options)
    except refusals as error:
        episode.note(f"  raised {type(error).__name__}")
        assert before is None or episode.db.head().tx == before, "A write that raised made a commit."
        episode.stores.counts["refused"] += 1
        return None
    episode.stores.counts[verb] += 1
    if verb in _STORING and episode.transaction:
        like = episode.nodes.get(arguments[0]) if verb == "amend" else Known("", _STORING[verb], path)
        for id in (id for id in result.ids if like and id not in episode.nodes and id not in episode.gone):
            episode.promise(Known(id, like.type, like.home))
    elif verb in _STORING:
        _check_stored(episode, call, result)
    return result


def _check_stored(episode, call, receipt):
    new = [id for id in receipt.ids if id not in episode.nodes and id not in episode.gone]
    items = call.arguments[0] if call.verb == "add" else [None]
    assert len(new) + receipt.duplicates + receipt.skipped == len(items), f"An item is not accounted for: {receipt}"
    assert call.options.get("key") or len(new) == len(items), f"A write with no key was not stored: {receipt}"
    nodes = [episode.world(call.path).get(id) for id in new]
    assert not new or tokens_in(call[2:]) <= tokens_in(nodes), f"Not all that was written is in {nodes}"
    for node in nodes:
        episode.learn(node)
        episode.erased_tokens -= own_tokens(node)
    if key := call.options.get("key"):
        episode.keyed[key] = call, receipt.ids
    named = [(each.node.text, each.home) for each in episode.nodes.values() if each.type == "entity"]
    if call.verb == "assert_fact" and isinstance(name := call.arguments[0], str) and (name, call.path) not in named:
        episode.look()


def _text(episode):
    return f"I like {episode.random.choice(['tea', 'rain'])} and {episode.token()}."


def _extras(episode):
    return {"key": episode.token() if episode.chance(0.4) else None, "metadata": {"tag": episode.token()}}


def _changing(episode, known):
    """A world to change the node through: nearly always one that owns it."""
    return episode.around(known.home) if episode.is_plain or episode.chance(0.9) else episode.random.choice(WORLDS)


def _vector(episode):
    return [episode.random.uniform(0.1, 1) for _ in range(32)] if episode.chance(0.2) else None


def add(episode):
    draw, vector = episode.random, _vector(episode)
    texts = [_text(episode) for _ in range(draw.choice([1, 1, 2]))]
    options = {"at": episode.time_of(draw.choice([*DAYS, None])), "session": draw.choice([*episode.sessions, None])}
    options |= {"vectors": vector and [vector] * len(texts)}
    write(episode, draw.choice(WORLDS + HOMES[:2]), "add", texts, refusals=(), **options, **_extras(episode))


def put(episode):
    write(episode, episode.random.choice(WORLDS[1:3]), "put", "plan", _text(episode), refusals=(), **_extras(episode))


def entity(episode, number=None):
    number = episode.random.randrange(4) if number is None else number
    options = {"kind": "unit"} if episode.chance(0.2) else {"aliases": [f"Alias {number}"] * episode.chance(0.3)}
    made = write(episode, HOMES[number], "entity", episode.names[number], refusals=(), **options)
    episode.erased_tokens -= tokens_in(made)
    if not episode.transaction:
        episode.named.update([made.id] if made.id not in episode.nodes or made.kind or options.get("aliases") else [])
        episode.learn(episode.world().get(made.id))
    elif made.id not in episode.nodes and made.id not in episode.gone:
        episode.promise(Known(made.id, "entity", HOMES[number]))


def assert_fact(episode):
    draw, is_plain = episode.random, episode.is_plain
    number, predicate = (
        draw.choices(range(4), episode.subject_weights)[0],
        draw.choice("ppppq" if is_plain else "ppppppqP"),
    )
    name, home = episode.names[number], HOMES[number]
    path = home if episode.chance(0.8) else episode.around(home)
    known = next((each for each in episode.nodes.values() if each.node and each.node.text == name), None)
    if not is_plain and episode.chance(0.1):
        known, path = episode.pick("entity"), draw.choice(WORLDS)
    by_name = known is None or (episode.chance(0.5) and (path == home or not is_plain))
    value, other = draw.choice(episode.values) if is_plain or episode.chance(0.85) else episode.token(), None
    if episode.chance(0.2) and (other := episode.pick("entity", inside=path)):
        value = entity_of(other)
    start = draw.choice(DAYS[:6]) if is_plain or episode.chance(0.9) else None
    end = draw.choice(DAYS[(start or 0) + 1 : -1]) if episode.chance(0.3) else None
    options = {"valid_from": episode.time_of(start), "valid_to": episode.time_of(end), **_extras(episode)}
    if not is_plain and episode.chance(0.5):
        inside = () if episode.has_placed else path
        types = ["event"] if episode.chance(0.5) else ["event", "summary", "document", "fact"]
        cited = [episode.pick(*types, inside=inside) for _ in range(draw.choice([1, 1, 2]))]
        options["sources"] = [each.id for each in cited if each]
    receipt = write(episode, path, "assert_fact", name if by_name else entity_of(known), predicate, value, **options)
    if is_plain:
        value = thing_of(other) if other else value
        episode.records.append(Assertion(receipt.ids[0], path, Thing(name, home), predicate, value, start, end))


def thing_of(known):
    return Thing(known.node.text, known.home)


def define(episode):
    rule = Definition(episode.random.choice(WORLDS), episode.random.choice("ppq"), episode.chance(0.7))
    write(episode, rule.world, "define", rule.predicate, single=rule.single, refusals=())
    episode.records.append(rule)


def _assertion(episode, known):
    return next((each for each in episode.records if isinstance(each, Assertion) and each.id == known.id), None)


def _target(episode):
    return episode.pick("fact") if episode.is_plain or episode.chance(0.5) else episode.pick()


def retire(episode):
    if known := _target(episode):
        day = episode.random.choice(DAYS[:-1])
        if fact := _assertion(episode, known):
            episode.records.append(Retirement(fact, day := max(day, fact.start + 1)))
        at = episode.time_of(day) if fact or episode.chance(0.8) else None
        write(episode, _changing(episode, known), "retire", known.id, at=at)


def retract(episode):
    if known := _target(episode):
        write(episode, _changing(episode, known), "retract", known.id)
        episode.records += [Retraction(fact)] if (fact := _assertion(episode, known)) else []


def amend(episode):
    if (known := episode.pick("event", "fact")) is None:
        return
    text = _text(episode) if known.type == "event" else episode.random.choice([*episode.values, episode.token()])
    options = {"metadata": {"tag": episode.token()} if episode.chance(0.4) else None, "vector": _vector(episode)}
    text = None if any(options.values()) and episode.chance(0.6) else text
    if receipt := write(episode, _changing(episode, known), "amend", known.id, text, **options):
        episode.amends[receipt.ids[0]] = known.id


def link(episode):
    source, name = episode.pick(), episode.random.choice(EDGES[:5] if episode.chance(0.7) else EDGES)
    target = source and episode.pick(*[source.type] * episode.chance(0.5), but=source)
    path = episode.around(source.home) if source and episode.chance(0.3) else ()
    if target and write(episode, path, "link", source.id, name, target.id):
        episode.edges.append((episode.step, source.id, name, target.id))


def place(episode):
    """Shows a node, or a whole world, to a world that is not its own, or to a node that may later be erased."""
    known, path, other = episode.pick(), *episode.random.sample(WORLDS[1:], 2)
    if known is not None:
        folder = episode.pick("event", "document", "fact", inside=path) if episode.chance(0.4) else None
        shown = episode.world(other) if episode.chance(0.7 if folder else 0.2) else known.id
        triple = folder.id if folder else episode.world(path), "contains", shown
        episode.has_placed = True
        if write(episode, (), "link", *triple):
            episode.edges.append((episode.step, *triple))


def unlink(episode):
    known, edge = episode.pick("fact", "summary"), episode.pick_from(episode.edges, lambda edge: str(edge[0]))
    if known and known.node and known.id in episode.nodes and episode.chance(0.4):
        edge = next(((0, *each) for each in episode.world((), episode.db).edges(known.id)), None)
    if edge is not None:
        write(episode, (), "unlink", *edge[1:])


def merge(episode):
    first = episode.pick("entity", inside=HOMES[0] if episode.chance(0.6) else ())
    if (second := episode.pick("entity", but=first)) is None:
        entity(episode)
        second = episode.pick("entity", but=first)
    if not (first and second and write(episode, (), "link", first.id, "same_as", second.id)):
        return
    # None is listed if either entity is retracted.
    for proposal in (m for m in episode.world().merges(None) if {m.source.id, m.target.id} == {first.id, second.id}):
        write(episode, (), "accept_merge", proposal.id, refusals=())
        episode.merges.append((episode.step, proposal.id, pair := frozenset(map(thing_of, (first, second)))))
        episode.records.append(Merging(pair, True))


def undo_merge(episode):
    if merged := episode.pick_from(episode.merges, lambda merged: str(merged[0])):
        write(episode, (), "undo_merge", merged[1])
        episode.records.append(Merging(merged[2], False))


def repeat(episode):
    """A keyed write again: the first ids, or else its key or something that it names is gone."""
    if (key := episode.pick_from(list(episode.keyed))) is None:
        return
    (path, verb, arguments, options), ids = episode.keyed[key]
    if episode.transaction:
        write(episode, path, verb, *arguments, **options)
        return
    stands, is_free = all(id in episode.nodes for id in ids), episode.freed.issuperset(ids)
    may_refuse = not (stands or is_free) or (verb == "assert_fact" and (episode.gone or episode.has_placed))
    refusals = REFUSALS if may_refuse else ()
    if (receipt := write(episode, path, verb, *arguments, refusals=refusals, **options)) and not is_free:
        assert receipt.ids == ids, f"A repeated key gave other ids: {receipt}"
        assert episode.asked_to_erase.isdisjoint(ids), "An erased key was accepted."


def erase(episode):
    """Return the nodes that must go."""
    known = _target(episode)
    if known is None or not write(episode, _changing(episode, known), "erase", [known.id]):
        return []
    if not episode.transaction and known.id in episode.nodes:
        episode.asked_to_erase.add(known.id)
    return [known.id]


def erase_all(episode):
    path = episode.random.choice([*WORLDS, ("a", "b"), ("c",)])
    write(episode, path, "erase_all", refusals=())
    episode.freed.update(id for call, ids in episode.keyed.values() if is_inside(call.path, path) for id in ids)
    return [each.id for each in episode.nodes.values() if is_inside(each.home, path)]


class _Abandoned(Exception):
    pass


def transaction(episode, writes):
    """Return whether it committed. If not, all that the episode noted of its writes is taken back."""
    noted = {name: getattr(episode, name).copy() for name in ("nodes", "records", "freed", "erased_tokens", "amends")}
    head = episode.db.head()
    episode.note("with db.transaction():")
    with suppress(_Abandoned, *() if episode.is_plain else REFUSALS):
        try:
            with episode.db.transaction() as episode.transaction:
                for each in writes:
                    each(episode)
                if episode.chance(0.15):
                    raise _Abandoned
            receipt: worlddb.Receipt = episode.transaction.receipt
        finally:
            episode.transaction = None
        episode.note(f"committed, as tx {receipt.tx}")
        return True
    episode.note("not committed")
    assert episode.db.head() == head, "A transaction that raised made a commit."
    vars(episode).update(noted)
    return False
