"""What must be true of a store after any calls."""

from collections import Counter
from contextlib import contextmanager

from msgspec.structs import replace

import worlddb
from model.episode import WORLDS, tokens_in
from model.plain_timelines import DAYS, Assertion, PlainTimeline
from model.questions import RANKED, Question, any_question, ask, entity_of, timelines
from model.writes import thing_of


def check_plain_rules(episode, records, known_at=None):
    """`history` and `state` are what brute force makes of the records."""
    if (
        fact := episode.pick_from([each for each in episode.records if isinstance(each, Assertion)][-4:], _start)
    ) is None:
        return
    path, day = episode.around(fact.world), episode.random.choice(DAYS)
    plain = PlainTimeline(records, path, fact.subject, fact.predicate)
    (subject,) = (each for each in episode.nodes.values() if each.node.text == fact.subject.name)
    asked = episode.random.choice([fact.subject.name, entity_of(subject)]), fact.predicate

    def meaning(value):
        return plain.meaning(thing_of(episode.nodes[value.id]) if isinstance(value, worlddb.Entity) else value)

    periods, wanted = ask(episode, Question(path, "history", asked).at(known_at)), plain.history()
    found = [(meaning(p.value), *map(episode.day_of, (p.valid_from, p.valid_to)), frozenset(p.ids)) for p in periods]
    assert Counter(found) == Counter(wanted), f"The plain rules give {wanted}, not {found}"
    assert found == sorted(found, key=lambda period: period[1]), f"Not by start: {found}"

    held = {value: ids for value, start, end, ids in wanted if start <= day and (end is None or day < end)}
    reason = "UNRESOLVED_CONFLICT" if plain.single and len(held) > 1 else None if held else "NO_EVIDENCE"
    state = ask(episode, Question(path, "state", asked, {"valid_at": episode.time_of(day)}).at(known_at))
    # A state cites what had started by then, of the periods that hold.
    started = {each.id for each in records if isinstance(each, Assertion) and each.start <= day}
    cited = {node.id for node in (state.conflicts if reason else state.evidence)}
    found = state.reason, Counter(map(meaning, state.values)), cited
    wanted = reason, Counter([] if reason else list(held)), set().union(*held.values()) & started
    assert found == wanted, f"The plain rules give {wanted}, not {found}"
    episode.stores.counts[reason or "SUPPORTED"] += 1


def _start(fact):
    return f"{fact.subject} {fact.start}"


def check_listing(episode):
    """`count`, `list` and each node's `status` agree."""
    path, day = episode.random.choice(WORLDS), episode.random.choice([*DAYS, None, None, None])
    options = {"valid_at": episode.time_of(day), "type": "summary" if episode.chance(0.15) else None}
    options["known_at"] = episode.random.choice(episode.moments).tx if episode.chance(0.3) else None
    held = ask(episode, Question(path, "list", (), options | {"limit": 9999})).nodes
    every = ask(episode, Question(path, "list", (), options | {"limit": 9999, "include_superseded": True})).nodes
    check_same(held, [node for node in every if node.status == "HOLDS"], "list, and the nodes that say they hold,")
    check_same(len(held), ask(episode, Question(path, "count", (), options)), "list and count")


def check_disputes(episode):
    """A query finds a fact disputed only if `state` does."""
    if (fact := episode.pick("fact")) is None or fact.id not in episode.nodes:
        return
    if episode.world().get(fact.id).status != "HOLDS":
        return
    found = episode.world().query(fact.id).traverse("contradicts").run()
    if any(edge.type == "contradicts" and fact.id in edge for edge in found.edges):
        about = episode.world().query(fact.id).include_superseded().traverse("about").run()
        named = {edge.target for edge in about.edges if (edge.source, edge.type) == (fact.id, "about")}
        subjects = [n for n in about.nodes if n.id in named and n.status != "RETRACTED"]
        asked = [(worlddb.Entity(n.id, n.text, None), fact.node.fact.predicate) for n in subjects]
        states = [ask(episode, Question((), "state", each)) for each in asked]
        is_named = fact.node.fact.subject in [n.text for n in subjects]
        assert any(state.conflicts for state in states) or not is_named, f"Only a query finds {fact.id} disputed."


def remember_an_answer(episode):
    if (question := any_question(episode)).verb not in RANKED:
        moment = episode.moments[-1]
        question = question.at(moment.recorded_at if episode.chance(0.2) else moment.tx)
        episode.past.append((question, ask(episode, question)))


def check_past(episode):
    """An answer at a past `known_at` never changes. It is asked once more, before anything is erased."""
    while episode.past:
        question, then = episode.past.pop()
        check_same(then, ask(episode, question), "The answers then and now")


def check_answers_alike(episode, other, name, *, has_same_log=True, count=12):
    for _ in range(count):
        question, moment = any_question(episode), episode.random.choice(episode.moments)
        if episode.chance(0.3):
            question = question.at(moment.tx if has_same_log else moment.recorded_at)
        check_same(ask(episode, question), ask(episode, question, other), f"The store and {name}")


def check_same(first, second, what):
    """Names only the part that differs."""
    if first == second:
        return
    if type(first) is type(second):
        if isinstance(first, list | tuple) and len(first) == len(second):
            for one, other in zip(first, second, strict=True):
                check_same(one, other, what)
        if getattr(first, "id", None) == getattr(second, "id", None):
            for field in getattr(first, "__struct_fields__", ()):
                check_same(
                    getattr(first, field), getattr(second, field), f"{what} ({getattr(first, 'id', '')}.{field})"
                )
    brief = ([getattr(e, "id", e) for e in each] if isinstance(each, list) else each for each in (first, second))
    raise AssertionError("{} differ:\n  {}\n  {}".format(what, *brief))


def check_files(path, erased_tokens):
    for file in [path] if path.is_file() else path.rglob("*"):
        try:
            left = tokens_in(file.read_bytes()) & erased_tokens
        except (IsADirectoryError, FileNotFoundError):
            continue
        assert not left, f"{file.name} holds erased text: {sorted(left)}"


@contextmanager
def bringing_nothing_back(episode):
    """No value comes to hold, at any valid time, in any world. What is left of the past keeps its fields."""
    known_at = episode.random.choice(episode.moments).tx if episode.chance(0.25) else None
    when = {"valid_at": episode.time_of(episode.random.choice([*DAYS, None, None, None]))}
    questions = [Question(path, "history", asked) for path, asked in timelines(episode)]
    questions += [Question(q.path, "state", q.arguments, when) for q in questions if episode.chance(0.2)]
    questions += [
        Question(episode.random.choice(WORLDS), "list", (), when | {"include_superseded": True, "limit": 999})
    ]
    before = [(question.at(known_at), ask(episode, question.at(known_at))) for question in questions]
    yield
    for question, was in before:
        if not (now := ask(episode, question)):
            continue
        if question.verb == "history":
            for period in now:
                assert any(_covers(each, period) for each in was or ()), f"{period} holds, and before only {was}"
        elif question.verb == "state":
            assert not now.values or was.values or was.conflicts, f"{now.values} hold, and before {was.reason}"
        else:
            nodes = {node.id: node for node in was.nodes}
            for node in now.nodes:
                check_same(old := nodes.get(node.id), old and replace(node, status=old.status), "Before and after")
                assert old and (node.fact or node.status != "HOLDS" or old.status == "HOLDS"), f"{node.id} holds again"


def _covers(outer, inner):
    ends_in_it = outer.valid_to is None or (inner.valid_to is not None and inner.valid_to <= outer.valid_to)
    return outer.valid_from <= inner.valid_from and ends_in_it and not set(outer.ids).isdisjoint(inner.ids)


@contextmanager
def keeping_what_holds(episode, events_before):
    """Every `state` and listing stays, but for old events, repeats, and entities that only facts had named."""
    questions = [Question(path, "state", asked) for path, asked in timelines(episode)]
    questions += [Question(path, "list", (), {"limit": 9999}) for path in WORLDS]
    before = [(question, ask(episode, question)) for question in questions]
    histories = {
        q.arguments: ask(episode, Question((), "history", q.arguments))
        for q in questions
        if q.verb == "state" and not q.path
    }
    repeats = {id for periods in histories.values() for period in periods or () for id in period.ids[1:-1]}
    ends = [edge[1] for edge in episode.edges if edge[2] == "causes" and edge[1] in episode.nodes]
    causes = [episode.world().query(end).traverse("causes") for end in ends[-2:]]
    effects = [(query, {node.id for node in query.run().nodes if node.type == "event"}) for query in causes]
    yield
    for end, (query, was) in zip(ends[-2:], effects, strict=True):
        # A successor in another world or session does not inherit.
        if end in episode.nodes and not any(edge[2] == "supersedes" for edge in episode.edges) and not events_before:
            left = {id for id in was if id in episode.nodes and episode.nodes[id].node.status == "HOLDS"}
            assert left <= {node.id for node in query.run().nodes}, f"What {end} causes has changed."

    def may_go(node):
        is_old = node.type == "event" and events_before and (node.at or node.recorded_at) < events_before
        return node.id in episode.gone and (
            is_old or node.id in repeats or (node.type == "entity" and node.id not in episode.named)
        )

    for question, was in before:
        now = ask(episode, question)
        if question.verb == "list":
            check_same([node for node in was.nodes if not may_go(node)], now.nodes, "Before and after retention")
        elif now is not None or (was is not None and was.reason != "NO_EVIDENCE"):
            if any(node.id in repeats and node.id in episode.gone for node in (*was.evidence, *was.conflicts)):
                was, now = _without_thinned(was, episode.gone, now), _without_thinned(now, (), now)
            check_same(was, now, "Before and after retention")


def _without_thinned(state, gone, left):
    """Each fact that is not `gone`, and those of the sources that are still cited in `left`."""
    cited = {node.id for node in left.evidence}
    evidence = {node.id for node in state.evidence if (node.id not in gone if node.fact else node.id in cited)}
    return state.reason, state.values, evidence, [node.id for node in state.conflicts if node.id not in gone]


def check_erased(episode, asked, lost, before):
    """What was named is gone, with the wordings that it had replaced. No other event is."""

    def first_wording(id):
        return first_wording(episode.amends[id]) if id in episode.amends else id

    for id in asked:
        assert id not in episode.nodes, f"{id} is not erased"
        old = episode.amends.get(id)
        assert id not in lost or before.get(old) != "AMENDED" or old in lost, f"The earlier wording {old} is left"
    lines = set(map(first_wording, asked))
    assert not (others := [id for id in lost if lost[id].type == "event" and first_wording(id) not in lines]), others
