"""What a date rule is, and what it may know of the phrase that it reads."""

import re
from collections.abc import Callable, Iterable
from datetime import date
from functools import cached_property
from typing import NamedTuple

from worlddb.text.dates.days import Days, Lean
from worlddb_ledger import DAY_US

# The cue that stands for any four digits.
DIGITS = "four_digits"
# A word boundary that also holds beside a script with no spaces.
START, END = "(?<![0-9a-zß-ÿ_])", "(?![0-9a-zß-ÿ_])"

_CONTEXT = 100
_CLAUSE_END = re.compile(r"[.!?;](?:\s|$)|\n")
_TENSE = re.compile(
    r"""(?P<future>'ll\b|\b(?:will|won't|shall|gonna|going\ to|let's|see\ you|upcoming|coming\ up|due|scheduled|booked
        |plan(?:s|ning|ned)?\ (?:to|on|for|an?)|(?:want|hope|hoping|need|have|has|excited)\ to|can't\ wait|remind\ me
        |looking\ forward|(?:is|are|starts|begins|opens)(?=\ (?:on|in)\b|\ $)|(?:am|'m|'re|is|are)\ [a-z]{2,}ing)\b)
    |(?P<past>\b(?:was|were|did|didn't|had|been|went|got|saw|met|took|made|came|left|bought|sold|ran|won|lost|gave|began
        |found|told|said|sent|spent|paid|flew|drove|ate|wrote|built|broke|fell|felt|held|since|back\ in
        |[a-z]{2,}(?<!e)(?<!excit)(?<!interest)ed)\b)""",
    re.VERBOSE,
)


class Phrase(NamedTuple):
    """A match in the lower-cased text. `now_us` counts local time from the start of the day whose ordinal is 0."""

    match: re.Match[str]
    text: str
    now_us: int | None
    offset_s: int

    def group(self, name: str) -> str:
        """Return what a group matched; nothing, too, if the rule has no such group."""
        return (self.match[name] or "") if name in self.match.re.groupindex else ""

    def is_capitalised(self, name: str) -> bool:
        return self.text[self.match.start(name)].isupper()

    def today(self, hours_later: float = 0) -> date:
        """Return the speaker's date, or raise ValueError if there is none."""
        if self.now_us is None:
            raise ValueError("a relative date needs an anchor")
        return date.fromordinal((self.now_us + round(hours_later * (DAY_US // 24))) // DAY_US)

    def follows(self, pattern: re.Pattern[str]) -> bool:
        """Say whether the words just before match `pattern`, which ends in `$`."""
        return pattern.search(self.match.string, max(0, self.match.start() - 16), self.match.start()) is not None

    def precedes(self, pattern: re.Pattern[str]) -> bool:
        return pattern.match(self.match.string, self.match.end(), self.match.end() + 32) is not None

    def lean(self) -> Lean:
        """Return the tense of the sentence, by the nearest English sign of one before the phrase, else after it."""
        start, end = self.match.span()
        before = _CLAUSE_END.split(self.match.string[max(0, start - _CONTEXT) : start])[-1]
        after = _CLAUSE_END.split(self.match.string[end : end + _CONTEXT])[0]
        signs = [*_TENSE.finditer(before)][-1:] or [*_TENSE.finditer(after)]
        return Lean(signs[0].lastgroup) if signs else Lean.NEAREST


class Rule:
    """A pattern that is tried only near its cues. `read` returns None where the words turn out to be no date."""

    def __init__(self, cues: Iterable[str], source: str, read: Callable[[Phrase], Days | None]) -> None:
        self.cues = frozenset(cues)
        self.read = read
        self._source = source

    # Compiling them all would add to the start of every command.
    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self._source)


def words_rule(cues: Iterable[str], source: str, read: Callable[[Phrase], Days | None]) -> Rule:
    """Return a rule on whole words, in which a space also matches a line break or a doubled space."""
    return Rule(cues, START + "(?:" + source.replace(" ", r"(?:\s{1,2})") + ")" + END, read)


def any_of(words: Iterable[str]) -> str:
    return "|".join(sorted(words, key=lambda word: (-len(word), word)))


def numbered(names: str, first: int = 1) -> dict[str, int]:
    """Number a list of words, in which a slash separates the spellings of one."""
    return {name: number for number, spellings in enumerate(names.split(), first) for name in spellings.split("/")}
