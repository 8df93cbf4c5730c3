"""Puts the candidates in the order that a question's time asks: by its period, first or last, or what holds."""

from dataclasses import dataclass, field

import numpy as np

from worlddb.index.arrays import Array
from worlddb.index.tags import Tag
from worlddb.read.evidence.gate import cosine_scale
from worlddb.read.evidence.later import follow, is_statement
from worlddb.read.evidence.repeats import Run, repeats_of
from worlddb.read.rank.candidates import Pool
from worlddb.read.rank.weights import NOTED_FROM
from worlddb.text.timing import DAY_US
from worlddb.text.words import query_terms
from worlddb_ledger import BEGINNING, FOREVER, Kind

# In log-odds, without what a date adds. Within this of the best, a candidate may answer as well as the best does.
_MARGIN = 3.0
# A candidate is the best one's peer if its cosine is within this, and it has as much of the question's words.
_PEER_COSINE = 0.15
# Things are often told this long after they happen.
_TOLD_WITHIN_US = 5 * DAY_US
_HOPS = 3
_FOLLOWERS_PACKED = 5


@dataclass
class Arranged:
    """`nodes` is in the order in which they are packed."""

    nodes: list[int]
    runs: dict[int, Run] = field(default_factory=dict)
    # For a statement, the later one that may have taken its place.
    later: dict[int, int] = field(default_factory=dict)
    # The candidates that were left out, under the reason.
    dropped: dict[str, list[int]] = field(default_factory=dict)


class Arranger:
    def __init__(self, pool: Pool, fused: Array, on_topic: Array, is_reply: Array) -> None:
        """The masks and the scores have an item for each node of the pool."""
        self._pool, self._layout, self._timing = pool, pool.layout, pool.question.timing
        self._on_topic, self._is_reply, self._fused = on_topic, is_reply, fused
        self._topic = fused if pool.for_dates is None else fused - pool.for_dates
        self._starts = pool.layout.starts(pool.reading.view)
        self._events = pool.reading.view.tagged(Tag.KIND.of(Kind.EVENT))
        self._period = BEGINNING, FOREVER

    def arrange(self, places: Array, depth: int) -> Arranged:
        """`places` are those of the candidates that bear on the question, best first."""
        timing, nodes, arranged = self._timing, self._layout.nodes, Arranged([])
        if self._layout.has_repeats and len(places):
            before, places = places, self._distinct(places, depth)
            arranged.dropped["repeats"] = nodes[np.setdiff1d(before, places)].tolist()
        is_carried = False
        if timing.period is not None:
            before, (places, is_carried) = places, self._bounded(places, *timing.period)
            arranged.dropped["another time"] = nodes[np.setdiff1d(before, places)].tolist()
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

    def _distinct(self, places: Array, depth: int) -> Array:
        """Repeats may have filled the ranking, so it is filled again with what they kept out."""
        layout = self._layout
        is_event = layout.mask(self._events)
        ranked = self._pool.reading.snapshot.kernels.top_k(self._fused, len(layout.nodes))
        more = ranked[(is_event & self._on_topic)[ranked] & ~np.isin(ranked, places)]
        both = np.concatenate([places, more]) if len(np.unique(layout.traits["gist"][places])) < len(places) else places
        traits, may_repeat = layout.traits[both], (is_event & ~self._is_reply)[both]
        keys = traits["gist"] ^ (traits["speaker"] << np.uint64(1)) ^ traits["voice"] ^ self._worlds(traits["home"])
        is_kept = ~may_repeat
        is_kept[np.flatnonzero(may_repeat)[np.unique(keys[may_repeat], return_index=True)[1]]] = True
        kept: Array = both[is_kept][:depth]
        return kept

    def _worlds(self, homes: Array) -> Array:
        """A number for each home's world, in the upper half of a word."""
        snapshot, (distinct, which) = self._pool.reading.snapshot, np.unique(homes, return_inverse=True)
        paths, numbers = snapshot.worlds.paths(snapshot.ledger, distinct.tolist()), dict[tuple[str, ...], int]()
        own = [numbers.setdefault(path, len(numbers)) << 32 for path in paths.values()]
        return np.array(own, np.uint64)[which]

    def _bounded(self, places: Array, start: int, end: int) -> tuple[Array, bool]:
        """Also return whether the best is from before the period, and may have held through it."""
        pool, timing, starts = self._pool, self._timing, self._starts[places]
        inside = (start <= starts) & (starts < end)
        if "dates" in pool.lanes and start > BEGINNING:
            inside |= pool.lanes["dates"][places] > 0
        # A fact has a period of its own, which the ledger has judged.
        is_fact = self._layout.mask(pool.reading.view.tagged(Tag.KIND.of(Kind.FACT)))[places]
        if not any(term not in pool.question.speakers for term in pool.question.terms):
            self._period = start, end
            return places[inside], False
        topic, on_topic = self._topic[places], self._on_topic[places]
        answering = inside & on_topic
        is_told_late = (end <= starts) & (starts < end + _TOLD_WITHIN_US) & (end - start >= DAY_US) & on_topic
        best = topic.max(initial=-np.inf)
        if timing.is_range:
            self._period = (start, end) if answering.any() else self._period
            return places[is_fact | (answering if answering.any() else is_told_late & (start > BEGINNING))], False
        if topic[answering].max(initial=-np.inf) >= best - _MARGIN:
            self._period, fused = (start, end), self._fused[places]
            rivals = ~inside & (fused > fused[answering].max() - _MARGIN / 2)
            return np.concatenate(
                [places[answering], places[is_fact & ~answering | rivals | inside & ~on_topic]]
            ), False
        first = (starts < end) | is_told_late | inside
        order = np.lexsort((-topic, ~first))
        self._period = BEGINNING, end if first.any() else FOREVER
        return places[order], bool(first.any() and starts[order[0]] < start)

    def _peers(self, place: int) -> Array:
        """The places of the events in the period that answer as well as this one does, by time."""
        pool, traits = self._pool, self._layout.traits
        coverage = pool.rarity.dot(pool.counts > 0)
        is_peer = self._layout.mask(self._events) & (coverage >= coverage[place] - 1e-4) & np.isfinite(self._fused)
        is_peer &= (traits["voice"] == traits["voice"][place]) & (self._on_topic | (not pool.question.terms))
        is_peer &= (self._period[0] <= self._starts) & (self._starts < self._period[1])
        if pool.question.speakers:
            is_peer &= traits["speaker"] == traits["speaker"][place]
        if (scale := cosine_scale(pool)) is not None and pool.question.terms:
            is_peer &= pool.lanes["vectors"] >= pool.lanes["vectors"][place] - _PEER_COSINE / scale.slope
        peers = np.flatnonzero(is_peer) if int(self._layout.nodes[place]) in self._events else np.empty(0, np.int64)
        by_time: Array = peers[self._starts[peers].argsort(kind="stable")]
        return by_time

    def _in_runs(self, places: Array, peers: Array, runs: dict[int, Run]) -> list[int]:
        layout, shown = self._layout, list[int]()
        gists, nodes = layout.traits["gist"], layout.nodes
        known, counts = np.unique(gists, return_counts=True)
        # A large scope's pool may have only one of each text.
        is_repeated = (counts[known.searchsorted(gists[places])] > 1) | (layout.scope is not layout)
        is_repeated &= (layout.mask(self._events) & ~self._is_reply)[places]
        found = {place: repeats_of(self._pool, place, self._period) for place in places[is_repeated].tolist()}
        times = [(gists[place], each.starts) for place, each in found.items() if place in peers]
        for place in places.tolist():
            others = [
                self._starts[peers[gists[peers] != gists[place]]],
                *(own for gist, own in times if gist != gists[place]),
            ]
            own = (
                found[place].runs(np.sort(np.concatenate(others))[: None if place in peers else 0])
                if place in found
                else []
            )
            ends = {run.first if self._timing.order == "first" else run.last: run for run in own}
            runs |= {node: run for node, run in ends.items() if run.size > 1}
            shown += ends or [int(nodes[place])]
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

    def _to_one_side(self, arranged: Arranged, places: Array, side: str, words: str) -> None:
        """For "before the move": the best candidate on that side of the move leads, and the move comes next."""
        pool, wanted = self._pool, set(query_terms(words))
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
                found = follow(pool, statement, until)
                packed += found.nodes[:_FOLLOWERS_PACKED]
                if not found.nodes or found.chances[0] < NOTED_FROM:
                    break
                arranged.later[statement] = found.nodes[0]
                if not found.leads or statement not in (statements[0], *leading):
                    break
                leading.insert(0, statement := found.nodes[0])
        if self._layout.has_repeats:
            packed, leading = (self._as_shown(arranged, each) for each in (packed, leading))
            arranged.later = {old: self._as_shown(arranged, [new])[0] for old, new in arranged.later.items()}
        arranged.nodes = list(dict.fromkeys([*leading, *nodes[:2], *packed, *nodes]))

    def _is_later(self, node: int, other: int) -> bool:
        starts = self._pool.reading.view.columns["starts"]
        return (int(starts.take(np.array([node]))[0]), node) > (int(starts.take(np.array([other]))[0]), other)

    def _as_shown(self, arranged: Arranged, nodes: list[int]) -> list[int]:
        """A follower that has repeats stands for its latest run."""
        shown = []
        for node in nodes:
            place = int(self._layout.nodes.searchsorted(np.uint32(node)))
            is_pooled = place < len(self._layout.nodes) and self._layout.nodes[place] == node
            if is_pooled and node not in arranged.nodes and not self._is_reply[place]:
                for run in repeats_of(self._pool, place, self._period).runs(self._starts[:0]):
                    node = run.last
                    arranged.runs |= {node: run} if run.size > 1 and node not in arranged.nodes else {}
            shown.append(node)
        return shown
