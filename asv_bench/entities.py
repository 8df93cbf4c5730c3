"""Resolving a name among 100,000 entities, beside the same among 1,000. Each size has a store of its own."""

import random
import tempfile
import time
from itertools import accumulate
from pathlib import Path

import numpy as np

import worlddb

from .workloads import median_ratio, take_turns, unit

FEW, MANY = 1_000, 100_000
BULK = 10_000
CALLS = 200

_ONSETS = ["", "br", "ch", "cl", "gr", "sh", "st", "th", *"bdfghjklmnprstvwz"]
_VOWELS = ["ai", "ea", "ou", *"aaeeiioou"]
_CODAS = ["", "", "", "ck", "ld", "ng", "rt", "tt", *"lmnrs"]
_TRADES = ["Labs", "Foods", "Clinic", "Logistics", "Cafe", "Holdings", "School", "Motors"]


def draw_names(count, seed=0):
    """Distinct names of people, firms and numbered things. As in life, a few first and last names are very common."""
    draw = random.Random(seed)

    def vocabulary(size):
        syllables = (draw.choice(_ONSETS) + draw.choice(_VOWELS) + draw.choice(_CODAS) for _ in range(2 * size))
        words = [(first + second).title() for first, second in zip(syllables, syllables, strict=True)]
        weights = list(accumulate(1 / (rank + 20) for rank in range(size)))
        return lambda: draw.choices(words, cum_weights=weights)[0]

    first, last, names = vocabulary(2_000), vocabulary(30_000), {}
    while len(names) < count:
        share = draw.random()
        if share < 0.75:
            name = f"{first()} {last()}"
        elif share < 0.9:
            name = f"{last()} {draw.choice(_TRADES)}"
        else:
            name = f"{draw.choice(['Pallet', 'Rover', 'Room'])} {draw.randrange(10**6)}"
        names[name] = None
    return list(names)


def load(world, names):
    """Return the seconds that the first batch took."""
    seconds = []
    for first in range(0, len(names), BULK):
        rows = [{"subject": name, "predicate": "seen", "value": True} for name in names[first : first + BULK]]
        start = time.perf_counter()
        world.assert_facts(rows)
        seconds.append(time.perf_counter() - start)
    return seconds[0]


class ResolveName:
    """No embedder and no sync: either would add the same to both sides, and hide the resolver's growth."""

    timeout = 1200

    def setup_cache(self):
        names = draw_names(MANY + CALLS)
        new = names[MANY:]
        with (
            tempfile.TemporaryDirectory() as folder,
            worlddb.open(Path(folder, "few"), embedder=None, sync=False) as small,
            worlddb.open(Path(folder, "many"), embedder=None, sync=False) as large,
        ):
            few, many = small.world("a"), large.world("a")
            load(few, names[:FEW])
            bulk_s = load(many, names[:MANY])
            small.optimize()
            large.optimize()
            times = take_turns(
                lambda i: few.entity(new[i]),
                lambda i: many.entity(new[i]),
                lambda i: few.entity(names[i * FEW // CALLS]),
                lambda i: many.entity(names[i * MANY // CALLS]),
                each=CALLS // 10,
            )
        return dict(zip(("new_few", "new_many", "known_few", "known_many"), times, strict=True), bulk_s=bulk_s)

    @unit("ms")
    def track_new_name_among_many(self, times):
        return float(np.median(times["new_many"]))

    @unit("times as long as among few")
    def track_new_name_ratio(self, times):
        return median_ratio(times["new_many"], times["new_few"])

    @unit("ms")
    def track_known_name_among_many(self, times):
        return float(np.median(times["known_many"]))

    @unit("times as long as among few")
    def track_known_name_ratio(self, times):
        return median_ratio(times["known_many"], times["known_few"])

    @unit("s")
    def track_bulk_of_new_subjects(self, times):
        return times["bulk_s"]
