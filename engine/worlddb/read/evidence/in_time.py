"""Puts the candidates in the order that a question's time asks: by its period, first or last, or what holds."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from worlddb.index.arrays import Array
from worlddb.index.tags import Tag
from worlddb.read.evidence.bearing import or_on_date
from worlddb.read.evidence.gate import cosine_scale
from worlddb.read.evidence.later import follow, is_statement
from worlddb.read.evidence.periods import bound
from worlddb.read.evidence.repeats import Run, find_repeats, keys_of
from worlddb.read.rank.candidates import Pool
from worlddb.read.rank.weights import NOTED_FROM
from worlddb_ledger import BEGINNING, FOREVER, Kind

# A candidate is the best one's peer if its cosine is within this, and it has as much of the question's words.
_PEER_COSINE = 0.15
_HOPS = 3
_FOLLOWERS_PACKED = 5


@dataclass
class Arranged:
    """`nodes` is in the order in which they are packed."""

    nodes: list[int]
    runs: dict[int, Run] = field(default_factory=dict)
    # For a statement, the later one that may have taken its place.
    later: dict[int, int] = field(default_factory=dict)
    # If the first node is only guessed to be an update, the candidate that was best without it.
    best: int | None = None
    # The candidates that were left out, under the reason.
    dropped: dict[str, list[int]] = field(default_factory=dict)


class Arranger:
    def __init__(self, pool: Pool, fused: Array, on_topic: Array, is_reply: Array) -> None:
        """The masks and the scores have an item for each node of the pool."""
        self._pool, self._layout, self._timing = pool, pool.layout, pool.question.timing
        self._on_topic, self._is_reply, self._fused = on_topic, is_reply, fused
        self._starts = pool.layout.starts(pool.reading.view)
        self._events = pool.reading.view.tagged(Tag.KIND.of(Kind.EVENT))
        self._period = BEGINNING, FOREVER

    def arrange(self, places: Array, depth: int) -> Arranged:
        """`places` are those of the candidates that bear on the question, best first."""
        timing, nodes, arranged = self._timing, self._layout.nodes, Arranged([])
        before, is_carried = places, False
        places = self._widened(places) if self._layout.has_repeats else places
        if timing.period is not None:
            places, self._period, is_carried = bound(self._pool, self._fused, self._on_topic, places, timing.period)
            arranged.dropped["another time"] = nodes[np.setdiff1d(before, places)].tolist()
        if self._layout.has_repeats:
            before, places = np.intersect1d(before, places), self._distinct(places)[:depth]
            arranged.dropped["repeats"] = nodes[np.setdiff1d(before, places)].tolist()
        if not len(places):
            return arranged
        arranged.nodes = nodes[places].tolist()
        peers = self._peers(int(places[0])) if timing.order or self._layout.has_repeats else places[:0]
        if self._layout.has_repeats:
            arranged.nodes = self._in_runs(places, peers, arranged.runs)
        if timing.order and len(peers):
            self._by_time(arranged, peers, depth)
        elif timing.beside:
            self._to_one_side(arranged, places, *timing.beside)
        asks_state = is_carried or not timing.is_past or self._pool.reading.filter.valid_at is not None
        if asks_state and (timing.period is None or is_carried) and not timing.order and not timing.beside:
            self._follow(arranged)
        return arranged

    def _widened(self, places: Array) -> Array:
        """Repeats may have filled the ranking, so it goes on with the events that they kept out."""
        layout = self._layout
        if len(np.unique(layout.traits["gist"][places])) == len(places):
            return places
        ranked = self._pool.reading.snapshot.kernels.top_k(self._fused, len(layout.nodes))
        bears = or_on_date(self._pool, self._on_topic)
        return np.concatenate([places, ranked[(layout.mask(self._events) & bears)[ranked] & ~np.isin(ranked, places)]])

    def _distinct(self, places: Array) -> Array:
        may_repeat = np.flatnonzero(self._may_repeat[places])
        is_kept = ~self._may_repeat[places]
        keys = keys_of(self._pool, self._layout.traits[places[may_repeat]])
        is_kept[may_repeat[np.unique(keys, return_index=True)[1]]] = True
        kept: Array = places[is_kept]
        return kept

    @cached_property
    def _may_repeat(self) -> Array:
        """The same reply to another question says something else."""
        may_repeat: Array = self._layout.mask(self._events) & ~self._is_reply
        return may_repeat

    def _peers(self, place: int) -> Array:
        """The places of the events in the period that answer as well as this one does, by time."""
        pool, traits = self._pool, self._layout.traits
        says_what = np.array([term not in self._timing.idle for term in pool.question.terms], np.bool_)
        coverage = (pool.rarity * says_what).dot(pool.counts > 0)
        is_peer = self._layout.mask(self._events) & (coverage >= coverage[place] - 1e-4) & np.isfinite(self._fused)
        is_peer &= (traits["voice"] == traits["voice"][place]) & (self._on_topic | (not pool.question.has_topic))
        is_peer &= (self._period[0] <= self._starts) & (self._starts < self._period[1])
        if pool.question.speakers:
            is_peer &= traits["speaker"] == traits["speaker"][place]
        if (scale := cosine_scale(pool)) is not None and pool.question.has_topic:
            is_peer &= pool.lanes["vectors"] >= pool.lanes["vectors"][place] - _PEER_COSINE / scale.slope
        peers = np.flatnonzero(is_peer) if int(self._layout.nodes[place]) in self._events else np.empty(0, np.int64)
        by_time: Array = peers[self._starts[peers].argsort(kind="stable")]
        return by_time

    def _in_runs(self, places: Array, peers: Array, runs: dict[int, Run]) -> list[int]:
        layout, shown = self._layout, list[int]()
        found = find_repeats(self._pool, places[self._may_repeat[places]], self._period)
        on_matter = set(peers.tolist())
        matter = np.sort(np.concatenate([self._starts[peers], *(found[at].starts for at in found.keys() & on_matter)]))
        for place in places.tolist():
            own = found[place].runs(matter if place in on_matter else matter[:0]) if place in found else []
            ends = {run.first if self._timing.order == "first" else run.last: run for run in own}
            runs |= {node: run for node, run in ends.items() if run.size > 1}
            shown += ends or [int(layout.nodes[place])]
        return list(dict.fromkeys(shown))

    def _by_time(self, arranged: Arranged, peers: Array, depth: int) -> None:
        """The peers come first, from the end of time that was asked for."""
        layout, view = self._layout, self._pool.reading.view
        peers = peers if self._timing.order == "first" else peers[::-1]
        shown = np.array(sorted(arranged.nodes), np.uint32)
        gists = view.columns["traits"].take(shown)["gist"]
        unshown = peers[~np.isin(layout.traits["gist"][peers], gists)][:depth]
        nodes = np.union1d(shown[np.isin(gists, layout.traits["gist"][peers])], layout.nodes[unshown])
        by_time = nodes[view.columns["starts"].take(nodes).argsort(kind="stable")].tolist()
        # The best candidate stays in view, however many are nearer that end.
        leading = (by_time if self._timing.order == "first" else by_time[::-1])[:3]
        arranged.nodes = list(dict.fromkeys([*leading, *arranged.nodes]))

    def _to_one_side(self, arranged: Arranged, places: Array, side: str, wanted: frozenset[str]) -> None:
        """For "before the move": the best candidate on that side of the move leads, and the move comes next."""
        pool = self._pool
        rarity = pool.rarity * np.array([term in wanted for term in pool.question.terms], np.bool_)
        held = pool.counts[:, places] > 0
        if not (of_event := rarity.dot(held)).any() or not (pool.rarity - rarity).any():
            return
        event = int(of_event.argmax())
        starts, of_rest = self._starts[places], (pool.rarity - rarity).dot(held)
        beside = (starts < starts[event] if side == "before" else starts > starts[event]) & (of_rest > of_rest[event])
        if beside.any():
            leading = self._layout.nodes[places[[int(beside.argmax()), event]]].tolist()
            arranged.nodes = list(
                dict.fromkeys([*(each for each in leading if each in arranged.nodes), *arranged.nodes])
            )

    def _follow(self, arranged: Arranged) -> None:
        pool, nodes, until = self._pool, arranged.nodes, self._period[1]
        statements = [node for node in nodes[:4] if is_statement(pool, node)][:2]
        # The second is followed in case the first is its update.
        if len(statements) == 2 and self._is_later(*statements[::-1]):
            statements.pop()
        packed: list[int] = []
        leading: list[int] = []
        for statement in statements:
            for _ in range(_HOPS):
                found = follow(pool, statement, until, is_update=statement in leading)
                packed += found.nodes[:_FOLLOWERS_PACKED]
                if not found.nodes or found.chances[0] < NOTED_FROM:
                    break
                arranged.later[statement] = found.nodes[0]
                if not found.leads or statement not in (statements[0], *leading):
                    break
                leading.insert(0, statement := found.nodes[0])
        if self._layout.has_repeats:
            shown = self._as_shown(arranged, {*packed, *leading, *arranged.later.values()})
            packed, leading = ([shown[node] for node in each] for each in (packed, leading))
            arranged.later = {old: shown[new] for old, new in arranged.later.items()}
        arranged.best = nodes[0] if leading and leading[0] != nodes[0] else None
        arranged.nodes = list(dict.fromkeys([*leading[:1], nodes[0], *leading, *nodes[1:2], *packed, *nodes]))

    def _is_later(self, node: int, other: int) -> bool:
        starts = self._pool.reading.view.columns["starts"]
        return (int(starts.row(node)), node) > (int(starts.row(other)), other)

    def _as_shown(self, arranged: Arranged, followers: set[int]) -> dict[int, int]:
        """A follower that has repeats stands for the latest of them."""
        nodes = np.array(sorted(followers - {*arranged.nodes}), np.uint32)
        places = self._layout.nodes.searchsorted(np.intersect1d(nodes, self._layout.nodes))
        shown = {node: node for node in followers}
        for place, repeats in find_repeats(self._pool, places[self._may_repeat[places]], self._period).items():
            for run in repeats.runs(self._starts[:0])[:1]:
                shown[int(self._layout.nodes[place])] = run.last
                arranged.runs |= {run.last: run} if run.size > 1 and run.last not in arranged.nodes else {}
        return shown
