"""One short story in worlds of its own: what it has written, what it has lost, and how it chooses at random."""

import random
import re
import zlib
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import worlddb
from model.plain_timelines import is_inside
from stores import HashedWords

WORLDS = [(), ("a",), ("a", "b"), ("c",)]
REFUSALS = (worlddb.InvalidInput, worlddb.NotFound, worlddb.Rejected)
_TOKEN = re.compile("zq[b-df-hj-np-tv-xz]{7}")
_ID = re.compile("[0-9a-f]{64}")


def tokens_in(thing):
    """Every text has a word that occurs nowhere else, by which it can be found in any answer or file."""
    return set(_TOKEN.findall(thing.decode("latin-1") if isinstance(thing, bytes) else repr(thing)))


def own_tokens(node):
    """Without what a node only quotes: a summary its sources, and a fact the names of its entities."""
    if node.type == "summary":
        return set()
    if node.fact is None:
        return tokens_in(node)
    return tokens_in((node.key, node.metadata, isinstance(node.fact.value, str) and node.fact.value))


def every_node(world, **when):
    kinds = ({}, {"type": "summary"})
    return [node for kind in kinds for node in world.list(include_superseded=True, limit=9999, **kind, **when).nodes]


class Stores:
    """The store under test, its follower, and their clock."""

    def __init__(self, folder, embeds):
        self.folder, self.path, self.embeds = folder, folder / "store", embeds
        self.now, self.counts, self._files = datetime(2020, 1, 1, tzinfo=UTC), Counter(), 0
        self.db, self.follower = self.open(self.path), None
        # Of the episodes that are over.
        self.erased_tokens = set()

    def open(self, path, **options):
        embedder = HashedWords() if self.embeds else None
        return worlddb.open(path, embedder=embedder, clock=lambda: self.now, sync=False, profile="small", **options)

    def new_path(self):
        self._files += 1
        return self.folder / f"file-{self._files}"

    def close(self):
        for db in filter(None, (self.follower, self.db)):
            db.close()


class Known(NamedTuple):
    """A node that the episode may name. `node` is None while a transaction has only promised it."""

    id: str
    type: str
    home: tuple
    node: worlddb.Node | None = None


class Episode:
    def __init__(self, stores, seed, top, is_plain):
        """A plain episode makes only the writes that `plain_timelines` has rules for."""
        self.stores, self.seed, self.top, self.is_plain = stores, seed, top, is_plain
        self.first_day = datetime.combine(stores.now + timedelta(days=5), datetime.min.time(), UTC)
        stores.now = self.time_of(4) + timedelta(hours=12)
        self.trace, self._labels, self._picked = [], {}, []
        self.nodes, self.gone, self.erased_tokens = {}, {}, set()
        # What each amendment corrects, the keyed writes, and the records of a plain episode.
        self.amends, self.keyed, self.records = {}, {}, []
        # Commits, and answers given at them.
        self.moments, self.past = [], []
        self.edges, self.merges, self.has_placed = [], [], False
        # Ids: those given to `erase`, those whose keys `erase_all` freed, and the entities that a caller made.
        self.asked_to_erase, self.freed, self.named = set(), set(), set()
        self.copy, self.erased_in_copy, self.gone_when_copied = None, set(), 0
        self.weights, self.transaction, self.asked = {}, None, None
        self.begin("start")
        self.names = [f"Unit {number} {self.token()}" for number in range(4)]
        self.sessions = [self.token(), self.token()]
        # With fewer values and subjects, more facts bear on one another.
        self.values = self.random.sample(["1", 1, 1.0, True, *[False] * (not is_plain)], self.random.randint(1, 4))
        self.subject_weights = self.random.choice([[8, 4, 2, 1], [1, 1, 0, 0], [1, 0, 1, 1], [1, 0, 0, 0]])

    @property
    def db(self):
        return self.stores.db

    def begin(self, step):
        """Each step has its own random numbers, so that a trace can be shortened by leaving others out."""
        self.step, self.random, self._labelled = step, random.Random(f"{self.seed} {step}"), 0
        self.stores.now += timedelta(seconds=1)

    def world(self, path=(), db=None):
        return (db or self.transaction or self.db).world((*self.top, *path))

    def time_of(self, day):
        return None if day is None else self.first_day + timedelta(days=day)

    def day_of(self, time):
        return None if time is None else (time - self.first_day).days

    def chance(self, share):
        return self.random.random() < share

    def token(self):
        return "zq" + "".join(self.random.choices("bcdfghjklmnpqrstvwxz", k=7))

    def around(self, path):
        return path[: self.random.randint(0, len(path))]

    def pick(self, *types, inside=(), but=None):
        """A node of one of the types, or None. Others coming or going seldom change which."""
        pool = [*self.nodes.values(), *(self.gone.values() if self.chance(0.03) else ())]
        pool = [each for each in pool if (not types or each.type in types) and is_inside(each.home, inside)]
        pool = [each for each in pool if each != but]
        # Faults need several calls to meet on the same few nodes.
        lately = [each for each in pool if each.id in self._picked[-4:]] if self.chance(0.5) else []
        if picked := self.pick_from(lately or pool, self.label):
            self._picked.append(picked.id)
        return picked

    def label(self, known):
        return self._labels[known.id]

    def pick_from(self, pool, name=str):
        salt = self.random.randrange(1, 2**32, 2)
        return max(pool, key=lambda each: zlib.crc32(name(each).encode()) * salt % 2**32, default=None)

    def learn(self, node):
        home = tuple(filter(None, node.world.split("/")))[len(self.top) :]
        self.promise(Known(node.id, node.type, home, node))

    def promise(self, known):
        self.nodes[known.id] = known
        if known.id not in self._labels:
            self._labels[known.id] = f"{known.type}{self.step}{'abcdefghijklmnopqrstuvwxyz'[self._labelled % 26]}"
            self._labelled += 1
            self._picked.append(known.id)

    def look(self):
        """Read all the nodes again, and return those that have gone since the last look."""
        before, self.nodes = self.nodes, {}
        for node in every_node(self.world()):
            assert node.id not in self.gone, f"An erased node is back: {node}"
            self.learn(node)
        lost = {id: each for id, each in before.items() if id not in self.nodes and each.node}
        self.gone |= lost
        if lost or self.erased_tokens:
            self.erased_tokens.update(*(own_tokens(each.node) for each in lost.values()))
            self.erased_tokens.difference_update(*(own_tokens(each.node) for each in self.nodes.values()))
            assert not (left := tokens_in(self.nodes) & self.erased_tokens), f"A node still has erased text: {left}"
        return lost

    def note(self, *parts):
        self.trace.append((self.step, *parts))

    def show(self, text):
        """With ids and times, which differ in each run or are long, made short."""
        text = _ID.sub(lambda id: self._labels.get(id[0], "?"), text).replace(", tzinfo=datetime.timezone.utc", "")
        return re.sub(r"datetime\.datetime\(([\d, ]+)\)", self._show_time, text)

    def _show_time(self, found):
        time = datetime(*map(int, found[1].split(",")), tzinfo=UTC)
        return f"day({(time - self.first_day) / timedelta(days=1):.7g})"
