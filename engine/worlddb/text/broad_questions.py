"""Tells a question that asks for all that is known of someone, or for what has changed, from one that has a topic.

Such a question is a cue, a subject and a time, and otherwise only words that name no topic. The words are English.
"""

import re
from typing import Literal, NamedTuple

from worlddb.text.timing import split_period
from worlddb_ledger import Moment

_CHARACTERS_MAX = 200
_CUES = re.compile(
    r"about|know|remember|learn|profile|summar|overview|descri|introduc|background|info|detail|facts|\blike\b"
    r"|\bwho(?: am| is| was|['’]s)|kind of|sort of|\bon\b|chang|\bnews?\b|differen|update|catch"
)
_WORD = re.compile(r"\w+(?:['’.-]\w+)*")
_SMALL = """a again all am an and any anything are at be been bit brief briefly but by can could did do does everything
    exactly far for from get give go got had has have hello hey hi honestly how i i'd i'm i've if important in is it
    just key let's list little main me most much need now of ok okay on over please quick quickly really right share
    short should show so some something summarise summarize summary tell that the there there's thing things think to u
    up us want was we we've well were what what's whats which would you you've your"""
_OF_A_PROFILE = """about actually already as background basics chats conversations currently describe description
    details earlier essentials facts file found gathered heard info information introduce kind know knowledge known
    knows learned learnt like memories memory more noted our out overview past person picked previous profile recall
    record remember remembered remind rundown saved shared sort stored stuff told who who's"""
_OF_CHANGES = """about big catch change changed changes changing chatted circumstances days different during
    happened last lately latest life major myself new news past recent recently since situation spoke talked then these
    time update updated updates user with"""
_PROFILE_WORDS, _CHANGE_WORDS = (frozenset(f"{_SMALL} {own}".split()) for own in (_OF_A_PROFILE, _OF_CHANGES))
_SELF = frozenset({"i", "me", "my", "myself", "my life", "us", "user", "the user", "this user", "this person"})
_NAME = r"(?P<who>[\w'’.-]+(?: [\w'’.-]+){0,3}?)"
_END = (
    r"(?: (?:so far|again|to you|already|now|please|as a person"
    r"|from [\w ]*(?:chat|conversation)s?|in (?:your )?memory))*$"
)
# Where a subject stands. "What does Nia know?" has the same words as "What do you know of Nia?", and asks otherwise.
_PROFILE_FORMS = [
    re.compile(form.replace("NAME", _NAME) + _END)
    for form in (
        r"\bwho NAME (?:am|is)",
        r"\b(?:about|(?:know|remember|profile|summary|overview|description|info|information|background|details"
        r"|facts|file|have|got|rundown|brief me) (?:of|on|for)) NAME",
        r"\b(?:describe|summari[sz]e|introduce|you (?:know|remember)|who (?:am|is|was)|who's) NAME",
        r"\b(?:kind|sort) of person (?:am|is) NAME",
        r"\bwhat(?: am| is|'s) NAME like",
        r"(?<!\S)(?!(?:what|is|in|me|show|give|summari[sz]e|tell|about)\b)NAME(?:'s)? (?:profile|background)",
    )
]
_OF_NOBODY = re.compile(r"^(?:what|how much) (?:do|have) you (?:already )?(?:know|remember|learn(?:ed|t))" + _END)
_CHANGE_CUE = re.compile(
    r"\b(?:changed|changes|changing|different|updates?|news|catch (?:me|us) up|did .*change)\b"
    r"|\b(?:is|what's|whats|anything|something) new\b"
)
_OWN_LIFE = re.compile(r"\b(?:my|the user's) (?:life|situation|circumstances|latest|recent|news|updates|changes)\b")
_COMPARED = re.compile(r"\bcompared (?:to|with)\b", re.IGNORECASE)
_CHANGE_SUBJECT = re.compile(r"\b(?:about|for|with|on|in|of|from|has|have|did|to)$")
# These ask for the asker's own view of someone, which is a topic.
_OWN_VIEW = re.compile(r"\bi(?:'ve)? (?:like|think|tell|told|share|shared)\b|\bwhat (?:do|did) you think (?:of|about)")


class Broad(NamedTuple):
    kind: Literal["profile", "changes"]
    # In lower case, or None for the one who asks. It may be no name at all.
    subject: str | None
    period: tuple[int, int] | None = None


def read_broad(text: str, asked_at: Moment) -> Broad | None:
    if len(text) > _CHARACTERS_MAX or not _CUES.search(lowered := text.lower()):
        return None
    if _CHANGE_CUE.search(_plain(lowered)):
        return _read_changes(text, asked_at)
    plain = _plain(lowered)
    if _OF_NOBODY.match(plain):
        return Broad("profile", None)
    for found in filter(None, (form.search(plain) for form in _PROFILE_FORMS)):
        rest = plain[: found.start("who")] + plain[found.end("who") :]
        others = set(rest.split())
        if others <= _PROFILE_WORDS and found["who"] in _SELF and "i like" not in rest:
            return Broad("profile", None)
        if others <= _PROFILE_WORDS and not _OWN_VIEW.search(rest):
            return Broad("profile", found["who"].removesuffix("'s"))
    return None


def _read_changes(text: str, asked_at: Moment) -> Broad | None:
    period, rest = split_period(_COMPARED.sub("since", text), asked_at)
    words = _OWN_LIFE.sub("life", _plain(rest.lower())).split()
    others = [place for place, word in enumerate(words) if word not in _CHANGE_WORDS]
    if not others:
        return Broad("changes", None, period)
    name = " ".join(words[others[0] : others[-1] + 1])
    is_subject = name.endswith("'s") or _CHANGE_SUBJECT.search(" ".join(words[: others[0]]))
    return Broad("changes", name.removesuffix("'s"), period) if is_subject else None


def _plain(lowered: str) -> str:
    return " ".join(_WORD.findall(lowered)).replace("’", "'")
