"""`profile`: the facts that hold of someone, and the most lasting things that they said, on as many matters as fit."""

from itertools import chain, islice, zip_longest

from pyroaring import BitMap

from worlddb.core.snapshot import Snapshot
from worlddb.read.facts.authority import Authority
from worlddb.read.facts.holding import fact_for, timelines_of
from worlddb.read.overview.choosing import manner, varied, wanted
from worlddb.read.overview.packing import Offer, Overview
from worlddb.read.overview.sequels import Sequels
from worlddb.read.overview.subjects import Subject, find_subject
from worlddb.read.overview.weighing import Scales
from worlddb.read.select.selection import Reading
from worlddb.requests import GetProfile
from worlddb.results import Reason, Recall

# Below this a turn is chatter, and stays out however much room there is.
_WORTH_MIN = 0.05
_NEWS = 0.1
# Of timelines on which nothing holds any more, a profile passes over this many.
_ENDED_MAX = 1000


def profile(snapshot: Snapshot, request: GetProfile) -> Recall:
    authority = Authority(Reading(snapshot, request.filter))
    overview = Overview(authority, "profile", request.max_tokens, request.count_tokens)
    if (subject := find_subject(authority, request.subject)) is None:
        return overview.refuse(Reason.AMBIGUOUS_ENTITY)
    return profile_of(overview, subject)


def profile_of(overview: Overview, subject: Subject) -> Recall:
    authority = overview.authority
    facts = [offer for own in subject.facts for offer in _holding(authority, own, overview.lines_max)]
    scales = Scales(authority.reading)
    weighed = scales.weigh(subject.statements)
    worth = weighed.lasting + manner(weighed) + _NEWS * weighed.news.clip(0, 1)
    is_wanted = wanted(weighed, worth >= _WORTH_MIN)
    if not facts and not is_wanted.any():
        return overview.refuse(Reason.NO_EVIDENCE, "nothing lasting is known of them in this world.")
    statements = (([node], gain) for node, gain in varied(weighed, worth, is_wanted))
    return overview.pack(
        Sequels(authority.reading, scales, subject.statements), facts, statements, int(is_wanted.sum())
    )


def _holding(authority: Authority, facts: BitMap, most: int) -> list[Offer]:
    """The latest value of each timeline, then the one before, so that one long list does not crowd out the rest."""
    timelines = islice(timelines_of(authority, facts), most + _ENDED_MAX)
    held = islice(filter(None, map(authority.holding, timelines)), most)
    periods = filter(None, chain.from_iterable(zip_longest(*map(reversed, held))))
    found = filter(None, (fact_for(authority, period, facts) for period in periods))
    return [([fact], 1.0) for fact in islice(found, most)]
