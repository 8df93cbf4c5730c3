"""Nodes by id, each with whether it holds, and its first sources."""

from typing import Any

from worlddb.core.snapshot import Snapshot
from worlddb.read.facts.authority import Authority
from worlddb.read.nodes import load_nodes, locate
from worlddb.read.select.selection import Reading
from worlddb.requests import InspectNodes

_SOURCES = 5


def inspect_nodes(snapshot: Snapshot, request: InspectNodes) -> list[dict[str, Any]]:
    reading = Reading(snapshot, request.filter)
    return describe_nodes(Authority(reading), [locate(reading, each) for each in request.ids])


def describe_nodes(authority: Authority, numbers: list[int]) -> list[dict[str, Any]]:
    described = []
    for number, node in zip(numbers, load_nodes(authority, numbers), strict=True):
        sources = load_nodes(authority, authority.support(number).sources[:_SOURCES])
        described.append({"node": node, "standing": standing_of(authority, number), "sources": sources})
    return described


def standing_of(authority: Authority, node: int) -> str:
    if not authority.reading.believes(node):
        return "retracted"
    return "holds" if authority.holds(node) else "does not hold"
