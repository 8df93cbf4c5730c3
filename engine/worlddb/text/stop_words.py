"""Says which words of a query carry its grammar and not its subject."""

import re
from collections.abc import Iterable

from worlddb.text.languages import SMALL_WORDS, TELLING

_DETERMINERS = "a an the this that these those some any each every either neither both all such another other no"
_PRONOUNS = """i me my mine myself you your yours yourself yourselves he him his himself she her hers herself it its
    itself we us our ours ourselves they them their theirs themselves there here"""
_QUESTIONS = "what when where which who whom whose why how whether many much"
_AUXILIARIES = """am is are was were be been being do does did doing have has had having can cannot could will would
    shall should might must not isnt arent wasnt werent dont doesnt didnt havent hasnt hadnt cant couldnt wont wouldnt
    shouldnt whats"""
_PREPOSITIONS = """about after against among as at before between by during for from in into of on onto since through to
    toward towards until upon with within"""
_CONNECTIVES = "and or but nor so yet if then than because although though while also just very too ever please"
# Particles that stand alone beside a Latin word or a number, as in "USBの".
_PARTICLES = "の は が を に へ と で も や か 的 了 是 在 和 吗 呢 은 는 이 가 을 를 의 에 와 과 도"

STOP_WORDS = frozenset(
    " ".join([_DETERMINERS, _PRONOUNS, _QUESTIONS, _AUXILIARIES, _PREPOSITIONS, _CONNECTIVES, _PARTICLES]).split()
)

# Capitals can make a name of a stop word: "the US", "vitamin A", "ask Will". `re` skips quickly to a leading class.
_NAME = re.compile(
    r"[A-Z](?<!\w.)(?:[A-Z]{1,2}\b|(?<=\w A)\b|(?<=W)ill\b(?:(?<=\w Will)|(?!\s+(?:{})\b)))".replace(
        "{}", "|".join(["I", *_DETERMINERS.split(), *_PRONOUNS.split()])
    )
)
# A request for all that is known. Its verb is not what is asked about.
_REQUEST = re.compile(r"\s*(?:(tell) me|what do you (know|remember)) about\b", re.IGNORECASE)


_FOREIGN = frozenset[str]().union(*TELLING.values())


def language_of(query: str, words: Iterable[str]) -> str:
    """By the small words among its folded `words`. It is English unless it has more of another language's."""
    if _FOREIGN.isdisjoint(distinct := set(words)):
        return "english"
    counts = {name: len(distinct & SMALL_WORDS[name]) for name, own in TELLING.items() if not own.isdisjoint(distinct)}
    language = max(counts, key=counts.__getitem__)
    # One is enough for a question. In keywords it may be part of a name, as in "Los Angeles".
    least = 1 if query.rstrip().endswith("?") and len(distinct) <= 3 else 2
    return language if counts[language] >= max(least, len(distinct & STOP_WORDS) + 1) else "english"


def stop_words_of(query: str, words: Iterable[str]) -> frozenset[str]:
    """Return which of its folded, unstemmed `words` to leave out: the stop words, less those it uses as names."""
    if (language := language_of(query, words)) != "english":
        return SMALL_WORDS[language]
    names = [] if query.isupper() else _NAME.findall(query)
    small = STOP_WORDS.difference(map(str.lower, names)) if names else STOP_WORDS
    return small | {(request[1] or request[2]).lower()} if (request := _REQUEST.match(query)) else small
