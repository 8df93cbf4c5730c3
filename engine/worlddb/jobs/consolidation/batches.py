"""A batch of summaries as a worker sees it: sources as they are stored, and in return nodes that are ready to store."""

from collections.abc import Mapping
from typing import NamedTuple

from worlddb.inputs.values import show_path
from worlddb.models.objects import name_of
from worlddb.requests import Path
from worlddb.results import Fact, Node, NodeStatus
from worlddb.write.items import PackedVectors
from worlddb_ledger import Body, Content, Kind, Moment, Parcel, Stored, sharing_gil

_SOURCE_CHARACTERS = 4000


class Job(NamedTuple):
    """One summary to write in `home`, in place of those that it `replaces`."""

    world: Path
    level: int
    home: int
    of_facts: bool
    sources: list[int]
    replaces: list[int]


class Order(NamedTuple):
    """The parcel has the jobs' sources and their homes."""

    jobs: list[Job]
    parcel: Parcel
    # A fact's value may be an entity, which only the store can look up.
    facts: dict[int, Fact | None]
    finds_mentions: bool


class Written(NamedTuple):
    body: Body
    attachment: PackedVectors | None
    # What the index needs of the text. Names and dates are left for later, unless the worker is remote.
    terms: bytes
    mentions: set[int] | None


def sources_of(order: Order, job: Job, nodes: Mapping[int, Stored]) -> list[Node]:
    world = show_path(job.world)
    return [_node(nodes[number], world, order.facts.get(number)) for number in sharing_gil(job.sources)]


def content_of(job: Job, nodes: Mapping[int, Stored], text: str, summarizer: object) -> Content:
    home, sources = nodes[job.home], map(nodes.__getitem__, job.sources)
    latest = max(sources, key=lambda stored: (stored.entry.at is not None, stored.entry.at or 0))
    at = None if latest.entry.at is None else latest.content().at or Moment(latest.entry.at)
    session = home.content().text if home.entry.kind is Kind.SESSION else None
    of = "facts" if job.of_facts else "events" if job.level == 1 else "summaries"
    about = {"level": job.level, "of": of, "by": name_of(summarizer)}
    return Content("summary", text, at=at, session=session, metadata=about, implied=True)


def _node(stored: Stored, world: str | tuple[str, ...], fact: Fact | None) -> Node:
    content, entry = stored.content(), stored.entry
    at = content.at or (None if entry.at is None else Moment(entry.at))
    return Node(
        entry.id.hex(),
        content.type,
        content.text[:_SOURCE_CHARACTERS],
        world,
        content.session,
        content.speaker,
        content.role,
        None if at is None else at.to_datetime(),
        Moment(stored.recorded_at).to_datetime(),
        content.key,
        content.metadata,
        fact,
        NodeStatus.HOLDS,
    )
