"""Questions to tune on: the labelled ones, and some made from the same histories."""

import json
import random
import re
from collections import Counter

from msgspec.structs import replace

from worlddb.surfaces.evaluation.sets import Labelled

from .everyday import PAIRS

LOOKUPS_PER_SET = 150
SMALL_WORLDS_PER_SET = 120


def read_messages(history):
    with history.file.open(encoding="utf-8-sig") as file:
        return [json.loads(line) for line in file if line.strip()]


def name_swapped(histories, place):
    """The previous history's questions with this one's speakers in them, if any. Nothing here should answer."""
    theirs, ours = (
        list(dict.fromkeys(each["speaker"] for each in read_messages(histories[at]) if each.get("speaker")))
        for at in (place - 1, place)
    )
    if len(histories) < 2 or len(theirs) != len(ours):
        return []
    names = dict(zip(theirs, ours, strict=True))
    pattern = re.compile("|".join(map(re.escape, names)) or "(?!)")
    return [
        Labelled(
            histories[place].name,
            pattern.sub(lambda name: names[name[0]], each.question),
            [],
            False,
            each.asked_at,
            "name-swapped" if ours else "misplaced",
        )
        for each in histories[place - 1].questions
        if each.answerable
    ]


def lookups(history, count):
    """One to three words that only one message has. They keep the priors from outweighing an exact match."""
    seeded, messages = random.Random(history.name), read_messages(history)
    words = [set(re.findall(r"[a-z]{5,}", each["content"].lower())) for each in messages]
    # By their first letters, so that no other form of the word is elsewhere.
    holders = Counter(stem for own in words for stem in {word[:4] for word in own})
    rare = [
        (each["key"], sorted(w for w in own if holders[w[:4]] == 1)) for each, own in zip(messages, words, strict=True)
    ]
    rare = [(key, own) for key, own in rare if own]
    return [
        Labelled(history.name, " ".join(seeded.sample(own, min(len(own), seeded.randint(1, 3)))), [key])
        for key, own in seeded.sample(rare, min(count, len(rare)))
    ]


def small_worlds(histories):
    """Yield (messages, question): a question's evidence among others, or only others, three messages in all."""
    seeded = random.Random(0)
    pairs = [
        (at, q) for at, each in enumerate(histories) for q in each.questions if q.answerable and len(q.evidence) <= 2
    ]
    for place, question in seeded.sample(pairs, min(SMALL_WORLDS_PER_SET, len(pairs))):
        messages = read_messages(histories[place])
        evidence = [each for each in messages if each["key"] in question.evidence]
        sessions = {each.get("session") for each in evidence}
        others = [each for each in messages if each.get("session") not in sessions]
        if len(others) >= 3:
            yield evidence + seeded.sample(others, 3 - len(evidence)), question
            yield seeded.sample(others, 3), replace(question, answerable=False, category="small", evidence=[])


def everyday_worlds():
    """Yield (messages, question) as `small_worlds` does, from the everyday memories."""
    seeded = random.Random(0)
    for place, (memory, question) in [*enumerate(PAIRS)] * 3:
        others = seeded.sample([other for other, _ in PAIRS if other != memory], 3)
        yield [memory, *others[:2]], Labelled(str(place), question)
        yield others, Labelled(str(place), question, answerable=False)


def small_lookups(histories):
    """Yield (messages, question): a word of one message among three, however little of its meaning it carries."""
    seeded = random.Random(0)
    for history in histories[:5]:
        messages = read_messages(history)
        for question in lookups(history, 8):
            yield [each for each in messages if each["key"] in question.evidence] + seeded.sample(messages, 2), question
