"""Reads as values, so that one can be put again later, or to a follower, a backup or a restored copy."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import worlddb
from model.episode import WORLDS, tokens_in
from model.plain_timelines import DAYS, is_inside

# The reads that rank, which a past `known_at` does not fix.
RANKED = ("search", "recall")


class Question(NamedTuple):
    path: tuple
    verb: str
    arguments: tuple = ()
    options: Mapping = MappingProxyType({})

    def at(self, known_at):
        return self._replace(options=self.options | {"known_at": known_at})

    def __repr__(self):
        options = (f"{name}={value!r}" for name, value in self.options.items() if value is not None)
        return f"world({'/'.join(self.path)!r}).{self.verb}({', '.join([*map(repr, self.arguments), *options])})"


def entity_of(known):
    return worlddb.Entity(known.id, known.node.text if known.node else "promised", None)


def answer(episode, question, db=None):
    """A read may raise only for naming what is not there, or a name that fits several entities."""
    path, verb, arguments, options = question
    world = episode.world(path, db)
    try:
        if verb == "query":
            return world.query(*arguments).as_of(**options).traverse(direction="both", depth=2).run()
        found = getattr(world, verb)(*arguments, **options)
    except worlddb.NotFound:
        if verb in ("list", "count", "merges", "versions", *RANKED):
            raise
        return None
    except worlddb.InvalidInput as error:
        if verb not in ("history", "identity") or not isinstance(arguments[0], str):
            raise
        return type(error)
    return (found.reason, found.text, found.evidence) if verb == "recall" else found


def ask(episode, question, db=None):
    episode.asked = question
    found = answer(episode, question, db)
    if episode.erased_tokens:
        assert not tokens_in(found) & episode.erased_tokens, f"Erased text is in {found}"
    return found


def any_question(episode):
    draw, node, entity = episode.random, episode.pick(), episode.pick("entity")
    when = {"valid_at": episode.time_of(draw.choice([*DAYS, None, None, None]))}
    path, word = draw.choice(WORLDS), draw.choice(["tea", "rain", episode.names[0]])
    questions = [
        Question(path, "list", (), when | {"include_superseded": episode.chance(0.5)}),
        Question(path, "list", (), when | {"type": draw.choice(["summary", "fact"])}),
        Question(path, "count", (), when),
        Question(path, "merges", (None,)),
        Question(path, "versions", ("plan",)),
        Question(path, "get", (), {"name": "plan"}),
        Question(path, "search", (word,), when | {"exact": True}),
        Question(path, "recall", (word,), when),
    ]
    if node is not None:
        path = episode.around(node.home)
        questions += [
            Question(path, "get", (node.id,)),
            Question(node.home, "get", (), {"key": node.node.key or "none"}),
            Question(path, "edges", (node.id,), {"direction": "both"}),
            Question(path, "query", (node.id,), when),
        ]
    if entity is not None:
        path, subject = episode.around(entity.home), draw.choice([entity_of(entity), entity.node.text])
        asked = subject, draw.choice("pppq")
        questions += [Question(path, "identity", (subject,)), Question(path, "history", asked)]
        questions += [Question(path, "state", asked, when)] * 3
    return draw.choice(questions)


def timelines(episode):
    """Up to a dozen of: a world, with an entity that it may see and a predicate said of that."""
    every = list(_timelines(episode))
    return every if len(every) <= 12 else episode.random.sample(every, 12)


def _timelines(episode):
    known = episode.nodes.values()
    facts = [each.node.fact for each in known if each.type == "fact"]
    for entity in (each for each in known if each.type == "entity"):
        predicates = dict.fromkeys(fact.predicate for fact in facts if fact.subject == entity.node.text)
        for path in WORLDS:
            if episode.has_placed or is_inside(entity.home, path):
                yield from ((path, (entity_of(entity), predicate)) for predicate in predicates)
