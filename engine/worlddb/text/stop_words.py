"""Says which words of a query carry its grammar and not its subject."""

import re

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


def stop_words_of(query: str) -> frozenset[str]:
    """Return the folded, unstemmed words to leave out of `query`: the stop words, less those it uses as names."""
    names = [] if query.isupper() else _NAME.findall(query)
    words = STOP_WORDS.difference(map(str.lower, names)) if names else STOP_WORDS
    return words | {(request[1] or request[2]).lower()} if (request := _REQUEST.match(query)) else words
