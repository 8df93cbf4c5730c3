"""Answers the questions to `recall` that have no topic to search for."""

from worlddb.core.snapshot import Snapshot
from worlddb.read.facts.authority import Authority
from worlddb.read.lanes.question import space_asked
from worlddb.read.overview.changes import changes_of
from worlddb.read.overview.packing import Overview
from worlddb.read.overview.profile import profile_of
from worlddb.read.overview.subjects import find_subject
from worlddb.read.select.selection import Reading
from worlddb.requests import Ask
from worlddb.results import Recall
from worlddb.text.broad_questions import read_broad
from worlddb_ledger import BEGINNING, DAY_US, DEFAULT_SPACE, Moment

_LATELY_US = 30 * DAY_US


def overview_asked(snapshot: Snapshot, request: Ask) -> Recall | None:
    """None unless the question asks for a profile or for changes, of the one who asks or of someone in this world."""
    authority = Authority(reading := Reading(snapshot, request.filter))
    asked_at = request.asked_at or Moment(reading.time)
    if request.space != DEFAULT_SPACE or (broad := read_broad(request.question, asked_at)) is None:
        return None
    space_asked(snapshot, request.space, request.vector)
    subject = find_subject(authority, broad.subject, if_present=broad.kind == "profile")
    if subject is None or (broad.subject and not (subject.statements.size or any(subject.facts))):
        return None
    overview = Overview(authority, broad.kind, request.max_tokens, request.count_tokens)
    if broad.kind == "profile":
        return profile_of(overview, subject)
    since, until = broad.period or _lately(reading, asked_at.us + 1)
    return changes_of(overview, broad.subject, subject, max(since, BEGINNING + 1), until)


def _lately(reading: Reading, until: int) -> tuple[int, int]:
    """The call's own range, or else the month up to the last memory, however long ago that was."""
    wanted = reading.filter
    until = wanted.until.us if wanted.until else until
    if wanted.since is not None:
        return wanted.since.us, until
    starts = reading.view.columns["starts"].take(reading.eligible(entities=False).nodes)
    return int(starts[starts < until].max(initial=BEGINNING)) - _LATELY_US, until
